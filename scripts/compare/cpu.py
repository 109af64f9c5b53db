"""How busy the test hosts' CPUs are."""

import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path


class BusyClock:
    """Counts all that runs on some CPUs: programs, daemons, and the kernel's interrupts.

    It subtracts idle time from wall time, because the kernel measures idle time exactly, while
    it only samples the other kinds at each tick.
    """

    def __init__(self, cpus: Collection[int]) -> None:
        self._rows = {f"cpu{cpu}" for cpu in cpus}
        self._start = self._read()

    def seconds(self) -> float:
        """Busy time since this clock was made, summed over the CPUs."""
        return max(self._read() - self._start, 0.0)

    def _read(self) -> float:
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        idle_ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in self._rows)
        return len(self._rows) * time.monotonic() - idle_ticks / os.sysconf("SC_CLK_TCK")


def seconds_used(pids: Collection[int]) -> float:
    """The CPU time of these processes, all threads, to the nanosecond."""
    # This computes the clock id that clock_getcpuclockid() would return. Python has no such call.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def fractions_used(groups: Sequence[Collection[int]], seconds: float) -> list[float]:
    """Watches groups of processes for a while. Returns the fraction of a CPU each took."""
    start, before = time.monotonic(), [seconds_used(pids) for pids in groups]
    time.sleep(seconds)
    used = [seconds_used(pids) - earlier for pids, earlier in zip(groups, before)]
    return [part / (time.monotonic() - start) for part in used]


def background_load(cpus: Collection[int], seconds: float = 0.3) -> float:
    """The fraction of these CPUs that other work takes now."""
    clock = BusyClock(cpus)
    time.sleep(seconds)
    return clock.seconds() / (seconds * len(cpus))


def model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return os.uname().machine
