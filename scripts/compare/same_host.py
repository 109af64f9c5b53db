"""One workload inside one host, on direct connections and on Linux's loopback.

It adds to the usual table who carried the bytes, and a second table of the figures that matter for
each scenario, beside their aims.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lab import Stats

from . import direct
from .columns import ACCEL, TAKEOVER, Column, takeover
from .measure import CPU, THROUGHPUT, Sample, Settings
from .scenario import Figure, Result, Rows
from .studies import study
from .throughput import HEADINGS, Throughput
from .workload import Load

NOTE = (
    "Takeovers: those during the timed run. Direct: the share of all bytes that direct connections "
    "carried, by either path. In rings: the share of all bytes that were read from rings."
)


def throughput(aim: float | None = None) -> Sequence[Figure]:
    return (Figure(THROUGHPUT, "requests/s", aim=f"{aim:g}x or more" if aim else ""),)


BESIDE_BUSY = (
    *throughput(0.95),
    Figure("p99_us", "p99 us", aim="1.5x or less"),
    Figure("busy_requests_per_second", "requests/s of the busy connections"),
)
FIXED_RATE = (
    Figure(CPU, "CPU us/request", ",.1f"),
    Figure("p50_us", "p50 us", ",.1f"),
    Figure("p99_us", "p99 us", ",.1f"),
)
CROWD = (
    Figure(CPU, "CPU us/request", ",.1f", "1.1x or less"),
    Figure("memory_mib", "MiB in all", ",.1f", "1.1x or less"),
    Figure("programs_mib", "MiB: both programs", ",.1f", compared=False),
    Figure("daemons_mib", "MiB: the daemons, and shared memory", ",.1f", compared=False),
    Figure("kernel_mib", "MiB: the kernel", ",.1f", compared=False),
)


@dataclass(frozen=True)
class SameHost(Throughput):
    judged: Sequence[Figure] = throughput()

    tables = (f"{HEADINGS}|>takeovers|>direct|>in rings", study.HEADINGS)

    @property
    def figures(self) -> Sequence[Figure]:
        return list({figure.key: figure for figure in (*super().figures, *self.judged)}.values())

    def sample_of(self, column: Column, load: Load, busy: float, grown: dict[str, Stats]) -> Sample:
        sample = super().sample_of(column, load, busy, grown)
        if column.on_accel:
            sample.values.update(direct.figures(load.parts, grown["host"]))
        return sample

    def rows(self, result: Result) -> Sequence[Rows]:
        (usual,), ours = super().rows(result), result.medians(ACCEL)
        carried = [f"{ours['takeovers']:,.0f}"]
        carried += [f"{ours[key]:.1%}" for key in ("direct_share", "ring_share")]
        rows = [
            row + (carried if column == ACCEL else [""] * len(carried))
            for column, row in zip(result.columns, usual)
        ]
        return rows, [study.figure_row(result, figure) for figure in self.judged]

    def notes(self, result: Result, settings: Settings) -> Sequence[Iterable[str]]:
        unusual = [f"Not the default: {TAKEOVER}={takeover()}."] if takeover() else []
        return *super().notes(result, settings), [NOTE, *unusual]

    def json_fields(self, result: Result) -> dict[str, object]:
        fields = super().json_fields(result)
        figures = {figure.key: study.figure_fields(result, figure) for figure in self.judged}
        if THROUGHPUT not in figures:
            del fields["ratio"]  # at a fixed rate it is always 1, and a chart should not draw it
        return fields | {"figures": figures, "takeover": takeover()}
