"""A server with and without copy elision, on kernel sockets and on the wire."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .. import report
from ..columns import ACCEL, ACCEL_ELIDE, ELISION_COLUMNS, LINUX, LINUX_ELIDE, NO_PURGE
from ..columns import Column, Comparison, legend, tuning, tuning_notes
from ..load_client import Sending
from ..measure import SERVER_CPU, Round, Sample, Settings, require_shim_worked
from ..ratios import CONFIDENCE, interval, interval_text, paired, range_text, spread
from ..scenario import Experiment, Result, Rows
from .measure import CLIENT_CPU, TURN_SECONDS, run_in_turns
from .servers import Server

ON_KERNEL: Comparison = (LINUX_ELIDE, LINUX)
ON_WIRE: Comparison = (ACCEL_ELIDE, ACCEL)
COMPARISONS = (
    (NO_PURGE, LINUX),
    ON_KERNEL,
    (LINUX_ELIDE, NO_PURGE),
    (ACCEL, LINUX),
    ON_WIRE,
    (ACCEL_ELIDE, LINUX),
)
# A run that aims at WIDE_GAIN or more fails unless it elides over LEAST_ELIDED of the payload.
WIDE_GAIN = 1.5
LEAST_ELIDED = 0.25
# The table says that elision loses if the whole confidence interval is below this ratio.
LEAST_RATIO = 0.97


@dataclass(frozen=True)
class Aim:
    """What elision should do in one comparison. It is printed, and never enforced."""

    comparison: Comparison
    least_throughput: float | None = None
    most_cpu: float | None = None


@dataclass(frozen=True)
class Elision(Experiment):
    server: Server
    aims: tuple[Aim, ...] = ()
    sending: Sending = Sending.RECYCLE  # the same in all columns

    tables = (
        "scenario|client|column|>requests/s|>p50 us|>p99 us|>server CPU us|>client CPU us"
        "|>copies elided|>made later",
        "scenario|column|over|throughput|in A B B A samples|server CPU|aim",
    )
    progress = (ON_KERNEL, ON_WIRE)
    progress_heading = "elide-*, grid-*: throughput with elision over without, on Linux/on accel:"

    @property
    def description(self) -> str:
        return self.server.description

    @property
    def columns(self) -> Sequence[Column]:
        return [c for c in ELISION_COLUMNS if self.server.uses_jemalloc or not c.malloc_options]

    def samples(self, this: Round) -> Iterator[Sample]:
        for _, same_hosts in itertools.groupby(this.columns, lambda c: (c.on_accel, c.build)):
            for sample in run_in_turns(this, list(same_hosts), self.server, self.sending):
                self._require_elision(sample)
                yield sample

    def _require_elision(self, sample: Sample) -> None:
        """A column that aims at a gain must have elided, unless the user has tuned the shim.

        For a narrow gain any elision will do: the shim may rightly end its trial of elision.
        """
        column, elided = sample.column, sample.values["copies_elided"]
        aims = [aim for aim in self.aims if aim.comparison[0].name == column.name]
        gain = max((aim.least_throughput or 0 for aim in aims), default=0)
        too_few = gain > 0 and elided <= (LEAST_ELIDED if gain >= WIDE_GAIN else 0) and not tuning()
        faults = {f"did not elide the copies, only {elided:.2f} of each message": too_few}
        require_shim_worked(column, sample.details["shim_counters"], faults)

    def _aims(self, result: Result) -> list[Aim]:
        """One for each comparison whose columns both ran. Most are empty."""
        aims = {aim.comparison: aim for aim in self.aims}
        return [aims.get(pair, Aim(pair)) for pair in COMPARISONS if result.ratios(pair)]

    def _fraction_elided(self, result: Result, column: Column) -> float | None:
        avoidable = self.server.avoidable_copies(column)
        return result.medians(column)["copies_elided"] / avoidable if avoidable else None

    def _column_row(self, result: Result, column: Column) -> list[str]:
        medians = result.medians(column)
        client = self.sending.name.lower() if column == result.columns[0] else ""
        cells = [client, column.name, *report.speed_cells(medians)]
        cells += [report.cpu_cell(medians, key) for key in (SERVER_CPU, CLIENT_CPU)]
        if not column.elides:
            return [*cells, "", ""]
        elided = f"{medians['copies_elided']:.2f}"
        if (fraction := self._fraction_elided(result, column)) is not None:
            elided += f" ({fraction:4.0%})"
        return [*cells, elided, f"{medians['copies_materialized']:.2f}"]

    def rows(self, result: Result) -> Sequence[Rows]:
        return (
            [self._column_row(result, column) for column in result.columns],
            [_comparison_row(result, aim) for aim in self._aims(result)],
        )

    def notes(self, result: Result, settings: Settings) -> Sequence[Iterable[str]]:
        client = f"{self.sending.name.lower()}: the client {self.sending.value}."
        method = [
            f"Medians of {settings.rounds} runs of about {settings.seconds:g} s (lowest to highest "
            f"round). The columns of one stack take turns of {1000 * TURN_SECONDS:g} ms.",
            f"Samples: one for each A B B A of turns. Their median has its {CONFIDENCE:.0%} "
            f"confidence interval, from six samples on. LOSES: all of it is below {LEAST_RATIO:g}.",
            "The hosts have net.ipv4.tcp_slow_start_after_idle=0, since each column waits for "
            "others.",
            "CPU: a side's program and daemons, for each request (and as a share of its one CPU).",
            "On accel it includes polling, so a side that only waits can show 100% too.",
            "Copies elided: of each payload (and as a share of all that the server and shim make).",
            "Made later: copies that were materialised after all.",
        ]
        return legend(result.columns), tuning_notes(), [client], method

    def json_fields(self, result: Result) -> dict[str, object]:
        """With the columns linux and accel, these include all the fields of Throughput's entry."""
        fields: dict[str, object] = {
            "testbed": " ".join(legend(result.columns)),
            "client": self.sending.value,
            "tuning": tuning(),
            "comparisons": [_comparison_fields(result, aim) for aim in self._aims(result)],
        }
        if ratios := result.ratios((ACCEL, LINUX)):
            fields["ratio"] = spread(ratios)
        for column in result.columns:
            fraction = self._fraction_elided(result, column)
            fields[column.key] = report.column_fields(result, column) | {"share_elided": fraction}
        return fields


