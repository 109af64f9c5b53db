"""The studies' results as a table for people, and as JSON."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict

from .. import report
from .study import STACKS, THROUGHPUT, Figure, StudyResult

HEADINGS = ["scenario", "figure", "Linux", "accel", "accel over Linux", "aim"]
CONFIDENCE = 0.95


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Holds the true median with CONFIDENCE, whatever the distribution, from six values on.

    Each value falls below that median as a coin falls heads, so the ranks are binomial.
    """
    count, ranked = len(values), sorted(values)
    tails = itertools.accumulate(math.comb(count, heads) / 2**count for heads in range(count))
    dropped = max(sum(2 * tail <= 1 - CONFIDENCE for tail in tails) - 1, 0)
    return ranked[dropped], ranked[-1 - dropped]


def _cell(values: Sequence[float], layout: str, unit: str = "") -> str:
    if not values:
        return ""
    low, high = interval(values)
    middle = f"{statistics.median(values):{layout}}{unit}"
    return f"{middle} ({low:{layout}} to {high:{layout}})" if len(values) > 1 else middle


def _row(result: StudyResult, figure: Figure) -> list[str]:
    stacks = [_cell(result.values(stack, figure), figure.layout) for stack in STACKS]
    return [figure.label, *stacks, _cell(result.ratios(figure), ".3f", "x"), figure.aim]


def table(results: Sequence[StudyResult]) -> str:
    rows = [HEADINGS]
    for result in results:
        count = len(next(iter(result.samples.values())))
        figures = result.scenario.workload.figures
        head = f"{result.scenario.name} ({count})"
        rows += report.headed([head], (_row(result, figure) for figure in figures))
    notes = [
        *report.testbed_legend(result.scenario.testbed for result in results),
        report.VIRTUAL_WIRE,
        "Medians of as many samples as follow the name. In brackets: the lowest and highest, "
        f"or from nine samples on the median's {CONFIDENCE:.0%} confidence interval.",
        *dict.fromkeys(line for r in results for line in r.scenario.workload.caveat.splitlines()),
        report.machine(),
    ]
    return "\n".join([*report.aligned(rows, "<<>>><"), "", *notes])


def _spread(values: list[float]) -> dict[str, float]:
    return report.spread(values) | dict(zip(("low", "high"), interval(values)))


def _figure(result: StudyResult, figure: Figure) -> dict[str, object]:
    series = {stack: result.values(stack, figure) for stack in STACKS}
    series["ratio"] = result.ratios(figure)
    spreads = {name: _spread(values) for name, values in series.items() if values}
    return {"label": figure.label, "aim": figure.aim, **spreads}


def entry(result: StudyResult) -> dict[str, object]:
    scenario = result.scenario
    figures = {figure.key: _figure(result, figure) for figure in scenario.workload.figures}
    ratio = figures.get(THROUGHPUT, {}).get("ratio")
    return {
        "name": scenario.name,
        "workload": scenario.workload.description,
        "testbed": scenario.testbed.description,
        **({"ratio": ratio} if ratio else {}),
        "figures": figures,
        "samples": [asdict(sample) for samples in result.samples.values() for sample in samples],
    }
