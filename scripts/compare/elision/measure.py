"""One run of those columns of an elision scenario that use the same network stack.

A difference of 5% must show on a machine whose speed drifts by more within seconds. So the columns
share their hosts, each with a server and a client of its own, and take short turns.
"""

import math
from collections.abc import Sequence

from lab import Stats

from ..columns import Column
from ..cpu import BusyClock, seconds_used
from ..load_client import LEAD_IN, LoadClient, Sending
from ..measure import SERVER_CPU, Hosts, Round, Sample
from ..turns import KEEP_WINDOWS, balanced, take_turn
from ..workload import Load
from .servers import Launch, Server

TURN_SECONDS = 0.05
FIRST_PORT = 7000
CLIENT_CPU = "client_cpu_us_per_request"


class _Contender:
    """One column's server and client."""

    def __init__(self, server: Server, sending: Sending, column: Column, hosts: Hosts, port: int):
        self._column = column
        self._size = server.size
        self._pair = pair = hosts.pair
        env = column.environment() | pair.server.counting_shim()
        self._server = server.start(Launch(hosts.lab, pair.server, port, column, env))
        options = [*server.client_options(), *LEAD_IN]
        self._client = LoadClient(pair, port, server.connections, options, sending)
        self._client.totals()
        self._server.tidy()
        self._daemons = [host.daemon_pids() for host in pair.ends]
        self._programs = [self._server.process.pid, self._client.process.pid]
        self._used = [0.0, 0.0]  # CPU seconds of the server's side and of the client's
        self._busy = 0.0
        self._turn_rates: list[float] = []  # requests a second

    def start_clocks(self) -> None:
        self._used = [-seconds_used([pid]) for pid in self._programs]

    def take_turn(self, seconds: float, cpus: Sequence[int]) -> None:
        earlier = self._client.totals()
        clock = BusyClock(cpus)
        before = [seconds_used(pids) for pids in self._daemons]
        take_turn([self._client], seconds)
        for side, pids in enumerate(self._daemons):
            self._used[side] += seconds_used(pids) - before[side]
        self._busy += clock.seconds()
        totals = self._client.totals()
        requests, took = (totals[name] - earlier[name] for name in ("requests", "seconds"))
        self._turn_rates.append(requests / took)
        self._server.tidy()

    def stop_clocks(self) -> None:
        """A program's CPU time counts between its turns too, so deferred work is included."""
        for side, pid in enumerate(self._programs):
            self._used[side] += seconds_used([pid])

    def finish(self) -> Load:
        self._load, self._all_requests = self._client.finish()
        self._server.process.stop()
        self._server.process.finish()
        return self._load

    def sample(self, counters: dict[str, Stats]) -> Sample:
        """Call this after `finish`. The shims' counters cover their programs' whole lives."""
        shim = self._pair.server.shim_counters(self._server.process)
        payload = self._all_requests * self._size
        server_us, client_us = (1e6 * seconds / self._load.requests for seconds in self._used)
        costs = {
            SERVER_CPU: server_us,
            CLIENT_CPU: client_us,
            # In these two, 1 means one whole copy of every message.
            "copies_elided": shim.get("bytes_elided", 0) / payload,
            "copies_materialized": shim.get("bytes_materialized", 0) / payload,
        }
        details = {
            "costs": costs,
            "shim_counters": shim,
            "client_shim_counters": self._pair.client.shim_counters(self._client.process),
            "turn_rates": self._turn_rates,
        }
        return Sample.of_load(self._column, self._load, self._busy, counters, **details)


def run_in_turns(
    this: Round, columns: Sequence[Column], server: Server, sending: Sending
) -> list[Sample]:
    seconds = this.settings.seconds
    turns = 2 * math.ceil(seconds / TURN_SECONDS / 2)
    with this.hosts(columns[0], KEEP_WINDOWS) as hosts:
        contenders = [
            _Contender(server, sending, column, hosts, port)
            for port, column in enumerate(columns, start=FIRST_PORT)
        ]
        for contender in contenders:
            contender.start_clocks()
        for contender in balanced(contenders, turns):
            contender.take_turn(seconds / turns, this.settings.cpus)
        for contender in contenders:
            contender.stop_clocks()
        counters = hosts.checked_counters([contender.finish() for contender in contenders])
        return [contender.sample(counters) for contender in contenders]
