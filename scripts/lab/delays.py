"""A path whose round trip can be set while connections are open."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from .networks import MIDDLE_LINKS, Pair


class DelayRelay:
    """Replaces a pair's bridge with delay_relay.py, which carries some 100 Mbit/s.

    It drops `lost` per cent of the frames, and lets others overtake `late` per cent.
    """

    def __init__(self, pair: Pair, round_trip_ms: int, lost: float = 0, late: float = 0) -> None:
        assert pair.middle
        pair.middle.ip("link delete br0")
        program = Path(__file__).with_name("delay_relay.py")
        arguments = [*MIDDLE_LINKS, str(lost), str(late)]
        self._process = pair.middle.start([sys.executable, "-I", program, *arguments])
        self.set_round_trip(round_trip_ms)

    def set_round_trip(self, milliseconds: int) -> None:
        """Do not repeat a value: the relay's confirmation is recognised by the value alone."""
        self._process.tell(f"{milliseconds}\n")
        self._process.wait_for_text(f"round trip {milliseconds} ms")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Stops the relay during the `with` block. Frames queue up, and are not lost."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)