def _turn_ratios(result: Result, comparison: Comparison) -> list[float]:
    """The throughput ratio of each A B B A. Only the columns of one stack take turns."""
    if comparison[0].on_accel != comparison[1].on_accel:
        return []
    ours, base = (
        [rate for sample in result.samples_of(column) for rate in sample.details["turn_rates"]]
        for column in comparison
    )
    return paired(ours, base, group=2)


def _comparison_row(result: Result, aim: Aim) -> list[str]:
    pair, turns = aim.comparison, _turn_ratios(result, aim.comparison)
    loses = pair in (ON_KERNEL, ON_WIRE) and interval(turns)[1] < LEAST_RATIO
    return [
        *(column.name for column in pair),
        range_text(result.ratios(pair)),
        interval_text(turns, ".2f") + (" LOSES" if loses else ""),
        range_text(result.ratios(pair, SERVER_CPU)),
        (f"throughput {aim.least_throughput:g}x or more" if aim.least_throughput else "")
        + (f"CPU {aim.most_cpu:g}x or less" if aim.most_cpu else ""),
    ]


def _comparison_fields(result: Result, aim: Aim) -> dict[str, object]:
    pair, samples = aim.comparison, None
    if turns := _turn_ratios(result, pair):
        low, high = interval(turns)
        median = statistics.median(turns)
        samples = {"count": len(turns), "median": median, "low": low, "high": high}
    return {
        "column": pair[0].key,
        "over": pair[1].key,
        "throughput": spread(result.ratios(pair)),
        "throughput_samples": samples,
        "server_cpu": spread(result.ratios(pair, SERVER_CPU)),
        "aim": {"least_throughput": aim.least_throughput, "most_cpu": aim.most_cpu},
    }
