"""What the comparison needs from a server and its load generator."""

from dataclasses import dataclass
from typing import Protocol

from lab import Host, Pair


@dataclass(frozen=True)
class Load:
    """One run, as the load generator saw it."""

    requests: int
    seconds: float
    p50_us: float
    p99_us: float
    # The least that must have crossed the network, to hold against accel's counters.
    connections: int
    bytes_to_server: int
    bytes_to_client: int

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Workload(Protocol):
    @property
    def description(self) -> str:
        ...

    @property
    def caveat(self) -> str:
        """What a reader of its figures must know."""

    def prepare(self, pair: Pair) -> float:
        """Starts the server and warms it up. Returns a rough rate, in requests a second."""

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        """Applies load for about `seconds`. Tools that only take a count derive it from `rate`."""


def accelerated(host: Host) -> bool:
    """A host with a daemon runs its side of the workload under the shim."""
    return host.daemon is not None
