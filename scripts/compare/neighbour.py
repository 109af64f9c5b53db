"""Any workload, beside other tasks that want its CPUs."""

import shlex
import time
from dataclasses import dataclass, replace

from lab import Pair, Process

from .cpu import seconds_used
from .workload import Load, Workload

SPIN = ["sh", "-c", "echo spinning; while :; do :; done"]
BURST_US = 1000
BURSTS_PERCENT = 5
BURSTS = ["--burst-us", str(BURST_US), "--percent", str(BURSTS_PERCENT)]


def neighbours(pair: Pair) -> list[Process]:
    endings = (shlex.join(SPIN), shlex.join(BURSTS))
    return [task for task in pair.server.processes if task.title.endswith(endings)]


@dataclass(frozen=True)
class WithNeighbour:
    """One task on the server's CPU, which never sleeps."""

    workload: Workload

    @property
    def description(self) -> str:
        return f"{self.workload.description}, a CPU-bound task on the server's CPU"

    @property
    def caveat(self) -> str:
        return "Neighbours have the usual priority, and the CPU per request includes theirs."

    def prepare(self, pair: Pair) -> float:
        self._start_neighbours(pair)
        return self.workload.prepare(pair)

    def _start_neighbours(self, pair: Pair) -> None:
        pair.server.start(SPIN).wait_for_text("spinning")

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        tasks = neighbours(pair)
        pids = [task.pid for task in tasks]
        start, used = time.monotonic(), seconds_used(pids)
        load = self.workload.drive(pair, seconds, rate)
        for task in tasks:
            task.require_running()
        share = (seconds_used(pids) - used) / (time.monotonic() - start) / len(tasks)
        return replace(load, neighbour_share=share)


@dataclass(frozen=True)
class WithBursts(WithNeighbour):
    """A light task on every CPU that the hosts may use."""

    @property
    def description(self) -> str:
        return (
            f"{self.workload.description}, {BURSTS_PERCENT}% of each CPU taken in bursts of "
            f"{BURST_US / 1000:g} ms"
        )

    def _start_neighbours(self, pair: Pair) -> None:
        program = pair.server.build.bench_program("bursts")
        for cpu in sorted(pair.cpus):
            command = ["taskset", "--cpu-list", str(cpu), str(program), "--seed", str(cpu), *BURSTS]
            pair.server.start(command).wait_for_text("running")
