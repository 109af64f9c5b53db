"""A transfer just after the round trip of its connection has risen beyond the RTO."""

import sys
from dataclasses import dataclass
from pathlib import Path

from lab import Host, Pair, Process
from lab.delays import DelayRelay

from .workload import Load, accelerated

PORT = 5301
BEFORE_MS = 20
AFTER_MS = 400
BYTES = 1_000_000
BYTES_IN_A_KILOBYTE = 1000


class Transfer:
    """Opens a connection, and waits until both ends have measured the short round trip."""

    def __init__(self, pair: Pair, server_sends: bool) -> None:
        self.relay = DelayRelay(pair, 0)
        self._server = _start(pair.server, "server", pair.server.address, server_sends)
        self._server.wait_for_text("listening")
        self._client = _start(pair.client, "client", pair.server.address, not server_sends)
        self._client.wait_for_text("led in")
        self.relay.set_round_trip(BEFORE_MS)
        self._client.tell("connect\n")
        self._client.wait_for_text("ready")

    def begin(self) -> None:
        self.relay.set_round_trip(AFTER_MS)
        self._client.tell("go\n")

    def finish(self) -> float:
        """Returns the seconds that the transfer took."""
        taken = float(self._client.finish(60).split()[-1])
        self._server.finish()
        return taken


@dataclass(frozen=True)
class DelayRise:
    server_sends: bool

    @property
    def description(self) -> str:
        direction = "from" if self.server_sends else "to"
        return f"1 MB {direction} the server, as the round trip goes {BEFORE_MS} to {AFTER_MS} ms"

    @property
    def caveat(self) -> str:
        return "A rise's run is one transfer: its request is a kilobyte, and p50 is the whole time."

    def prepare(self, pair: Pair) -> float:
        return 0

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        transfer = Transfer(pair, self.server_sends)
        transfer.begin()
        taken = transfer.finish()
        return Load(
            requests=BYTES // BYTES_IN_A_KILOBYTE,
            seconds=taken,
            p50_us=taken * 1e6,
            p99_us=None,
            connections=1,
            bytes_to_server=0 if self.server_sends else BYTES,
            bytes_to_client=BYTES if self.server_sends else 0,
        )


def _start(host: Host, side: str, address: str, sends: bool) -> Process:
    program = Path(__file__).with_name("delay_transfer.py")
    arguments = [side, address, str(PORT), "send" if sends else "receive", str(BYTES)]
    return host.start([sys.executable, "-I", program, *arguments], shim=accelerated(host))
