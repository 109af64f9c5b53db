"""Bounded waits on conditions."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# In seconds. It is generous, because it expires only when something is broken.
TIMEOUT = 20.0
LONGEST_PAUSE = 0.1  # seconds between two checks of a condition
# Under emulation, every wait may last this many times as long.
SLOWNESS = float(os.environ.get("LAB_SLOWNESS") or 1)


class LabError(Exception):
    """A test host, or a program on it, did not do what was asked."""


def wait_for(
    condition: Callable[[], T | None],
    what: str,
    timeout: float = TIMEOUT,
    longest_pause: float = LONGEST_PAUSE,
) -> T:
    """Returns the first true value of `condition`. `what` completes "waiting for"."""
    deadline = time.monotonic() + timeout * SLOWNESS
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(2 * pause, longest_pause)
    return value
