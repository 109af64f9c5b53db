"""Echo loads that are measured in their steady state.

The clients start, connect and have their busy connections taken over while the workload is
prepared. So a workload here keeps them from `prepare` to `drive`.
"""

import time
from dataclasses import dataclass, field, replace

from lab import Host, Pair

from . import echo
from .cpu import seconds_used
from .load_client import LoadClient
from .measure import CPU
from .studies import memory
from .turns import take_turn
from .workload import ALL_KERNEL, MAYBE_HANDED_BACK, MIB, MOSTLY_DIRECT, WARM_UP_SECONDS
from .workload import DirectShare, Load, plural

# Without a limit, a crowd's first and last requests would all be under way at once.
MOST_IN_FLIGHT = 200
# The warm-up of busy connections. It outlasts the 250 ms in which the shim gathers its evidence.
TAKEOVER_SECONDS = 0.3


class _Client:
    """A load client that is ready for its timed turn."""

    def __init__(self, pair: Pair, connections: int, options: str, direct: DirectShare) -> None:
        words = f"{echo.CLIENT_OPTIONS} {options}".split()
        warm_up = WARM_UP_SECONDS if direct == ALL_KERNEL else TAKEOVER_SECONDS
        self.program = LoadClient(pair, echo.PORT, connections, words, warm_up_seconds=warm_up)
        self._direct = direct
        self._before = self.program.totals()

    def finish(self) -> Load:
        """Ends the client. The load has the bytes since the warm-up."""
        load, _ = self.program.finish()
        return replace(
            load,
            bytes_to_server=load.bytes_to_server - self._before["bytes_sent"],
            bytes_to_client=load.bytes_to_client - self._before["bytes_received"],
            direct=self._direct,
        )


@dataclass(eq=False)
class ConnectBesideBusy:
    """One server has short connections from one client, and busy ones from another."""

    connections: int
    busy: int
    _short_client: _Client = field(init=False)
    _busy_client: _Client = field(init=False)

    caveat = (
        "beside-busy: requests and latencies are the short connections'. "
        "The CPU per request is divided among the requests of both kinds."
    )

    @property
    def description(self) -> str:
        return f"{echo.Connect(self.connections).description}, beside {self.busy} busy connections"

    def prepare(self, pair: Pair) -> float:
        echo.start_server(pair.server)
        # The busy client comes last, so that its connections have no time to fall idle.
        self._short_client = _Client(pair, self.connections, "--reconnect 1", ALL_KERNEL)
        self._busy_client = _Client(pair, self.busy, "", MOSTLY_DIRECT)
        return 0.0  # drive() needs no rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        take_turn([self._busy_client.program, self._short_client.program], seconds)
        ended = time.monotonic()
        busy = self._busy_client.finish()
        return replace(
            self._short_client.finish(),
            beside=busy,
            untimed_requests=busy.requests,
            own_figures={"busy_requests_per_second": busy.rate},
            ended=ended,
        )


def _pids(host: Host) -> set[int]:
    """The programs and the daemons."""
    return host.pids() | set(host.daemon_pids())


@dataclass(eq=False)
class FixedRate:
    """Requests fall due at random times, and take the connections in turn."""

    connections: int
    rate: int
    _client: _Client = field(init=False)

    direct = MAYBE_HANDED_BACK
    caveat = (
        "At a fixed rate, latency counts from when a request was due, and the CPU per request is "
        "that of the programs and daemons on the server's host, by their own clocks."
    )

    @property
    def description(self) -> str:
        connections = plural(self.connections, "connection")
        return f"echo, {echo.MESSAGE_BYTES} bytes, {self.rate:,} requests/s, {connections}"

    def prepare(self, pair: Pair) -> float:
        echo.start_server(pair.server)
        options = f"--rate {self.rate} --in-flight {MOST_IN_FLIGHT}"
        self._client = _Client(pair, self.connections, options, self.direct)
        return self.rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        pids = _pids(pair.server)
        before = seconds_used(pids)
        # The run is long enough for a request on every connection.
        take_turn([self._client.program], max(seconds, self.connections / self.rate))
        used, ended = seconds_used(pids) - before, time.monotonic()
        sizes = self._weigh(pair.server)
        load = self._client.finish()
        return replace(load, own_figures={CPU: 1e6 * used / load.requests, **sizes}, ended=ended)

    def _weigh(self, host: Host) -> dict[str, float]:
        return {}


def _kernel_bytes() -> int:
    return memory.kernel_objects() + memory.socket_buffers()


@dataclass(eq=False)
class SlowCrowd(FixedRate):
    """Many connections, each too slow to be taken over, and the memory that they cost."""

    _kernel_before: int = field(init=False)

    direct = ALL_KERNEL
    caveat = (
        f"{FixedRate.caveat}\nMiB: the processes' anonymous pages, page tables and shared memory, "
        "and the growth of the whole machine's slab and TCP buffers."
    )

    def prepare(self, pair: Pair) -> float:
        memory.wait_for_kernel_to_free()
        self._kernel_before = _kernel_bytes()
        return super().prepare(pair)

    def _weigh(self, host: Host) -> dict[str, float]:
        everyone, daemons = _pids(host), set(host.daemon_pids())
        parts = {
            "programs_mib": memory.private(everyone - daemons) / MIB,
            "daemons_mib": (memory.private(daemons) + memory.shared(everyone)) / MIB,
            "kernel_mib": (_kernel_bytes() - self._kernel_before) / MIB,
        }
        return parts | {"memory_mib": sum(parts.values())}
