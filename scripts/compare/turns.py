"""Drives those programs of tests/bench/ that work in turns.

A turn is a short period in which one program applies load while its rivals wait. Rivals that
alternate quickly meet the same state of the machine, so small differences between them show.
"""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from lab import Process, wait_for
from lab.waiting import LONGEST_PAUSE

T = TypeVar("T")
Totals = dict[str, Any]

# In seconds. A program may open tens of thousands of connections before its first report.
READY_TIMEOUT = 60.0
# This script sleeps until this long after a turn's end, so that it takes no CPU time from the turn.
LAG_SECONDS = 0.001
# Linux shrinks the cwnd of a connection that is idle for 200 ms while it waits for its turn, and
# short messages never make it grow back. Without this setting, every rival but the one that
# started last loses up to 15%.
KEEP_WINDOWS = {"net.ipv4.tcp_slow_start_after_idle": "0"}


class TurnTaker:
    """A program that reads the length of each turn, in milliseconds, from its input.

    It prints its totals as a line of JSON when it is ready, and again after each turn.
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        self._reports_due = 1

    def totals(self, longest_pause: float = LONGEST_PAUSE) -> Totals:
        """Waits until the program is ready for its next turn, and returns its totals so far."""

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
    """Yields each rival `turns` times, in the order A B B A, so steady drift favours none."""
    for turn in range(turns):
        yield from reversed(rivals) if turn % 2 else rivals
