"""Elision's results as tables for people, and as JSON."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple

from .. import report
from ..measure import Settings, medians
from ..studies.report import CONFIDENCE, interval
from .columns import ACCEL, COLUMNS, LINUX, ON_KERNEL, ON_WIRE, Column, Comparison, tuning
from .measure import TURN_SECONDS, Costs, ElisionResult, ElisionRun
from .scenarios import Aim

FIGURES = ["scenario", "client", "column", "requests/s", "p50 us", "p99 us"]
FIGURES += ["server CPU us", "client CPU us", "copies elided", "made later"]
RATIOS = ["scenario", "column", "over", "throughput", "in A B B A samples", "server CPU", "aim"]
# Elision loses where the whole interval is below this.
LEAST_RATIO = 0.97


def _costs(runs: Sequence[ElisionRun]) -> Costs:
    rows = zip(*(astuple(run.costs) for run in runs))
    return Costs(*(statistics.median(row) for row in rows))


def _share_elided(result: ElisionResult, column: Column) -> float | None:
    avoidable = result.scenario.workload.avoidable_copies(column)
    return _costs(result.runs[column]).copies_elided / avoidable if avoidable else None


def _aim(result: ElisionResult, comparison: Comparison) -> Aim:
    aims = (aim for aim in result.scenario.aims if aim.comparison == comparison)
    return next(aims, Aim(comparison))


def _figure_cells(result: ElisionResult, column: Column) -> list[str]:
    runs = result.runs[column]
    costs, rate = _costs(runs), medians(runs).requests_per_second
    sides = (costs.server_cpu_us_per_request, costs.client_cpu_us_per_request)
    cells = [column.name, *report.speed_cells(runs)]
    cells += [f"{us:,.1f} ({us * rate / 1e6:4.0%})" for us in sides]
    if not column.elides:
        return [*cells, "", ""]
    share = _share_elided(result, column)
    elided = f"{costs.copies_elided:.2f}" + ("" if share is None else f" ({share:4.0%})")
    return [*cells, elided, f"{costs.copies_materialized:.2f}"]


def _sampled_cell(result: ElisionResult, comparison: Comparison) -> str:
    ratios = result.sampled_ratios(comparison)
    if not ratios:
        return ""
    low, high = interval(ratios)
    verdict = " LOSES" if high < LEAST_RATIO and comparison in (ON_KERNEL, ON_WIRE) else ""
    return f"{statistics.median(ratios):.2f}x ({low:.2f} to {high:.2f}){verdict}"


def _ratio_cells(result: ElisionResult, comparison: Comparison) -> list[str]:
    aim = _aim(result, comparison)
    return [
        *(column.name for column in comparison),
        report.ratio_cell(result.throughput_ratios(comparison)),
        _sampled_cell(result, comparison),
        report.ratio_cell(result.cpu_ratios(comparison)),
        (f"throughput {aim.least_throughput:g}x or more" if aim.least_throughput else "")
        + (f"CPU {aim.most_cpu:g}x or less" if aim.most_cpu else ""),
    ]


def legend(columns: Iterable[Column]) -> list[str]:
    return [f"{column.name}: {column.description}." for column in columns]


def _client_notes(results: Sequence[ElisionResult]) -> list[str]:
    ways = dict.fromkeys(result.scenario.sending for result in results)
    return [f"{way.name.lower()}: the client {way.value}." for way in ways]


def table(results: Sequence[ElisionResult], settings: Settings) -> str:
    figures, ratios = [FIGURES], [RATIOS]
    for result in results:
        name, client = result.scenario.name, result.scenario.sending.name.lower()
        figures += report.headed([name, client], (_figure_cells(result, c) for c in result.runs))
        ratios += report.headed([name], (_ratio_cells(result, p) for p in result.comparisons()))
    lines = [*report.aligned(figures, "<<<>>>>>>>"), ""]
    if len(ratios) > 1:
        lines += [*report.aligned(ratios, "<<<<<<<"), ""]
    lines += [
        *legend(c for c in COLUMNS if any(c in result.runs for result in results)),
        *(f"Not the default, so elision was not required: {n}={v}." for n, v in tuning().items()),
        *_client_notes(results),
        report.VIRTUAL_WIRE,
        f"Medians of {settings.rounds} runs of about {settings.seconds:g} s (lowest to highest "
        f"round). The columns of one stack take turns of {1000 * TURN_SECONDS:g} ms.",
        f"Samples: one for each A B B A of turns. Their median has its {CONFIDENCE:.0%} confidence "
        f"interval, from six samples on. LOSES: all of it is below {LEAST_RATIO:g}.",
        "The hosts have net.ipv4.tcp_slow_start_after_idle=0, since each column waits for others.",
        "CPU: a side's program and daemons, for each request (and as a share of its one CPU).",
        "On accel it includes polling, so a side that only waits can show 100% too.",
        "Copies elided: of each payload (and as a share of all that the server and shim make).",
        "Made later: copies that were materialised after all.",
        report.machine(),
    ]
    return "\n".join(lines)


def _samples(ratios: list[float]) -> dict[str, float] | None:
    if not ratios:
        return None
    low, high = interval(ratios)
    return {"count": len(ratios), "median": statistics.median(ratios), "low": low, "high": high}


def _comparison(result: ElisionResult, comparison: Comparison) -> dict[str, object]:
    aim = _aim(result, comparison)
    return {
        "column": comparison[0].key,
        "over": comparison[1].key,
        "throughput": report.spread(result.throughput_ratios(comparison)),
        "throughput_samples": _samples(result.sampled_ratios(comparison)),
        "server_cpu": report.spread(result.cpu_ratios(comparison)),
        "aim": {"least_throughput": aim.least_throughput, "most_cpu": aim.most_cpu},
    }


def entry(result: ElisionResult) -> dict[str, object]:
    """With the columns linux and accel, it has all the fields of any other scenario's entry."""
    fields: dict[str, object] = {
        "name": result.scenario.name,
        "workload": result.scenario.workload.description,
        "testbed": " ".join(legend(result.runs)),
        "client": result.scenario.sending.value,
        "tuning": tuning(),
        "comparisons": [_comparison(result, pair) for pair in result.comparisons()],
    }
    if (ACCEL, LINUX) in result.comparisons():
        fields["ratio"] = report.spread(result.throughput_ratios((ACCEL, LINUX)))
    for column, runs in result.runs.items():
        share = {"share_elided": _share_elided(result, column)}
        fields[column.key] = asdict(_costs(runs)) | share | report.side(runs)
    return fields
