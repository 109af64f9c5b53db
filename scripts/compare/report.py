"""Results as a table for people, and as JSON."""

import json
import os
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from . import cpu
from .catalogue import DEFAULT_GROUP, GROUPS, AnyScenario, named
from .elision.scenarios import ElisionScenario
from .measure import Result, Run, Settings, medians
from .scenarios import Testbed
from .workload import plural

HEADINGS = ["scenario", "stack", "requests/s", "p50 us", "p99 us", "CPU us/request", "ratio"]
VIRTUAL_WIRE = (
    "The wire is virtual (shared memory or veth): these figures compare software, "
    "with no NIC involved."
)


def aligned(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    layout = "  ".join(f"{{:{align}{width}}}" for align, width in zip(alignments, widths))
    return [layout.format(*row).rstrip() for row in rows]


def headed(head: list[str], rows: Iterable[list[str]]) -> list[list[str]]:
    return [([""] * len(head) if index else head) + row for index, row in enumerate(rows)]


def testbed_legend(testbeds: Iterable[Testbed]) -> list[str]:
    return [f"{testbed.name}: {testbed.description}." for testbed in dict.fromkeys(testbeds)]


def listing(scenarios: Sequence[AnyScenario]) -> str:
    usual = named(DEFAULT_GROUP)
    rows = [
        [s.name, s.workload.description + ("" if s in usual else " (only when named)")]
        for s in scenarios
    ]
    legend = testbed_legend(s.testbed for s in scenarios if not isinstance(s, ElisionScenario))
    groups = [f"The group {name}: {group.description}." for name, group in GROUPS.items()]
    return "\n".join([*aligned(rows, "<<"), "", *legend, *groups])


def machine() -> str:
    return f"{cpu.model()}, Linux {os.uname().release}."


def speed_cells(runs: Sequence[Run]) -> list[str]:
    figures = medians(runs)
    return [
        f"{figures.requests_per_second:,.0f}",
        *("-" if us is None else f"{us:,.0f}" for us in (figures.p50_us, figures.p99_us)),
    ]


def _cells(runs: list[Run]) -> list[str]:
    return [*speed_cells(runs), f"{medians(runs).cpu_us_per_request:,.1f}"]


def ratio_cell(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def _share_cell(runs: list[Run]) -> str:
    shares = [run.load.share for run in runs if run.load.share is not None]
    if not shares:
        return ""
    return f"share {statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"


def _remarks(result: Result, settings: Settings) -> list[str]:
    rounds = len(result.linux)
    remarks = [f"only {plural(rounds, 'round')}"] if rounds < settings.rounds else []
    for stack, runs in (("Linux", result.linux), ("accel", result.accel)):
        if shares := [run.load.neighbour_share for run in runs if run.load.neighbour_share]:
            share = statistics.median(shares)
            remarks.append(f"on {stack} a neighbour had {share:.0%} of its CPU")
    return [f"{result.scenario.name}: {'; '.join(remarks)}."] if remarks else []


def table(results: Sequence[Result], settings: Settings) -> str:
    rows = [HEADINGS]
    for result in results:
        name, linux = result.scenario.name, result.linux
        rows.append([name, "Linux", *_cells(linux), _share_cell(linux)])
        for stack, runs in (("accel", result.accel), ("Unix socket", result.unix_socket)):
            if runs:
                verdict = _share_cell(runs) or ratio_cell(result.ratios(runs))
                rows.append(["", stack, *_cells(runs), verdict])
    scenarios = [result.scenario for result in results]
    notes = [
        *(remark for result in results for remark in _remarks(result, settings)),
        *testbed_legend(scenario.testbed for scenario in scenarios),
        VIRTUAL_WIRE,
        f"Medians of {settings.rounds} interleaved runs of about {settings.seconds:g} s. "
        "Ratio: throughput over Linux's (lowest to highest round).",
        f"Each of two hosts has one CPU, for its daemons too: server {settings.cpus[0]}, client "
        f"{settings.cpus[1]}. One host alone has all. CPU per request is their busy time.",
        *dict.fromkeys(scenario.workload.caveat for scenario in scenarios),
        machine(),
    ]
    return "\n".join([*aligned(rows, "<<>>>><"), "", *notes])


def side(runs: Sequence[Run]) -> dict[str, object]:
    return {**asdict(medians(runs)), "runs": [asdict(run) for run in runs]}


def spread(ratios: list[float]) -> dict[str, float]:
    return {"median": statistics.median(ratios), "min": min(ratios), "max": max(ratios)}


def entry(result: Result) -> dict[str, object]:
    return {
        "name": result.scenario.name,
        "workload": result.scenario.workload.description,
        "testbed": result.scenario.testbed.description,
        "ratio": spread(result.ratios(result.accel)),
        "linux": side(result.linux),
        "accel": side(result.accel),
        **({"unix_socket": side(result.unix_socket)} if result.unix_socket else {}),
    }


def as_json(entries: Sequence[dict[str, object]], settings: Settings) -> str:
    document = {
        "machine": {"cpu": cpu.model(), "kernel": os.uname().release},
        "note": VIRTUAL_WIRE,
        "settings": asdict(settings),
        "scenarios": entries,
    }
    return json.dumps(document, indent=2) + "\n"
