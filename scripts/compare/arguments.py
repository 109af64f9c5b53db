"""The command line."""

import argparse
import os
from pathlib import Path

from .catalogue import DEFAULT_GROUP, EVERY_SCENARIO, GROUPS, AnyScenario, named
from .elision.columns import COLUMNS, TUNABLES, Column
from .scenarios import Scenario
from .studies.profile import profile_of

COLUMN_NAMES = [column.name for column in COLUMNS]
PROFILED = "wire-redis-get-50"


def _scenarios(pattern: str) -> list[AnyScenario]:
    if not (matches := named(pattern)):
        raise argparse.ArgumentTypeError(f"none is named '{pattern}'; --list shows them")
    return matches


def _columns(text: str) -> list[Column]:
    names = text.split(",")
    for name in names:
        if name not in COLUMN_NAMES:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(COLUMN_NAMES)}")
    return [column for column in COLUMNS if column.name in names]


def _rounds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0.1 <= float(text) <= 600:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0.1 to 600")
    return float(text)


def _cpus(text: str) -> tuple[int, ...]:
    allowed = os.sched_getaffinity(0)
    cpus = tuple(int(word) if word.isdecimal() else -1 for word in text.split(","))
    if len(cpus) != 2 or cpus[0] == cpus[1] or not allowed.issuperset(cpus):
        raise argparse.ArgumentTypeError(f"needs two different CPUs out of {sorted(allowed)}")
    return cpus


def _usual(arguments: argparse.Namespace) -> list[AnyScenario]:
    if arguments.stored:
        return []
    if arguments.profile:
        return named(PROFILED)
    return EVERY_SCENARIO if arguments.list else named(DEFAULT_GROUP)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare.sh",
        description="Installs missing packages, builds accel, and compares it with Linux "
        "on test hosts in network namespaces. Uses sudo when not run as root. "
        "The default run takes about four minutes.",
        epilog="With ACCEL_BUILD=DIRECTORY, the programs there are measured and nothing is built. "
        f"{' and '.join(TUNABLES)} reach the servers of the columns that elide.",
    )
    add = parser.add_argument
    add(
        "scenarios",
        nargs="*",
        type=_scenarios,
        metavar="SCENARIO",
        help="a name from --list, a pattern such as 'wire-*', or one of the groups "
        f"{', '.join(GROUPS)} (default: {DEFAULT_GROUP})",
    )
    add("--list", action="store_true", help="show the scenarios and stop")
    add("--json", type=Path, metavar="FILE", help="also save the figures of every run")
    add("--svg", type=Path, metavar="FILE", help="also draw the ratios as a chart")
    add(
        "--from",
        dest="stored",
        type=Path,
        metavar="FILE",
        help="with --svg: measure nothing, and draw what --json saved, or the scenarios named",
    )
    add(
        "--profile",
        action="store_true",
        help=f"show where a request's time goes, with perf (default scenario: {PROFILED})",
    )
    add(
        "--rounds",
        type=_rounds,
        default=6,
        metavar="N",
        help="runs a side; with an even number each goes first as often (default: %(default)s)",
    )
    add(
        "--seconds",
        type=_seconds,
        default=0.7,
        metavar="S",
        help="length of one run (default: %(default)g)",
    )
    add(
        "--cpus",
        type=_cpus,
        default=",".join(str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:2]),
        metavar="SERVER,CLIENT",
        help="the CPU of each host (default: %(default)s)",
    )
    add(
        "--columns",
        type=_columns,
        default=COLUMNS,
        metavar="NAME,...",
        help=f"for the elide-* and grid-* scenarios, only these of {', '.join(COLUMN_NAMES)}. "
        "The scenarios of many connections and of idleness can do without linux or accel",
    )
    arguments = parser.parse_intermixed_args()
    if arguments.stored and (not arguments.svg or arguments.json or arguments.profile):
        parser.error("--from needs --svg, and goes with neither --json nor --profile")
    if arguments.svg and arguments.profile:
        parser.error("a profile has no ratio for --svg to draw")
    chosen = [scenario for matches in arguments.scenarios for scenario in matches]
    arguments.scenarios = list(dict.fromkeys(chosen or _usual(arguments)))
    if arguments.profile:
        if others := [s.name for s in arguments.scenarios if not isinstance(s, Scenario)]:
            parser.error(f"--profile needs a scenario with one load on each stack, not {others[0]}")
        arguments.scenarios = [profile_of(scenario) for scenario in arguments.scenarios]
    return arguments
