"""--against: the accel side of any experiment, on this build and on another."""

import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from lab import Build

from .columns import Column
from .measure import Round, Sample, Settings
from .ratios import CONFIDENCE, FEWEST_FOR_INTERVAL, interval_text, spread, spread_with_interval
from .scenario import Experiment, Figure, Result, Rows


@dataclass(frozen=True)
class Against(Experiment):
    experiment: Experiment
    other: Build

    tables = (
        f"scenario|figure|>other build|>this build|>samples|this over other ({CONFIDENCE:.0%} "
        "interval)",
    )

    @property
    def description(self) -> str:
        return self.experiment.description

    @property
    def columns(self) -> Sequence[Column]:
        return self.chosen_columns([column.name for column in self.experiment.columns])

    def chosen_columns(self, names: Collection[str]) -> Sequence[Column]:
        """The last chosen column that runs accel: first with the other build, then with this."""
        with_accel = [column for column in self.experiment.chosen_columns(names) if column.shim]
        if not with_accel:
            return ()
        # Both builds meet the same load generators and echo server, so that only accel differs.
        other = replace(self.other, bench_directory=Build.default().bench_directory)
        return (replace(with_accel[-1], build=other), with_accel[-1])

    def require_ready(self) -> None:
        self.experiment.require_ready()

    def samples(self, this: Round) -> Iterator[Sample]:
        return self.experiment.samples(this)

    def _series(self, result: Result) -> Iterator[tuple[Figure, list[list[float]]]]:
        """For each figure that was measured: the other build's values, this one's, the ratios."""
        other, this = result.columns
        for figure in self.experiment.figures:
            values = [result.values(column, figure.key) for column in (other, this)]
            if all(values):
                yield figure, [*values, result.ratios((this, other), figure.key, group=2)]

    def rows(self, result: Result) -> Sequence[Rows]:
        rows = []
        for figure, (*builds, ratios) in self._series(result):
            medians = [f"{statistics.median(values):{figure.layout}}" for values in builds]
            verdict = interval_text(ratios)
            if 0 < len(ratios) < FEWEST_FOR_INTERVAL:
                verdict = f"{statistics.median(ratios):.3f}x (too few samples)"
            rows.append([figure.label, *medians, str(len(ratios)), verdict])
        return [rows]

    def notes(self, result: Result, settings: Settings) -> Sequence[Iterable[str]]:
        method = [
            f"This build: {Build.default().directory}. The other: {self.other.directory}.",
            f"{settings.rounds} rounds, fixed beforehand. A sample is the ratio in one A B B A, "
            f"and the median of {FEWEST_FOR_INTERVAL} or more has a confidence interval.",
        ]
        name = result.columns[0].name
        which = [f"{result.scenario.name}: both builds ran the column {name}."] * (name != "accel")
        return which, method

    def json_fields(self, result: Result) -> dict[str, object]:
        """The entry has no `ratio` of its own, which a chart would draw as a ratio to Linux."""
        figures = {}
        for figure, (other, this, ratios) in self._series(result):
            fields = {"label": figure.label, "other": spread(other), "this": spread(this)}
            if ratios:
                summary = spread_with_interval if len(ratios) >= FEWEST_FOR_INTERVAL else spread
                fields["ratio"] = summary(ratios) | {"count": len(ratios)}
            figures[figure.key] = fields
        samples = [
            {
                "build": "other" if sample.column.build else "this",
                "values": sample.values,
                "counters": sample.counters,
            }
            for sample in result.samples
            if sample.column in result.columns
        ]
        about = {"against": str(self.other.directory), "column": result.columns[0].key}
        return {**about, "figures": figures, "samples": samples}
