"""The command line."""

import argparse
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .catalogue import DEFAULT_GROUP, EVERY_SCENARIO, GROUPS, AnyScenario, named
from .elision import columns as elision
from .persistence import columns as persistence
from .persistence.disk import LARGEST_FILE
from .persistence.scenarios import PersistenceScenario, SyncedSets
from .scenarios import Scenario
from .studies.profile import profile_of

ELISION_COLUMNS = [column.name for column in elision.COLUMNS]
PERSISTENCE_COLUMNS = [column.name for column in persistence.COLUMNS]
COLUMN_NAMES = list(dict.fromkeys(ELISION_COLUMNS + PERSISTENCE_COLUMNS))
SECONDS = 0.5
PROFILED = "wire-redis-get-50"


def _scenarios(pattern: str) -> list[AnyScenario]:
    if not (matches := named(pattern)):
        raise argparse.ArgumentTypeError(f"none is named '{pattern}'; --list shows them")
    return matches


def _columns(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in COLUMN_NAMES:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(COLUMN_NAMES)}")
    return names


def _rounds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _up_to(most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to {most}")
        return int(text)

    return number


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


def _add_persistence_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for the persist-* scenarios").add_argument
    add(
        "--disk",
        type=Path,
        metavar="DIRECTORY",
        help="where the append-only file goes; not on tmpfs. It takes at most "
        f"{LARGEST_FILE >> 30} GiB, or half the free space (default: {PersistenceScenario.disk})",
    )
    add(
        "--connections",
        type=_up_to(1000),
        metavar="N",
        help="Redis syncs once for all that have a request, so fewer mean more syncs "
        f"(default: {SyncedSets.connections})",
    )
    add(
        "--log-size",
        type=_up_to(4096),
        metavar="MIB",
        help=f"the write log's ACCEL_PMEM_SIZE (default: {PersistenceScenario.log_mib})",
    )


def _adjusted(scenario: AnyScenario, arguments: argparse.Namespace) -> AnyScenario:
    if not isinstance(scenario, PersistenceScenario):
        return scenario
    sets = scenario.workload
    return replace(
        scenario,
        workload=replace(sets, connections=arguments.connections or sets.connections),
        disk=(arguments.disk or scenario.disk).absolute(),
        log_mib=arguments.log_size or scenario.log_mib,
        seconds=arguments.seconds or scenario.seconds,
    )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare.sh",
        description="Installs missing packages, builds accel, and compares it with Linux "
        "on test hosts in network namespaces. Uses sudo when not run as root. "
        "The default run takes four minutes on a fast machine, and more on a slow one.",
        epilog="With ACCEL_BUILD=DIRECTORY, the programs there are measured and nothing is built. "
        f"{' and '.join(elision.TUNABLES)} reach the servers of the columns that elide.",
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
        help="runs a side; with an even number each goes first as often. The scenarios of many "
        "connections and of idleness take a third as many (default: %(default)s)",
    )
    add(
        "--seconds",
        type=_seconds,
        metavar="S",
        help=f"length of one run (default: {SECONDS:g}, or {PersistenceScenario.seconds:g} for "
        "persist-*)",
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
        default=COLUMN_NAMES,
        metavar="NAME,...",
        help=f"for the elide-* and grid-* scenarios, only these of {', '.join(ELISION_COLUMNS)}. "
        f"For persist-*, of {', '.join(PERSISTENCE_COLUMNS)}. "
        "The scenarios of many connections and of idleness can do without linux or accel",
    )
    _add_persistence_options(parser)
    arguments = parser.parse_intermixed_args()
    if arguments.stored and (not arguments.svg or arguments.json or arguments.profile):
        parser.error("--from needs --svg, and goes with neither --json nor --profile")
    if arguments.svg and arguments.profile:
        parser.error("a profile has no ratio for --svg to draw")
    chosen = [scenario for matches in arguments.scenarios for scenario in matches]
    chosen = list(dict.fromkeys(chosen or _usual(arguments)))
    if arguments.disk or arguments.connections or arguments.log_size:
        if not any(isinstance(scenario, PersistenceScenario) for scenario in chosen):
            parser.error("--disk, --connections and --log-size are for the persist-* scenarios")
    arguments.scenarios = [_adjusted(scenario, arguments) for scenario in chosen]
    arguments.seconds = arguments.seconds or SECONDS
    if arguments.profile:
        if others := [s.name for s in arguments.scenarios if not isinstance(s, Scenario)]:
            parser.error(f"--profile needs a scenario with one load on each stack, not {others[0]}")
        arguments.scenarios = [profile_of(scenario) for scenario in arguments.scenarios]
    return arguments
