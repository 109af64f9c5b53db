"""Interleaved runs of one scenario.

Every run gets new hosts. So no daemon or XDP program exists while Linux is measured, and no
run inherits another's luck in memory layout.
"""

import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields

from lab import Lab, LabError, Pair, Stats

from .cpu import BusyClock
from .scenarios import PairMaker, Scenario
from .workload import Load, Workload

# The counters that tell who carried a load.
CARRIED = ("connections_opened", "rx_bytes", "tx_bytes")


@dataclass(frozen=True)
class Settings:
    cpus: tuple[int, int]  # the server's and the client's
    rounds: int
    seconds: float
    separate_scheduler_groups: bool  # as found on this machine


@dataclass(frozen=True)
class Figures:
    requests_per_second: float
    p50_us: float | None
    p99_us: float | None
    cpu_us_per_request: float

    @classmethod
    def of(cls, load: Load, busy_seconds: float) -> "Figures":
        cpu_us = 1e6 * busy_seconds / (load.requests + load.untimed_requests)
        return cls(load.rate, load.p50_us, load.p99_us, cpu_us)


@dataclass(frozen=True)
class Run:
    figures: Figures
    load: Load
    counters: dict[str, Stats]  # by how much they grew, on each host that has a daemon


@dataclass
class Result:
    scenario: Scenario
    linux: list[Run] = field(default_factory=list)
    accel: list[Run] = field(default_factory=list)
    unix_socket: list[Run] = field(default_factory=list)

    def ratios(self, runs: list[Run]) -> list[float]:
        """Their throughput over Linux's, round by round, so that slow drift cancels."""
        return [ours.load.rate / theirs.load.rate for ours, theirs in zip(runs, self.linux)]


def medians(runs: Sequence[Run]) -> Figures:
    names = [figure.name for figure in fields(Figures)]
    rows = [[getattr(run.figures, name) for run in runs] for name in names]
    return Figures(*(row[0] if None in row else statistics.median(row) for row in rows))


def run_round(result: Result, settings: Settings) -> None:
    """Adds one run of each side. They take turns to go first."""
    scenario, testbed = result.scenario, result.scenario.testbed
    sides = [
        (result.linux, testbed.linux, scenario.workload),
        (result.accel, testbed.accel, scenario.workload),
    ]
    if scenario.unix_socket:
        sides.append((result.unix_socket, testbed.linux, scenario.unix_socket))
    if len(result.linux) % 2:
        sides.reverse()
    for runs, make_pair, workload in sides:
        runs.append(run_once(make_pair, workload, settings, scenario.sysctls))
    require_right_carrier(scenario, result.accel[-1])


def require_right_carrier(scenario: Scenario, run: Run) -> None:
    """For a run of the side that has accel."""
    if scenario.testbed.accel_carries:
        require_carried([run.load], run.counters)
    else:
        _require_not_carried(run.counters)


def _require_not_carried(growths: dict[str, Stats]) -> None:
    if not growths:
        raise LabError("the programs were to run beside acceld, but no host has a daemon")
    for role, grown in growths.items():
        for name in CARRIED:
            if grown[name]:
                raise LabError(
                    f"accel carried a bystander's traffic: {name} on the {role} grew by "
                    f"{grown[name]:,}"
                )


def require_carried(loads: Sequence[Load], growths: dict[str, Stats]) -> None:
    """The shim falls back to the kernel in silence, which would pass for a result."""
    if not growths:
        raise LabError("accel did not carry the traffic: no host has a daemon")
    connections = sum(load.connections for load in loads)
    to_server = sum(load.bytes_to_server for load in loads)
    to_client = sum(load.bytes_to_client for load in loads)
    least = {
        "server": (connections, to_server, to_client),
        "client": (connections, to_client, to_server),
        "host": (2 * connections, to_server + to_client, to_server + to_client),
    }
    for role, grown in growths.items():
        for name, wanted in zip(CARRIED, least[role]):
            if grown[name] < wanted:
                raise LabError(
                    f"accel did not carry the traffic: {name} on the {role} grew by "
                    f"{grown[name]:,}, where the load needs {wanted:,}{_fallbacks(growths)}"
                )


def _fallbacks(growths: dict[str, Stats]) -> str:
    return "".join(
        f"; the {role} counted {name}={value:,}"
        for role, grown in growths.items()
        for name, value in grown.items()
        if value and name.startswith(("kernel_", "handed_back_"))
    )


def counters(pair: Pair) -> dict[str, Stats]:
    hosts = {"server": pair.server, "client": pair.client}
    if pair.server is pair.client:
        hosts = {"host": pair.server}
    return {role: host.stats() for role, host in hosts.items() if host.daemon}


def growth(before: dict[str, Stats], after: dict[str, Stats]) -> dict[str, Stats]:
    return {
        role: {name: value - before[role][name] for name, value in stats.items()}
        for role, stats in after.items()
    }


@contextlib.contextmanager
def hosts_for_run(
    make_pair: PairMaker, settings: Settings, sysctls: Mapping[str, str] | None = None
) -> Iterator[tuple[Lab, Pair]]:
    """`sysctls` are set before a daemon starts, which reads some only once."""
    with Lab() as lab:
        lab.sysctls |= sysctls or {}
        try:
            yield lab, make_pair(lab, settings.cpus)
        except LabError as error:
            raise LabError(f"{error}\n\nWhat ran on the test hosts:\n{lab.report()}") from None


def run_once(
    make_pair: PairMaker, workload: Workload, settings: Settings, sysctls: Mapping[str, str]
) -> Run:
    with hosts_for_run(make_pair, settings, sysctls) as (_, pair):
        rate = workload.prepare(pair)
        before = counters(pair)
        clock = BusyClock(pair.cpus)
        load = workload.drive(pair, settings.seconds, rate)
        busy = clock.seconds()
        grown = growth(before, counters(pair))
    return Run(Figures.of(load, busy), load, grown)
