"""The command line."""

import argparse
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lab import Build

from .against import Against
from .catalogue import DEFAULT_GROUP, GROUPS, SCENARIOS, named
from .columns import ELISION_COLUMNS, PERSISTENCE_COLUMNS, TAKEOVER, TUNABLES, UNIX_SOCKET, Column
from .persistence.disk import LARGEST_FILE
from .persistence.experiment import Persistence
from .persistence.measure import SyncedSets
from .scenario import Scenario
from .studies.profile import Profile
from .throughput import Throughput

COLUMNS = (*ELISION_COLUMNS, *PERSISTENCE_COLUMNS, UNIX_SOCKET)
COLUMN_NAMES = list(dict.fromkeys(column.name for column in COLUMNS))
ROUNDS = 6
ROUNDS_AGAINST = 24
SECONDS = 0.5
PROFILED = "wire-redis-get-50"
AGAINST = ("wire-redis-get-50", "wire-echo-50", "unserved-redis", "unserved-mixed")


def _names(columns: tuple[Column, ...]) -> str:
    return ", ".join(column.name for column in columns)


def _build(text: str) -> Build:
    build = Build.in_directory(Path(text))
    if missing := build.missing():
        raise argparse.ArgumentTypeError(f"{missing[0]} does not exist")
    return build


def _scenarios(pattern: str) -> list[Scenario]:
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


def _usual(arguments: argparse.Namespace) -> list[Scenario]:
    if arguments.stored:
        return []
    if arguments.profile:
        return named(PROFILED)
    if arguments.against:
        return [scenario for name in AGAINST for scenario in named(name)]
    return SCENARIOS if arguments.list else named(DEFAULT_GROUP)


def _add_persistence_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for the persist-* scenarios").add_argument
    add(
        "--disk",
        type=Path,
        metavar="DIRECTORY",
        help="where the append-only file goes; not on tmpfs. It takes at most "
        f"{LARGEST_FILE >> 30} GiB, or half the free space (default: {SyncedSets.disk})",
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
        help=f"the write log's ACCEL_PMEM_SIZE (default: {SyncedSets.log_mib})",
    )


def _adjusted(scenario: Scenario, arguments: argparse.Namespace) -> Scenario:
    """Applies the options that change a scenario. Raises ValueError if one cannot apply."""
    name, experiment, slow = scenario.name, scenario.experiment, scenario.slow
    if isinstance(experiment, Persistence):
        sets = experiment.sets
        sets = replace(
            sets,
            connections=arguments.connections or sets.connections,
            disk=(arguments.disk or sets.disk).absolute(),
            log_mib=arguments.log_size or sets.log_mib,
            seconds=arguments.seconds or sets.seconds,
        )
        experiment = Persistence(sets)
    if arguments.profile:
        if not isinstance(experiment, Throughput):
            raise ValueError(f"--profile needs a scenario with one load on each stack, not {name}")
        name, experiment, slow = f"{name}-profile", Profile(experiment), False
    if arguments.against:
        experiment, slow = Against(experiment, arguments.against), False
    return Scenario(name, scenario.testbed, experiment, slow)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare.sh",
        description="Installs missing packages, builds accel, and compares it with Linux "
        "on test hosts in network namespaces. Uses sudo when not run as root. "
        "The default run takes four minutes on a fast machine, and more on a slow one.",
        epilog="With ACCEL_BUILD=DIRECTORY, the programs there are measured and nothing is built. "
        f"{' and '.join(TUNABLES)} reach the servers of the columns that elide, and "
        f"{TAKEOVER} all preloaded programs.",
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
        "--against",
        type=_build,
        metavar="BUILD_DIRECTORY",
        help="compare this build of accel with another, and not with Linux, in the order A B B A "
        f"(default scenarios: {', '.join(AGAINST)})",
    )
    add(
        "--rounds",
        type=_rounds,
        metavar="N",
        help="runs a side; with an even number each goes first as often. The scenarios of many "
        f"connections and of idleness take a third as many (default: {ROUNDS}). With --against, "
        f"all take all, and the number must be even (default: {ROUNDS_AGAINST})",
    )
    add(
        "--seconds",
        type=_seconds,
        metavar="S",
        help=f"length of one run (default: {SECONDS:g}, or {SyncedSets.seconds:g} for "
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
        help=f"for the elide-* and grid-* scenarios, only these of {_names(ELISION_COLUMNS)}. "
        f"For persist-*, of {_names(PERSISTENCE_COLUMNS)}. "
        "The scenarios of many connections and of idleness can do without linux or accel, "
        f"and same-host-redis-get-* without {UNIX_SOCKET.name}",
    )
    _add_persistence_options(parser)
    arguments = parser.parse_intermixed_args()
    if arguments.stored and (not arguments.svg or arguments.json or arguments.profile):
        parser.error("--from needs --svg, and goes with neither --json nor --profile")
    if arguments.svg and arguments.profile:
        parser.error("a profile has no ratio for --svg to draw")
    arguments.rounds = arguments.rounds or (ROUNDS_AGAINST if arguments.against else ROUNDS)
    if arguments.against and arguments.svg:
        parser.error("--svg draws ratios to Linux, which --against does not measure")
    if arguments.against and arguments.rounds % 2:
        parser.error("--against needs an even number of rounds: two make one A B B A")
    chosen = [scenario for matches in arguments.scenarios for scenario in matches]
    chosen = list(dict.fromkeys(chosen or _usual(arguments)))
    if arguments.disk or arguments.connections or arguments.log_size:
        if not set(chosen) & set(named("persist-*")):
            parser.error("--disk, --connections and --log-size are for the persist-* scenarios")
    try:
        arguments.scenarios = [_adjusted(scenario, arguments) for scenario in chosen]
    except ValueError as error:
        parser.error(str(error))
    arguments.seconds = arguments.seconds or SECONDS
    return arguments
