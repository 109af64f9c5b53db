"""Tens of thousands of connections (a crowd), which are used round robin or stay idle.

Each crowd is compared with a few connections on a second pair of hosts, in alternating turns.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab import Stats

from .. import echo
from ..columns import ACCEL, LINUX, Column
from ..cpu import fractions_used
from ..load_client import LEAD_IN, LoadClient
from ..measure import THROUGHPUT, Hosts, Round, Sample
from ..scenario import Figure
from ..turns import balanced, take_turn
from . import memory
from .study import Study

PROCESSES = 4  # on each host, since a process may be allowed as few as 20,000 descriptors
IN_FLIGHT = 50  # requests at once, for each client
FEW = 1000  # the connections that a busy crowd is compared with
TURNS = 2
# A pause before each turn, so that one pair's delayed ACKs do not fall into the other's turn.
PAUSE_SECONDS = 0.06
# How long to wait before weighing idle connections, in multiples of --seconds. For a second or two
# after a connection's last use, the daemons still watch it and it keeps its buffers.
RUNS_TO_SETTLE = 6
CAVEAT = f"Many connections: {PROCESSES} servers and {PROCESSES} clients; {echo.PORT_REUSE_NOTE}"


class _Crowd:
    """Echo servers and their clients, on a pair of hosts."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.pair = pair = hosts.pair
        self._ports = range(echo.PORT, echo.PORT + PROCESSES)
        self._servers = [echo.start_server(pair.server, port) for port in self._ports]
        self._clients: list[LoadClient] = []

    def connect(self, connections: int) -> list[LoadClient]:
        """Returns the new clients, once each connection has carried a request."""
        ports = self._ports[:connections]
        options = [*f"{echo.CLIENT_OPTIONS} --in-flight {IN_FLIGHT}".split(), *LEAD_IN]
        clients = [LoadClient(self.pair, p, connections // len(ports), options) for p in ports]
        for client in clients:
            client.totals()
        self._clients += clients
        return clients

    def memory(self) -> dict[str, int]:
        servers = [process.pid for process in self._servers]
        clients = [client.process.pid for client in self._clients]
        daemons, clients_daemons = (host.daemon_pids() for host in self.pair.ends)
        parts = {
            "shared": memory.shared(daemons + servers),
            "daemons": memory.private(daemons),
            "programs": memory.private(servers),
        }
        at_client = clients_daemons + clients
        return parts | {
            "server": sum(parts.values()),
            "client": memory.shared(at_client) + memory.private(at_client),
            "kernel": memory.kernel_objects() // len(self.pair.ends),
        }

    def finish(self) -> dict[str, Stats]:
        """Ends the clients, which check that every connection still answers."""
        return self._hosts.checked_counters([client.finish()[0] for client in self._clients])


@contextlib.contextmanager
def _two_crowds(this: Round, column: Column) -> Iterator[tuple[_Crowd, _Crowd]]:
    with this.hosts(column, echo.PORT_REUSE) as hosts:
        yield _Crowd(hosts), _Crowd(Hosts(this, column, hosts.lab))


def _rates(rivals: Sequence[Sequence[LoadClient]], seconds: float, turns: int) -> list[float]:
    for clients in balanced(rivals, turns):
        time.sleep(PAUSE_SECONDS)
        take_turn(clients, seconds / turns)
    # Clients that share a CPU start and end apart, so the slowest one's time stands for all.
    return [
        sum(total["requests"] for total in totals) / max(total["seconds"] for total in totals)
        for totals in ([client.totals() for client in clients] for clients in rivals)
    ]


@dataclass(frozen=True)
class BusyCrowd(Study):
    connections: int
    caveat = CAVEAT

    @property
    def description(self) -> str:
        return (
            f"echo, {echo.MESSAGE_BYTES} bytes, {self.connections:,} connections in turn, "
            f"{PROCESSES * IN_FLIGHT} at once"
        )

    @property
    def figures(self) -> Sequence[Figure]:
        return (
            Figure("few_requests_per_second", f"requests/s, {FEW:,} connections"),
            Figure(THROUGHPUT, f"requests/s, {self.connections:,} connections"),
            Figure("kept", "throughput kept", ".0%", "80% or more", compared=False),
        )

    def sample(self, this: Round, column: Column) -> Sample:
        with _two_crowds(this, column) as (small, large):
            rivals = [small.connect(FEW), large.connect(self.connections)]
            few, many = _rates(rivals, this.settings.seconds, TURNS)
            small.finish()
            grown = large.finish()
        values = {"few_requests_per_second": few, THROUGHPUT: many, "kept": many / few}
        return Sample(column, values, grown)


@dataclass(frozen=True)
class IdleCrowd(Study):
    connections: int
    caveat = (
        f"{CAVEAT}\nBytes: growth for each idle connection, after it has carried a request and "
        f"rested, on accel for {RUNS_TO_SETTLE} runs' time. "
        "Shared pages count once, and page tables count.\n"
        "The kernel's bytes are half the growth "
        "of the machine's slab, for both ends: on a host with accel, the placeholder socket."
    )

    @property
    def description(self) -> str:
        return f"echo on 1 connection beside {self.connections:,} idle ones, and their memory"

    @property
    def figures(self) -> Sequence[Figure]:
        sizes = (
            ("shared", "shared memory", ""),
            ("daemons", "daemons' own", ""),
            ("programs", "servers' own, with the shim's", ""),
            ("server", "those three together", ""),
            ("accel", "those, less the servers' on Linux", "under 2,048"),
            ("client", "the same on the client's host", ""),
            ("kernel", "the kernel's", ""),
        )
        return (
            Figure("alone_requests_per_second", "requests/s, alone"),
            Figure(THROUGHPUT, f"requests/s, beside {self.connections:,}"),
            Figure("kept", "throughput kept", ".0%", "100%", compared=False),
            Figure("idle_cpu", "CPU of the server's daemons, all idle", ".2%"),
            *(
                Figure(f"{part}_bytes", f"bytes: {label}", aim=aim, compared=False)
                for part, label, aim in sizes
            ),
            Figure("fixed_mib", "MiB of those three beforehand", ",.1f", compared=False),
        )

    def samples(self, this: Round) -> Iterator[Sample]:
        samples = {column: self.sample(this, column) for column in this.columns}
        if {LINUX, ACCEL} <= set(samples):
            ours, theirs = samples[ACCEL].values, samples[LINUX].values
            ours["accel_bytes"] = ours["server_bytes"] - theirs["server_bytes"]
        yield from samples.values()

    def sample(self, this: Round, column: Column) -> Sample:
        with _two_crowds(this, column) as (empty, full):
            rivals = [empty.connect(1), full.connect(1)]
            values = self._fill(full, this.settings.seconds)
            alone, beside = _rates(rivals, this.settings.seconds, 4 * TURNS)
            empty.finish()
            grown = full.finish()
        values |= {"alone_requests_per_second": alone, THROUGHPUT: beside}
        return Sample(column, values | {"kept": beside / alone}, grown)

    def _fill(self, crowd: _Crowd, seconds: float) -> dict[str, float]:
        before = crowd.memory()
        crowd.connect(self.connections)
        daemons = crowd.pair.server.daemon_pids()
        # On Linux there are only delayed ACKs to wait for.
        time.sleep((RUNS_TO_SETTLE if daemons else 1) * seconds)
        values = {"idle_cpu": fractions_used([daemons], seconds)[0]} if daemons else {}
        values["fixed_mib"] = before["server"] / 2**20
        for part, size in crowd.memory().items():
            values[f"{part}_bytes"] = (size - before[part]) / self.connections
        return values
