"""Writes results as tables for people, and as JSON. Each scenario's experiment feeds both."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from . import cpu, scheduling
from .columns import Column, takeover, takeover_notes
from .measure import THROUGHPUT, Settings
from .scenario import Result

LATENCIES = ("p50_us", "p99_us")
VIRTUAL_WIRE = (
    "The wire is virtual (shared memory or veth): these figures compare software, "
    "with no NIC involved."
)


def aligned(rows: Sequence[Sequence[str]], alignments: Sequence[str]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    layout = "  ".join(f"{{:{align}{width}}}" for align, width in zip(alignments, widths))
    return [layout.format(*row).rstrip() for row in rows]


def _section(tables: Sequence[str], results: Sequence[Result], settings: Settings) -> Iterator[str]:
    """The lines of those tables that have rows, and then the notes."""
    for number, table in enumerate(tables):
        rows = [
            ["" if index else result.scenario.experiment.title(result), *row]
            for result in results
            for index, row in enumerate(result.scenario.experiment.rows(result)[number])
        ]
        if rows:
            headings = table.split("|")
            alignments = [">" if heading.startswith(">") else "<" for heading in headings]
            yield from aligned([[heading.lstrip(">") for heading in headings], *rows], alignments)
            yield ""
    groups = zip(*(result.scenario.experiment.notes(result, settings) for result in results))
    yield from dict.fromkeys(line for group in groups for line in itertools.chain(*group))
    yield ""


def as_text(results: Sequence[Result], settings: Settings) -> str:
    sections: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        sections.setdefault(result.scenario.experiment.tables, []).append(result)
    lines = [line for tables, some in sections.items() for line in _section(tables, some, settings)]
    groups = scheduling.APART if settings.separate_scheduler_groups else scheduling.TOGETHER
    machine = f"{cpu.model()}, Linux {os.uname().release}."
    return "\n".join([*lines, *takeover_notes(), VIRTUAL_WIRE, machine, groups])


def as_json(results: Sequence[Result], settings: Settings) -> str:
    entries = [
        {
            "name": result.scenario.name,
            "workload": result.scenario.experiment.description,
            "testbed": result.scenario.testbed.description,
        }
        | result.scenario.experiment.json_fields(result)
        for result in results
    ]
    document = {
        "machine": {"cpu": cpu.model(), "kernel": os.uname().release},
        "note": VIRTUAL_WIRE,
        "settings": asdict(settings) | {"takeover": takeover()},
        "scenarios": entries,
    }
    return json.dumps(document, indent=2) + "\n"


def speed_cells(medians: dict[str, float]) -> list[str]:
    """The cells under requests/s, p50 and p99."""
    return [f"{medians[key]:,.0f}" if key in medians else "-" for key in (THROUGHPUT, *LATENCIES)]


def cpu_cell(medians: dict[str, float], key: str) -> str:
    """Microseconds of CPU time for each request, and what fraction of one CPU that makes."""
    return f"{medians[key]:,.1f} ({medians[key] * medians[THROUGHPUT] / 1e6:4.0%})"


def column_fields(result: Result, column: Column) -> dict[str, object]:
    """For JSON: the medians and the runs of a column whose samples are loads."""
    runs = [sample.details | {"counters": sample.counters} for sample in result.samples_of(column)]
    return {**dict.fromkeys(LATENCIES), **result.medians(column), "runs": runs}
