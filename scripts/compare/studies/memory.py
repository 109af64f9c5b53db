"""The memory that processes really hold, in bytes."""

import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path

from lab import LabError, wait_for

BLOCK_BYTES = 512
MOST_READINGS = 100
# The slab counts as settled once it shrinks by less than this many bytes in this many seconds.
SETTLED_BYTES, SETTLED_SECONDS = 256 << 10, 0.2


def _sum_of(path: Path, *names: str) -> int:
    rows = (line.split() for line in path.read_text().splitlines())
    return sum(1024 * int(row[1]) for row in rows if row[0].rstrip(":") in names)


def private(pids: Collection[int]) -> int:
    """The anonymous pages and the page tables of these processes."""
    names = ("RssAnon", "VmSwap", "VmPTE")
    return sum(_sum_of(Path(f"/proc/{pid}/status"), *names) for pid in pids)


def _shared_files(pid: int) -> list[os.stat_result]:
    """The files of a process's shared mappings. If a mapping changes, this starts again."""
    for _ in range(MOST_READINGS):
        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        ranges = (line.split()[0] for line in lines if "/memfd:" in line or "/dev/zero" in line)
        names = ("-".join(end.lstrip("0") for end in ends.split("-")) for ends in ranges)
        with contextlib.suppress(FileNotFoundError):
            return [os.stat(f"/proc/{pid}/map_files/{name}") for name in names]
    raise LabError(f"cannot read the shared mappings of process {pid}")


def shared(pids: Collection[int]) -> int:
    """The shared memory that these processes map. A page counts once, whoever touched it."""
    files = {(file.st_dev, file.st_ino): file for pid in pids for file in _shared_files(pid)}
    return sum(file.st_blocks * BLOCK_BYTES for file in files.values())


def kernel_objects() -> int:
    """The objects in use in the whole machine's slab: sockets, files, epoll entries and more.

    The slab's size would grow by less, since new objects first fill the gaps in its pages.
    """
    rows = (line.split() for line in Path("/proc/slabinfo").read_text().splitlines()[2:])
    return sum(int(in_use) * int(size) for _, in_use, _, size, *_ in rows)


def socket_buffers() -> int:
    """The pages that the whole machine's TCP sockets have reserved for their queues."""
    rows = (line.split() for line in Path("/proc/net/sockstat").read_text().splitlines())
    row = next(row for row in rows if row[0] == "TCP:")
    return int(row[row.index("mem") + 1]) * os.sysconf("SC_PAGE_SIZE")


def wait_for_kernel_to_free() -> None:
    """The kernel frees the sockets of an earlier run some time after their host has gone."""

    def settled() -> bool:
        before = kernel_objects()
        time.sleep(SETTLED_SECONDS)
        return before - kernel_objects() < SETTLED_BYTES

    wait_for(settled, "the kernel's slab to stop shrinking")
