"""The usual experiment: one workload on each stack, with its throughput, latency and CPU time."""

import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from lab import Stats

from . import carriers, report
from .columns import ACCEL, LINUX, UNIX_SOCKET, Column
from .cpu import BusyClock
from .measure import CPU, THROUGHPUT, Round, Sample, Settings
from .ratios import range_text, spread
from .scenario import Experiment, Figure, Result, Rows
from .studies import study
from .workload import Load, Workload, plural

LABELS = {LINUX: "Linux", ACCEL: "accel", UNIX_SOCKET: "Unix socket"}
HEADINGS = "scenario|stack|>requests/s|>p50 us|>p99 us|>CPU us/request|ratio"


def throughput(aim: float | None = None) -> Sequence[Figure]:
    return (Figure(THROUGHPUT, "requests/s", aim=f"{aim:g}x or more" if aim else ""),)


def throughput_and_tail(aim: float) -> Sequence[Figure]:
    return (*throughput(aim), Figure("p99_us", "p99 us", aim="1.5x or less"))


@dataclass(frozen=True)
class Throughput(Experiment):
    workload: Workload
    sysctls: Mapping[str, str] = field(default_factory=dict)
    unix_socket: Workload | None = None  # the same load without TCP, run on Linux for reference
    judged: Sequence[Figure] = ()  # for a second table, which has them beside their aims

    tables: ClassVar[tuple[str, ...]] = (
        f"{HEADINGS}|>takeovers|>hand-backs|>on accel|expected",
        study.HEADINGS,
    )
    carried_note: ClassVar[str] = (
        "Takeovers: connections that the server's fast path got during the run, on a port also by "
        "acceld's own handshake. On accel: its share of all bytes."
    )
    progress = ((ACCEL, LINUX),)
    progress_heading = "accel's throughput over Linux's, round by round:"

    @property
    def description(self) -> str:
        return self.workload.description

    @property
    def columns(self) -> Sequence[Column]:
        return (LINUX, ACCEL, UNIX_SOCKET) if self.unix_socket else (LINUX, ACCEL)

    @property
    def figures(self) -> Sequence[Figure]:
        return list({figure.key: figure for figure in (*super().figures, *self.judged)}.values())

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
            grown = hosts.checked_counters(load.parts)
        sample = Sample.of_load(column, load, busy, grown)
        if column.on_accel:
            sample.values.update(self.carried_figures(load, grown))
        return sample

    def carried_figures(self, load: Load, grown: dict[str, Stats]) -> dict[str, float]:
        return carriers.figures(load.parts, grown["server"])

    def carried_cells(self, result: Result) -> list[str]:
        """The last cells of accel's row, which say who carried the bytes."""
        ours = result.medians(ACCEL)
        counts = [f"{ours[key]:,.0f}" for key in ("takeovers", "hand_backs")]
        return [*counts, f"{ours['accel_share']:.1%}", result.scenario.testbed.carrier.label]

    def rows(self, result: Result) -> Sequence[Rows]:
        carried = self.carried_cells(result)
        rows = [
            _row(result, column) + (carried if column == ACCEL else [""] * len(carried))
            for column in result.columns
        ]
        return rows, [study.figure_row(result, figure) for figure in self.judged]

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
            self.carried_note,
        ]
        own = [f"{result.scenario.name}: {'; '.join(remarks)}."] if remarks else []
        return own, [result.scenario.testbed.legend], method, self.workload.caveat.splitlines()

    def json_fields(self, result: Result) -> dict[str, object]:
        columns = {column.key: report.column_fields(result, column) for column in result.columns}
        fields: dict[str, object] = {"ratio": spread(result.ratios((ACCEL, LINUX))), **columns}
        if self.judged:
            fields["figures"] = {f.key: study.figure_fields(result, f) for f in self.judged}
            if all(figure.key != THROUGHPUT for figure in self.judged):
                del fields["ratio"]  # at a fixed rate it is always 1, and a chart should omit it
        return fields


def _row(result: Result, column: Column) -> list[str]:
    medians = result.medians(column)
    if fractions_of_link := result.values(column, "share"):
        verdict = f"share {range_text(fractions_of_link, '.0%', unit='')}"
    else:
        verdict = "" if column == LINUX else range_text(result.ratios((column, LINUX)))
    return [LABELS[column], *report.speed_cells(medians), f"{medians[CPU]:,.1f}", verdict]
