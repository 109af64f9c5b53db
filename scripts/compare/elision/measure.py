"""Interleaved runs of one elision scenario.

A difference of 5% must show on a machine whose speed drifts by more within seconds. So the columns
of one stack share their hosts, each with a server and a client of its own, and take short turns.
Every round has new hosts and programs, and no daemon exists while Linux is measured.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lab import Lab, LabError, Pair, Stats

from ..cpu import BusyClock, seconds_used
from ..load_client import LoadClient
from ..measure import Figures, Run, Settings, counters, growth, hosts_for_run, require_carried
from ..scenarios import WIRE
from ..turns import KEEP_WINDOWS, balanced, take_turn
from .columns import COLUMNS, COMPARISONS, Column, Comparison, tuning
from .scenarios import ElisionScenario
from .servers import Launch

TURN_SECONDS = 0.05
FIRST_PORT = 7000


@dataclass(frozen=True)
class Costs:
    server_cpu_us_per_request: float
    client_cpu_us_per_request: float
    # Bytes over the payload's bytes: 1 is one whole copy of every message.
    copies_elided: float
    copies_materialized: float


@dataclass(frozen=True)
class ElisionRun(Run):
    costs: Costs
    shim_counters: Stats  # the server's, over its whole life
    client_shim_counters: Stats
    turn_rates: list[float]  # requests a second


@dataclass
class ElisionResult:
    scenario: ElisionScenario
    runs: dict[Column, list[ElisionRun]] = field(default_factory=dict)

    @classmethod
    def empty(cls, scenario: ElisionScenario, names: Sequence[str]) -> "ElisionResult":
        columns = [column for column in COLUMNS if column.name in names]
        usable = [c for c in columns if scenario.workload.uses_jemalloc or not c.malloc_options]
        if not usable:
            raise LabError(f"none of the chosen columns applies to {scenario.name}")
        return cls(scenario, {column: [] for column in usable})

    def comparisons(self) -> list[Comparison]:
        return [pair for pair in COMPARISONS if set(pair) <= set(self.runs)]

    def _rounds(self, comparison: Comparison) -> list[tuple[ElisionRun, ElisionRun]]:
        return list(zip(self.runs[comparison[0]], self.runs[comparison[1]]))

    def throughput_ratios(self, comparison: Comparison) -> list[float]:
        return [ours.load.rate / base.load.rate for ours, base in self._rounds(comparison)]

    def sampled_ratios(self, comparison: Comparison) -> list[float]:
        """The throughput ratio of each A B B A. Only the columns of one stack take turns."""
        if comparison[0].fast_path != comparison[1].fast_path:
            return []
        return [
            sum(ours.turn_rates[turn:turn + 2]) / sum(base.turn_rates[turn:turn + 2])
            for ours, base in self._rounds(comparison)
            for turn in range(0, len(ours.turn_rates), 2)
        ]

    def cpu_ratios(self, comparison: Comparison) -> list[float]:
        return [
            ours.costs.server_cpu_us_per_request / base.costs.server_cpu_us_per_request
            for ours, base in self._rounds(comparison)
        ]


class _Contender:
    """One column's server and client."""

    def __init__(self, scenario: ElisionScenario, column: Column, lab: Lab, pair: Pair, port: int):
        self.column = column
        self._scenario = scenario
        self._pair = pair
        env = column.environment() | pair.server.counting_shim()
        workload = scenario.workload
        self._server = workload.start(Launch(lab, pair.server, port, column, env))
        self._client = LoadClient(
            pair, port, workload.connections, workload.client_options(), scenario.sending
        )
        self._client.totals()
        self._server.tidy()
        self._daemons = [host.daemon_pids() for host in pair.ends]
        self._programs = [self._server.process.pid, self._client.process.pid]
        self._used = [0.0, 0.0]  # by the server's side and the client's
        self._busy = 0.0
        self._turn_rates: list[float] = []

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
        """A program is charged between its turns too, so work that it puts off still counts."""
        for side, pid in enumerate(self._programs):
            self._used[side] += seconds_used([pid])

    def finish(self) -> ElisionRun:
        load, all_requests = self._client.finish()
        self._server.process.stop()
        self._server.process.finish()
        shim = self._pair.server.shim_counters(self._server.process)
        clients_shim = self._pair.client.shim_counters(self._client.process)
        payload = all_requests * self._scenario.workload.size
        server_us, client_us = (1e6 * seconds / load.requests for seconds in self._used)
        elided, made = (shim.get(f"bytes_{what}", 0) for what in ("elided", "materialized"))
        costs = Costs(server_us, client_us, elided / payload, made / payload)
        figures = Figures.of(load, self._busy)
        return ElisionRun(figures, load, {}, costs, shim, clients_shim, self._turn_rates)


def _require_as_claimed(scenario: ElisionScenario, column: Column, run: ElisionRun) -> None:
    """The shim falls back to copying in silence. A user's threshold may rightly make it copy."""
    elided, least = run.costs.copies_elided, scenario.least_elided(column)
    if column.shim and not run.shim_counters:
        fault = "did not run under the shim"
    elif elided and not column.elides:
        fault = "elided copies with elision off"
    elif least is not None and elided <= least and not tuning():
        fault = f"did not elide the copies, only {elided:.2f} of each message"
    else:
        return
    counted = {name: value for name, value in run.shim_counters.items() if value}
    raise LabError(f"{column.name} {fault}; the shim counted {counted}")


def _take_turns(contenders: list[_Contender], settings: Settings) -> None:
    turns = 2 * math.ceil(settings.seconds / TURN_SECONDS / 2)
    for contender in contenders:
        contender.start_clocks()
    for contender in balanced(contenders, turns):
        contender.take_turn(settings.seconds / turns, settings.cpus)
    for contender in contenders:
        contender.stop_clocks()


def _run_stack(result: ElisionResult, columns: list[Column], settings: Settings) -> None:
    fast_path = columns[0].fast_path
    make_pair = WIRE.accel if fast_path else WIRE.linux
    with hosts_for_run(make_pair, settings, KEEP_WINDOWS) as (lab, pair):
        before = counters(pair)
        contenders = [
            _Contender(result.scenario, column, lab, pair, port)
            for port, column in enumerate(columns, start=FIRST_PORT)
        ]
        _take_turns(contenders, settings)
        runs = [contender.finish() for contender in contenders]
        grown = growth(before, counters(pair))
    if fast_path:
        require_carried([run.load for run in runs], grown)
    for column, run in zip(columns, runs):
        _require_as_claimed(result.scenario, column, run)
        result.runs[column].append(replace(run, counters=grown))


def run_round(result: ElisionResult, settings: Settings) -> None:
    """Adds one run of each column. Their order is reversed from round to round."""
    columns = list(result.runs)
    if len(result.runs[columns[0]]) % 2:
        columns.reverse()
    for fast_path in dict.fromkeys(column.fast_path for column in columns):
        _run_stack(result, [c for c in columns if c.fast_path == fast_path], settings)
