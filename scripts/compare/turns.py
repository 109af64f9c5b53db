"""Programs of tests/bench/ that work in turns, so that rivals can alternate quickly."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from lab import Process, wait_for
from lab.waiting import LONGEST_PAUSE

T = TypeVar("T")
Totals = dict[str, Any]

# Opening tens of thousands of connections comes before a first report.
READY_TIMEOUT = 60.0
# Waking just after a turn's end keeps this script off the CPUs while it lasts.
LAG_SECONDS = 0.001
# Linux shrinks the congestion window of a connection that waits 200 ms for its turn, and short
# messages never make it grow back. That cost all but the last rival to start up to 15%.
KEEP_WINDOWS = {"net.ipv4.tcp_slow_start_after_idle": "0"}


class TurnTaker:
    """It reads a turn's milliseconds, and prints its totals: when ready, and after each turn."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._reports_due = 1

    def totals(self, longest_pause: float = LONGEST_PAUSE) -> Totals:
        """Waits until it is ready for a turn."""

        def printed() -> bool:
            self.process.require_running()
            return self.process.output.count("\n") >= self._reports_due

        wait_for(printed, f"a report from `{self.process.title}`", READY_TIMEOUT, longest_pause)
        totals: Totals = json.loads(self.process.output.splitlines()[-1])
        return totals

    def begin(self, seconds: float) -> None:
        self.process.tell(f"{max(round(1000 * seconds), 1)}\n")
        self._reports_due += 1

    def end(self) -> Totals:
        self.process.tell("0\n")
        totals: Totals = json.loads(self.process.finish().splitlines()[-1])
        return totals


def take_turn(together: Sequence[TurnTaker], seconds: float) -> None:
    for program in together:
        program.begin(seconds)
    time.sleep(seconds + LAG_SECONDS)
    for program in together:
        program.totals()


def balanced(rivals: Sequence[T], turns: int) -> Iterator[T]:
    """A B B A A B B A: each has `turns`, and a steady drift favours none."""
    for turn in range(turns):
        yield from reversed(rivals) if turn % 2 else rivals
