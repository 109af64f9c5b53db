"""Ratios of paired measurements, and their medians, ranges and confidence intervals."""

import itertools
import math
import statistics
from collections.abc import Sequence

CONFIDENCE = 0.95
FEWEST_FOR_INTERVAL = 6  # with fewer values, even the whole range has less than CONFIDENCE


def paired(ours: Sequence[float], base: Sequence[float], group: int = 1) -> list[float]:
    """Divides each of `ours` by the value of `base` that was measured next to it in time.

    Slow drift of the machine then cancels. With a `group` of 2, each ratio covers one A B B A,
    in which the advantage of going first cancels too. A base of zero gives no ratio.
    """
    starts = range(0, min(len(ours), len(base)), group)
    sums = ((sum(ours[i:i + group]), sum(base[i:i + group])) for i in starts)
    return [dividend / divisor for dividend, divisor in sums if divisor > 0]


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The confidence interval of the median, from the sign test. It assumes no distribution.

    Each value lies below the true median with probability 1/2, so the ranks are binomial.
    """
    count, ranked = len(values), sorted(values)
    tails = itertools.accumulate(math.comb(count, heads) / 2**count for heads in range(count))
    dropped = max(sum(2 * tail <= 1 - CONFIDENCE for tail in tails) - 1, 0)
    return ranked[dropped], ranked[-1 - dropped]


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def spread_with_interval(values: Sequence[float]) -> dict[str, float]:
    return spread(values) | dict(zip(("low", "high"), interval(values)))


def _text(values: Sequence[float], ends: tuple[float, float], layout: str, unit: str) -> str:
    return f"{statistics.median(values):{layout}}{unit} ({ends[0]:{layout}} to {ends[1]:{layout}})"


def range_text(values: Sequence[float], layout: str = ".2f", unit: str = "x") -> str:
    """The median, with the lowest and the highest value."""
    return _text(values, (min(values), max(values)), layout, unit) if values else ""


def interval_text(values: Sequence[float], layout: str = ".3f", unit: str = "x") -> str:
    """The median, with its confidence interval if there is more than one value."""
    if len(values) < 2:
        return f"{values[0]:{layout}}{unit}" if values else ""
    return _text(values, interval(values), layout, unit)
