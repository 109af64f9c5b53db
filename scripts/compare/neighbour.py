"""Any workload, with a task on the server's CPU that never sleeps."""

import shlex
import time
from dataclasses import dataclass, replace

from lab import Pair

from .cpu import seconds_used
from .workload import Load, Workload

SPIN = ["sh", "-c", "echo spinning; while :; do :; done"]


@dataclass(frozen=True)
class WithNeighbour:
    workload: Workload

    @property
    def description(self) -> str:
        return f"{self.workload.description}, a CPU-bound task on the server's CPU"

    @property
    def caveat(self) -> str:
        return "neighbour: the CPU per request includes the task's, which has the usual priority."

    def prepare(self, pair: Pair) -> float:
        pair.server.start(SPIN).wait_for_text("spinning")
        return self.workload.prepare(pair)

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        task = next(task for task in pair.server.processes if task.title == shlex.join(SPIN))
        start, used = time.monotonic(), seconds_used([task.pid])
        load = self.workload.drive(pair, seconds, rate)
        task.require_running()
        share = (seconds_used([task.pid]) - used) / (time.monotonic() - start)
        return replace(load, neighbour_share=share)
