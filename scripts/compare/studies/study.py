"""A study is an experiment that names its own figures. Each figure is a row of its table."""

from collections.abc import Iterable, Iterator, Sequence

from ..columns import ACCEL, LINUX, Column
from ..measure import THROUGHPUT, Round, Sample, Settings
from ..ratios import CONFIDENCE, interval_text, spread_with_interval
from ..scenario import Experiment, Figure, Result, Rows

HEADINGS = "scenario|figure|>Linux|>accel|>accel over Linux|aim"
METHOD = (
    "Medians of as many samples as follow the name. In brackets: the lowest and highest, "
    f"or from nine samples on the median's {CONFIDENCE:.0%} confidence interval."
)


def _series(result: Result, figure: Figure) -> dict[str, list[float]]:
    values = {column.key: result.values(column, figure.key) for column in (LINUX, ACCEL)}
    return values | {"ratio": result.ratios((ACCEL, LINUX), figure.key) if figure.compared else []}


def figure_row(result: Result, figure: Figure) -> list[str]:
    """The cells under HEADINGS."""
    *stacks, ratios = _series(result, figure).values()
    cells = [interval_text(values, figure.layout, unit="") for values in stacks]
    return [figure.label, *cells, interval_text(ratios), figure.aim]


def figure_fields(result: Result, figure: Figure) -> dict[str, object]:
    """The same, for JSON."""
    series = _series(result, figure).items()
    spreads = {name: spread_with_interval(values) for name, values in series if values}
    return {"label": figure.label, "aim": figure.aim, **spreads}


class Study(Experiment):
    """A subclass defines `sample` if each column runs alone, and otherwise `samples`."""

    tables = (HEADINGS,)
    caveat = ""  # what a reader of the figures must know

    def sample(self, this: Round, column: Column) -> Sample:
        raise NotImplementedError

    def samples(self, this: Round) -> Iterator[Sample]:
        return (self.sample(this, column) for column in this.columns)

    def title(self, result: Result) -> str:
        return f"{result.scenario.name} ({len(result.samples_of(result.columns[0]))})"

    def rows(self, result: Result) -> Sequence[Rows]:
        return [[figure_row(result, figure) for figure in self.figures]]

    def notes(self, result: Result, settings: Settings) -> Sequence[Iterable[str]]:
        return [result.scenario.testbed.legend], [METHOD], self.caveat.splitlines()

    def json_fields(self, result: Result) -> dict[str, object]:
        figures = {figure.key: figure_fields(result, figure) for figure in self.figures}
        samples = [
            {"stack": column.key, "values": sample.values, "counters": sample.counters}
            for column in result.columns
            for sample in result.samples_of(column)
        ]
        ratio = figures.get(THROUGHPUT, {}).get("ratio")
        return {**({"ratio": ratio} if ratio else {}), "figures": figures, "samples": samples}
