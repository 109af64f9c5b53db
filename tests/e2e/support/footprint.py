"""Drives programs/footprint.py, and measures the memory of a host."""

import re
import sys
import time

from compare.studies import memory
from lab import wait_for
from support import procfs
from support.ends import MIB, PROGRAMS, STREAM_TIMEOUT

# Within TRIM_SECONDS of the end of a burst, memory use must be less than LEFT_OVER bytes above what
# it was before the burst.
LEFT_OVER = 10 * MIB
TRIM_SECONDS = 5


class Program:
    def __init__(self, host, shim=True, launcher=()):
        command = [*launcher, sys.executable, "-I", PROGRAMS / "footprint.py"]
        self.process = host.start(command, shim=shim)
        self.pid = self.process.pid
        self.told = 0

    def begin(self, *commands):
        self.process.tell("".join(f"{command}\n" for command in commands))
        self.told += len(commands)

    def wait(self):
        """Returns the outcome of the last command. All before it must have succeeded."""

        def outcomes():
            self.process.require_running()
            found = re.findall(r"^#\d+ (\w+)\n", self.process.output, re.M)
            return len(found) == self.told and found

        *earlier, last = wait_for(outcomes, "the commands to finish", timeout=STREAM_TIMEOUT)
        assert set(earlier) <= {"ok"}, earlier
        return last

    def outcome(self, *commands):
        self.begin(*commands)
        return self.wait()

    def do(self, *commands):
        assert self.outcome(*commands) == "ok"

    def mib(self, *fields):
        return procfs.status_sum(f"/proc/{self.pid}", *fields) / 1024


class Gauge:
    """The memory of a host's daemons and of some programs: private, shared and page tables."""

    def __init__(self, host, *pids):
        self.pids = [*host.daemon_pids(), *pids]
        self.before = self.read()

    def read(self):
        return memory.shared(self.pids) + memory.private(self.pids)

    def growth(self):
        return self.read() - self.before

    def assert_comes_back(self):
        start = time.monotonic()
        print(f"the burst has left {self.growth() / MIB:.1f} MiB")
        wait_for(lambda: self.growth() < LEFT_OVER, "the memory to come back", timeout=TRIM_SECONDS)
        print(f"{self.growth() / MIB:.1f} MiB after {time.monotonic() - start:.1f} s")
