"""The write log's results as a table for people, and as JSON."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple

from .. import report
from ..elision.columns import tuning
from ..elision.report import legend
from ..elision.servers import KIB, MIB
from ..measure import Settings, medians
from . import disk
from .columns import BY_REFERENCE, Column
from .measure import Costs, PersistenceResult, PersistenceRun, warm_up_seconds
from .scenarios import ELISION_THRESHOLD

HEADINGS = ["scenario", "column", "requests/s", "p50 us", "p99 us", "MB/s", "over linux"]
HEADINGS += ["server CPU us", "all CPU us", "copies elided"]
LOG_HEADINGS = ["scenario", "column", "by reference", "log waits", "turnovers", "catch-up ms"]
EMULATED = (
    "The log is in emulated persistent memory (tmpfs with PMEM_IS_PMEM_FORCE=1): it flushes "
    "caches and fences as on the real thing, at the speed of DRAM, and would not outlast the power."
)
WAYS = {"buffered": "through the page cache", "direct": "with O_DIRECT"}


def _costs(runs: Sequence[PersistenceRun]) -> Costs:
    return Costs(*(statistics.median(row) for row in zip(*(astuple(run.costs) for run in runs))))


def _cells(result: PersistenceResult, column: Column) -> list[str]:
    runs, ratios = result.runs[column], result.ratios(column)
    costs, figures = _costs(runs), medians(runs)
    server_us = costs.server_cpu_us_per_request
    return [
        column.name,
        *report.speed_cells(runs),
        f"{costs.megabytes_per_second:,.0f}",
        report.ratio_cell(ratios) if ratios else "",
        f"{server_us:,.1f} ({server_us * figures.requests_per_second / 1e6:4.0%})",
        f"{figures.cpu_us_per_request:,.1f}",
        f"{costs.copies_elided:.2f}" if column.elides else "",
    ]


def _log_cells(result: PersistenceResult, column: Column) -> list[str]:
    costs = _costs(result.runs[column])
    return [
        column.name,
        f"{costs.share_referenced:.0%}",
        f"{costs.log_waits:,.0f}",
        f"{costs.log_turnovers:,.1f}",
        f"{1000 * costs.catch_up_seconds:,.0f}",
    ]


def _remarks(result: PersistenceResult) -> Iterator[str]:
    scenario, sets = result.scenario, result.scenario.workload
    yield f"{scenario.name}: {sets.description}. The client {sets.sending.value}."
    ceilings = (
        f"{statistics.median(rates):,.0f} MB/s ({min(rates):,.0f} to {max(rates):,.0f}) {WAYS[way]}"
        for way, rates in result.ceilings.items()
    )
    yield f"  The disk's ceiling: {', '.join(ceilings)}."
    if not sets.elidable and not tuning():
        yield (
            f"  The values are below elision's threshold of {ELISION_THRESHOLD // KIB} KiB, so "
            "neither elision nor references are expected to apply, or to gain."
        )
    for column, runs in result.runs.items():
        if (least := min(run.costs.seconds for run in runs)) < 0.9 * scenario.seconds:
            yield f"  {column.name} ran for as little as {least:.1f} s, to bound its file."


def table(results: Sequence[PersistenceResult], settings: Settings) -> str:
    rows, log_rows = [HEADINGS], [LOG_HEADINGS]
    for result in results:
        head = [result.scenario.name]
        rows += report.headed(head, (_cells(result, column) for column in result.runs))
        log_rows += report.headed(head, (_log_cells(result, c) for c in result.runs if c.logs))
    lines, log_notes = [*report.aligned(rows, "<<>>>><>>>"), ""], []
    scenario = results[0].scenario  # the options are the same for all
    if len(log_rows) > 1:
        lines += [*report.aligned(log_rows, "<<>>>>"), ""]
        log_notes = [
            EMULATED,
            f"Turnovers: how many times the log's {scenario.log_mib} MiB went through it on the "
            "clock. Log waits: writes that a full log held up, with those of the warm-up.",
            "Catch-up: from the last reply until the digest had synced all. It is on the clock.",
        ]
    lines += [
        *(remark for result in results for remark in _remarks(result)),
        *legend(results[0].runs),
        *(f"Not the default, so elision was not required: {n}={v}." for n, v in tuning().items()),
        report.VIRTUAL_WIRE,
        *log_notes,
        f"Medians of {settings.rounds} interleaved runs of about {scenario.seconds:g} s, each "
        f"after {warm_up_seconds(scenario):.2g} s of warm-up (lowest to highest round).",
        "The clock starts and stops with every acknowledged byte synced in the file. "
        "AOF rewrites are off.",
        f"The disk: {scenario.disk} ({disk.file_system(scenario.disk)}). Its ceiling: appends of "
        f"{disk.BLOCK // MIB} MiB, each with fdatasync, in every round.",
        "Server CPU: Redis, the digest and the daemons, for each request (and as a share of their "
        "one CPU). On accel it includes polling.",
        "All CPU: the busy time of both hosts' CPUs, with the kernel's threads and interrupts.",
        report.machine(),
    ]
    return "\n".join(lines)


def entry(result: PersistenceResult) -> dict[str, object]:
    """Its `ratio` is that of the whole: log-reference over linux."""
    scenario = result.scenario
    fields: dict[str, object] = {
        "name": scenario.name,
        "workload": scenario.workload.description,
        "testbed": " ".join(legend(result.runs)),
        "note": EMULATED,
        "client": scenario.workload.sending.value,
        "tuning": tuning(),
        "seconds": scenario.seconds,
        "connections": scenario.workload.connections,
        "keys": scenario.workload.keys,
        "log_bytes": scenario.log_mib * MIB,
        "disk": {
            "directory": str(scenario.disk),
            "file_system": disk.file_system(scenario.disk),
            "megabytes_per_second": {way: report.spread(r) for way, r in result.ceilings.items()},
        },
    }
    if whole := result.ratios(BY_REFERENCE):
        fields["ratio"] = report.spread(whole)
    for column, runs in result.runs.items():
        ratio = {"ratio": report.spread(ratios)} if (ratios := result.ratios(column)) else {}
        fields[column.key] = asdict(_costs(runs)) | ratio | report.side(runs)
    return fields
