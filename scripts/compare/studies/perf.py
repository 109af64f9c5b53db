"""Samples of what some CPUs are running, from perf."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import Host, LabError

# The sampling period is a prime, so that it stays in step with no timer. A shorter period slows a
# virtual machine down.
PERIOD_NS = 249_989
FIRST_KERNEL_ADDRESS = 1 << 63

_HEAD = re.compile(r"\s*(-?\d+)\s+\[(\d+)\]\s+([\d.]+):")
_FRAME = re.compile(r"\s*([0-9a-f]+) (.*) \((.*)\)$")


@dataclass(frozen=True)
class Frame:
    address: int  # outside the kernel, an offset in the file
    symbol: str
    file: str

    @property
    def in_kernel(self) -> bool:
        return self.address >= FIRST_KERNEL_ADDRESS


@dataclass(frozen=True)
class Hit:
    """One of perf's samples."""

    pid: int
    cpu: int
    time: float  # as time.monotonic
    stack: list[Frame]  # innermost first

    @property
    def user(self) -> Frame | None:
        return next((frame for frame in self.stack if not frame.in_kernel), None)

    @property
    def kernel(self) -> str:
        """The names of the kernel's functions on the stack."""
        return " ".join(frame.symbol for frame in self.stack if frame.in_kernel)


def require_tools() -> None:
    for tool, package in (("perf", "linux-perf"), ("addr2line", "binutils")):
        if not shutil.which(tool):
            raise LabError(f"--profile needs {tool}, which is missing: apt-get install {package}")


@contextlib.contextmanager
def recording(host: Host, cpus: Collection[int]) -> Iterator[Path]:
    """Records while the `with` block runs. The file that it yields is complete afterwards."""
    path = host.directory / "perf.data"
    options = f"--event cpu-clock --count {PERIOD_NS} --cpu {','.join(map(str, cpus))} -g"
    options += " --clockid monotonic --no-buildid --no-buildid-cache --no-bpf-event --quiet"
    script = "echo recording; read -r line"
    perf = host.start(["perf", "record", *options.split(), "-o", path, "--", "sh", "-c", script])
    perf.wait_for_text("recording\n")
    yield path
    perf.tell("\n")
    perf.finish()


def hits(path: Path) -> Iterator[Hit]:
    command = ["perf", "script", "-i", str(path), "--no-inline", "-F", "pid,cpu,time,ip,sym,dso"]
    text = subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace")
    for record in text.split("\n\n"):
        first, *rest = record.strip("\n").split("\n")
        matches = filter(None, map(_FRAME.match, rest))
        stack = [Frame(int(match[1], 16), match[2], match[3]) for match in matches]
        if (head := _HEAD.match(first)) and stack:
            yield Hit(int(head[1]), int(head[2]), float(head[3]), stack)


def sources(file: str, addresses: Collection[int]) -> dict[int, str]:
    """For each address, the source files of all that was inlined there, innermost first."""
    output = subprocess.run(
        ["addr2line", "--addresses", "--inlines", "--exe", file],
        input="".join(f"{address:x}\n" for address in addresses),
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    parts = re.split(r"^0x([0-9a-f]+)\n", output, flags=re.M)[1:]
    return {int(address, 16): lines for address, lines in zip(parts[::2], parts[1::2])}
