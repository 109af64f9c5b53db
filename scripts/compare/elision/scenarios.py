"""The cases that elision is judged by, named elide-*, and the grid around them, named grid-*."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..load_client import Sending
from .columns import ON_KERNEL, ON_WIRE, Column, Comparison
from .servers import KIB, MIB, Echo, RedisValues, Server

# Where this gain is expected, eliding less than this share of the payload is a failure.
WIDE_GAIN = 1.5
LEAST_ELIDED = 0.25


@dataclass(frozen=True)
class Aim:
    """What elision should do in one comparison. It is printed, and never enforced."""

    comparison: Comparison
    least_throughput: float | None = None
    most_cpu: float | None = None


@dataclass(frozen=True)
class ElisionScenario:
    name: str
    workload: Server
    aims: tuple[Aim, ...] = ()
    sending: Sending = Sending.RECYCLE  # the same in all columns

    def least_elided(self, column: Column) -> float | None:
        """The copies of each payload beyond which it must elide, if it must.

        Where the gain is narrow, the shim's own measurement may rightly end its trial.
        """
        gains = [aim.least_throughput for aim in self.aims if aim.comparison[0] == column]
        if not (gain := max(filter(None, gains), default=0)):
            return None
        return LEAST_ELIDED if gain >= WIDE_GAIN else 0


def _gain(comparison: Comparison, ratio: float = 1) -> tuple[Aim, ...]:
    return (Aim(comparison, least_throughput=ratio),)


SIZES = [16 * KIB << doublings for doublings in range(7)]


def _label(size: int) -> str:
    return f"{size // KIB}k" if size < MIB else f"{size // MIB}m"


def _grid() -> Iterator[ElisionScenario]:
    for size in SIZES:
        for copies in (0, 1, 5, 12):
            # Elsewhere the policy is free to find that elision does not pay.
            aims = _gain(ON_KERNEL) + _gain(ON_WIRE) if size >= 64 * KIB and copies >= 5 else ()
            yield ElisionScenario(f"grid-echo-{_label(size)}-x{copies}", Echo(size, copies), aims)
    for size in (64 * KIB, 256 * KIB, MIB):
        for copies in (1, 5):
            for percent in (1, 6, 25, 100):
                name = f"grid-read{percent}-{_label(size)}-x{copies}"
                yield ElisionScenario(name, Echo(size, copies, percent))
    for size in (32 * KIB, 128 * KIB, 512 * KIB, 2 * MIB):
        for kind, server in {
            "set": RedisValues(size),
            "get": RedisValues(size, get_percent=100),
            "mix": RedisValues(size, get_percent=50),
            "aof": RedisValues(size, append_only=True),
        }.items():
            yield ElisionScenario(f"grid-redis-{kind}-{_label(size)}", server)


def _gaining(label: str, server: Server, comparison: Comparison, ratio: float) -> ElisionScenario:
    return ElisionScenario(f"elide-{label}", server, _gain(comparison, ratio))


def _harmless(label: str, server: Server, sending: Sending) -> ElisionScenario:
    # With sendfile the client is the limit on accel, and a server that waits there polls.
    stacks = (ON_KERNEL,) if sending == Sending.SENDFILE else (ON_KERNEL, ON_WIRE)
    aims = tuple(Aim(comparison, most_cpu=1.05) for comparison in stacks)
    return ElisionScenario(f"elide-{label}", server, aims, sending)


ELISION_SCENARIOS = [
    _gaining("echo-64k", Echo(64 * KIB, copies=12), ON_KERNEL, 1.5),
    ElisionScenario(
        "elide-echo-512k", Echo(512 * KIB, copies=12), _gain(ON_KERNEL, 2.3) + _gain(ON_WIRE, 2.8)
    ),
    _gaining("echo-no-copies", Echo(512 * KIB, copies=0), ON_WIRE, 1.2),
    _gaining("redis-aof", RedisValues(2 * MIB, append_only=True), ON_KERNEL, 1.7),
    _gaining("redis-set", RedisValues(512 * KIB), ON_WIRE, 1.2),
    _gaining("redis-get", RedisValues(512 * KIB, get_percent=100), ON_WIRE, 1.2),
    _harmless("echo-read-all", Echo(512 * KIB, copies=1, touched_percent=100), Sending.RECYCLE),
    # A client that copied would be the limit on Linux, and so hide a cost in the server.
    _harmless("redis-no-file", RedisValues(2 * MIB), Sending.SENDFILE),
    _harmless("redis-small", RedisValues(64, get_percent=50, connections=50), Sending.COPY),
    *_grid(),
]
