"""The usual experiment: one workload on each stack, with its throughput, latency and CPU time."""

import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from lab import Stats

from . import report
from .columns import ACCEL, LINUX, UNIX_SOCKET, Column
from .cpu import BusyClock
from .measure import CPU, Round, Sample, Settings
from .ratios import range_text, spread
from .scenario import Experiment, Result, Rows
from .workload import Load, Workload, plural

LABELS = {LINUX: "Linux", ACCEL: "accel", UNIX_SOCKET: "Unix socket"}
HEADINGS = "scenario|stack|>requests/s|>p50 us|>p99 us|>CPU us/request|ratio"


@dataclass(frozen=True)
class Throughput(Experiment):
    workload: Workload
    sysctls: Mapping[str, str] = field(default_factory=dict)
    unix_socket: Workload | None = None  # the same load without TCP, run on Linux for reference

    tables: ClassVar[tuple[str, ...]] = (HEADINGS,)
    progress = ((ACCEL, LINUX),)
    progress_heading = "accel's throughput over Linux's, round by round:"

    @property
    def description(self) -> str:
        return self.workload.description

    @property
    def columns(self) -> Sequence[Column]:
        return (LINUX, ACCEL, UNIX_SOCKET) if self.unix_socket else (LINUX, ACCEL)

    def chosen_columns(self, names: Collection[str]) -> Sequence[Column]:
        """--columns can only leave out the Unix socket."""
        return [c for c in self.columns if c != UNIX_SOCKET or c.name in names]

    def samples(self, this: Round) -> Iterator[Sample]:
        return (self.run(this, column) for column in this.columns)

    def run(self, this: Round, column: Column) -> Sample:
        workload = self.unix_socket if self.unix_socket and column == UNIX_SOCKET else self.workload
        with this.hosts(column, self.sysctls) as hosts:
            rate = workload.prepare(hosts.pair)
            hosts.reset_counters()
            clock = BusyClock(hosts.pair.cpus)
            load = workload.drive(hosts.pair, this.settings.seconds, rate)
            busy = clock.seconds()
            return self.sample_of(column, load, busy, hosts.checked_counters(load.parts))

    def sample_of(self, column: Column, load: Load, busy: float, grown: dict[str, Stats]) -> Sample:
        return Sample.of_load(column, load, busy, grown)

    def rows(self, result: Result) -> Sequence[Rows]:
        return [[_row(result, column) for column in result.columns]]

    def notes(self, result: Result, settings: Settings) -> Sequence[Iterable[str]]:
        remarks = [f"only {plural(result.rounds, 'round')}"] * (result.rounds < settings.rounds)
        for column in (LINUX, ACCEL):
            if fractions := result.values(column, "neighbour_share"):
                had = statistics.median(fractions)
                remarks.append(f"on {LABELS[column]} a neighbour had {had:.0%} of its CPU")
        method = [
            f"Medians of {settings.rounds} interleaved runs of about {settings.seconds:g} s. "
            "Ratio: throughput over Linux's (lowest to highest round).",
            f"Each of two hosts has one CPU, for its daemons too: server {settings.cpus[0]}, client"
            f" {settings.cpus[1]}. One host alone has all. CPU per request is their busy time.",
        ]
        own = [f"{result.scenario.name}: {'; '.join(remarks)}."] if remarks else []
        return own, [result.scenario.testbed.legend], method, self.workload.caveat.splitlines()

    def json_fields(self, result: Result) -> dict[str, object]:
        columns = {column.key: report.column_fields(result, column) for column in result.columns}
        return {"ratio": spread(result.ratios((ACCEL, LINUX))), **columns}


def _row(result: Result, column: Column) -> list[str]:
    medians = result.medians(column)
    if fractions_of_link := result.values(column, "share"):
        verdict = f"share {range_text(fractions_of_link, '.0%', unit='')}"
    else:
        verdict = "" if column == LINUX else range_text(result.ratios((column, LINUX)))
    return [LABELS[column], *report.speed_cells(medians), f"{medians[CPU]:,.1f}", verdict]
