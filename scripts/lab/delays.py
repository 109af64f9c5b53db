"""A path whose round trip can be set while connections are open."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from .networks import MIDDLE_LINKS, Pair


class DelayRelay:
    """Takes the place of a pair's bridge. It is good for some 100 Mbit/s, and loses nothing."""

    def __init__(self, pair: Pair, round_trip_ms: int) -> None:
        assert pair.middle
        pair.middle.ip("link delete br0")
        program = Path(__file__).with_name("delay_relay.py")
        self._process = pair.middle.start([sys.executable, "-I", program, *MIDDLE_LINKS])
        self.set_round_trip(round_trip_ms)

    def set_round_trip(self, milliseconds: int) -> None:
        """Each call needs a value of its own, by which its confirmation is recognised."""
        self._process.tell(f"{milliseconds}\n")
        self._process.wait_for_text(f"round trip {milliseconds} ms")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Frames wait in the relay meanwhile."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)
