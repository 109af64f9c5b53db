"""What the comparison needs from a server and its load generator."""

from dataclasses import dataclass, field
from typing import Protocol

from lab import Host, Pair, Stats

KIB, MIB = 1 << 10, 1 << 20
WARM_UP_SECONDS = 0.1
FIRST_GUESS = 10_000  # the rate that the warm-up starts from, in requests a second
# However slow the machine, a connection makes many more requests than come before its takeover.
FEWEST_REQUESTS_EACH = 200


@dataclass(frozen=True)
class DirectShare:
    """Inside one host: the fractions of a load's bytes that direct connections may carry.

    Except for ALL_KERNEL and MOSTLY_KERNEL, at least one connection must be taken over.
    """

    least: float
    most: float | None


# Even a busy connection begins in the kernel, and stays there until it has been taken over.
MOSTLY_DIRECT = DirectShare(0.5, None)
MOSTLY_KERNEL = DirectShare(0, 0.5)
# The shim hands a connection back if its readers sleep so much that the rings are hardly used.
MAYBE_HANDED_BACK = DirectShare(0, None)
ALL_KERNEL = DirectShare(0, 0)


@dataclass(frozen=True)
class Load:
    """One run, as the load generator saw it."""

    requests: int
    seconds: float
    p50_us: float | None  # None if the load generator reports no latency, as for a stream
    p99_us: float | None
    # Lower bounds on what crossed the network. accel's counters must reach them.
    connections: int
    bytes_to_server: int
    bytes_to_client: int
    # Requests before and after the timed part. They count when CPU time is divided by requests.
    untimed_requests: int = 0
    share: float | None = None  # the fraction of a link that the load won against rival flows
    neighbour_share: float | None = None  # the fraction of a CPU that a competing task got
    direct: DirectShare = MOSTLY_DIRECT
    client_shim: Stats = field(default_factory=dict)  # its counters, if the client kept them
    beside: "Load | None" = None  # another load that ran at the same time
    # Figures that the workload measured itself, by JSON key. They replace the usual ones.
    own_figures: dict[str, float] = field(default_factory=dict)
    ended: float | None = None  # by time.monotonic, if the timed part ended well before the run

    @property
    def rate(self) -> float:
        return self.requests / self.seconds

    @property
    def total_bytes(self) -> int:
        return self.bytes_to_server + self.bytes_to_client

    @property
    def parts(self) -> list["Load"]:
        return [self, self.beside] if self.beside else [self]


class Workload(Protocol):
    @property
    def description(self) -> str:
        ...

    @property
    def caveat(self) -> str:
        """A note for below the table: what a reader of this workload's figures must know."""

    def prepare(self, pair: Pair) -> float:
        """Starts the server and warms it up. Returns a rough rate, in requests a second."""

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        """Applies load for about `seconds`. Tools that only take a count derive it from `rate`."""


def request_count(connections: int, seconds: float, rate: float) -> int:
    """For a load generator that takes a count, and not a time."""
    return max(FEWEST_REQUESTS_EACH * connections, round(seconds * rate))


def warm_up(workload: Workload, pair: Pair) -> float:
    """Applies growing loads until the rate has stopped rising.

    A new client spends a fixed time on its handshakes and takeovers, which can be most of a short
    run. So even a load that lasts its time may show a rate that is far too low.
    """
    rate = workload.drive(pair, WARM_UP_SECONDS, FIRST_GUESS).rate
    while (next_rate := workload.drive(pair, 2 * WARM_UP_SECONDS, rate).rate) > 1.25 * rate:
        rate = next_rate
    return next_rate


def accelerated(host: Host) -> bool:
    """Whether the host's programs are to run under the shim."""
    return host.daemon is not None and not host.bystander


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: int) -> str:
    if size < KIB:
        return f"{size} bytes"
    return f"{size // KIB} KiB" if size < MIB else f"{size // MIB} MiB"
