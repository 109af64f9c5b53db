"""Entry point, behind scripts/compare.sh."""

import json
import math
import os
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from lab import REPOSITORY, Build, LabError

from . import arguments, chart, cpu, report, scheduling
from .catalogue import AnyScenario
from .elision import measure as elision_measure
from .elision import report as elision_report
from .elision.columns import ON_KERNEL, ON_WIRE, tuning
from .elision.measure import ElisionResult
from .measure import Result, Settings, run_round
from .persistence import report as persistence_report
from .persistence.measure import PersistenceResult
from .persistence.scenarios import PersistenceScenario
from .scenarios import Scenario
from .studies import perf
from .studies import report as study_report
from .studies.study import StudyResult, StudyScenario

SCRIPTS = REPOSITORY / "scripts"
AnyResult = Result | ElisionResult | StudyResult | PersistenceResult


def _progress(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _install_and_build() -> None:
    subprocess.run([SCRIPTS / "setup.sh", "--no-tests"], stdout=sys.stderr, check=True)
    if not os.environ.get("ACCEL_BUILD"):
        subprocess.run([SCRIPTS / "build.sh"], stdout=sys.stderr, check=True)
    if missing := Build.default().missing():
        raise LabError(f"{missing[0]} does not exist; unset ACCEL_BUILD to have it built")


def _become_root() -> None:
    """Starts again under sudo, with the build done, so that it stays the user's own."""
    if os.geteuid() != 0:
        _progress("Making network namespaces needs root: going on under sudo.")
        kept = tuning() | {"ACCEL_BUILD": str(Build.default().acceld.parent)}
        env = [f"{name}={value}" for name, value in kept.items()]
        os.execvp("sudo", ["sudo", "env", *env, str(SCRIPTS / "compare.sh"), *sys.argv[1:]])


def _empty_result(scenario: AnyScenario, columns: list[str]) -> AnyResult:
    if isinstance(scenario, Scenario):
        return Result(scenario)
    if isinstance(scenario, StudyScenario):
        return StudyResult.empty(scenario, columns)
    if isinstance(scenario, PersistenceScenario):
        return PersistenceResult.empty(scenario, columns)
    return ElisionResult.empty(scenario, columns)


def _add_round(result: AnyResult, settings: Settings) -> str:
    """Returns what to show of it."""
    if isinstance(result, Result):
        run_round(result, settings)
        return f"{result.ratios(result.accel)[-1]:6.2f}x"
    if isinstance(result, StudyResult | PersistenceResult):
        result.run_round(settings)
        return "."
    elision_measure.run_round(result, settings)
    shown = [pair for pair in result.comparisons() if pair in (ON_KERNEL, ON_WIRE)]
    return "/".join(f"{result.throughput_ratios(pair)[-1]:.2f}x" for pair in shown) or "."


def _rounds(result: AnyResult, settings: Settings) -> int:
    slow = isinstance(result, Result | StudyResult) and result.scenario.slow
    return math.ceil(settings.rounds / 3) if slow else settings.rounds


def _measure(results: list[AnyResult], settings: Settings) -> list[AnyResult]:
    """Returns those that are complete. One that fails need not cost the other figures."""
    if (load := cpu.background_load(settings.cpus)) > 0.15:
        _progress(f"Warning: other work takes {load:.0%} of the two CPUs, which skews the figures.")
    if not settings.separate_scheduler_groups:
        _progress(f"Warning: {scheduling.TOGETHER} {scheduling.REMEDY}")
    if any(isinstance(result, Result) for result in results):
        _progress("accel's throughput over Linux's, round by round:")
    if any(isinstance(result, ElisionResult) for result in results):
        _progress("elide-* and grid-*: throughput with elision over without, on Linux/on accel:")
    width = max(len(result.scenario.name) for result in results)
    complete = []
    for number, result in enumerate(results, start=1):
        _progress(f"[{number}/{len(results)}] {result.scenario.name:{width}}", end="")
        try:
            for _ in range(_rounds(result, settings)):
                _progress(f" {_add_round(result, settings)}", end="")
        except LabError as error:
            _progress(f"\ncompare.sh: {error}", end="")
        else:
            complete.append(result)
        finally:
            _progress("")
    return complete


def _tables(results: list[AnyResult], settings: Settings) -> str:
    tables = []
    if of_stacks := [result for result in results if isinstance(result, Result)]:
        tables.append(report.table(of_stacks, settings))
    if of_studies := [result for result in results if isinstance(result, StudyResult)]:
        tables.append(study_report.table(of_studies))
    if of_elision := [result for result in results if isinstance(result, ElisionResult)]:
        tables.append(elision_report.table(of_elision, settings))
    if of_log := [result for result in results if isinstance(result, PersistenceResult)]:
        tables.append(persistence_report.table(of_log, settings))
    groups = scheduling.APART if settings.separate_scheduler_groups else scheduling.TOGETHER
    return "\n\n".join(tables) + f"\n{groups}"


def _entry(result: AnyResult) -> dict[str, object]:
    if isinstance(result, StudyResult):
        return study_report.entry(result)
    if isinstance(result, PersistenceResult):
        return persistence_report.entry(result)
    return report.entry(result) if isinstance(result, Result) else elision_report.entry(result)


def _overwrite(path: Path, text: str) -> None:
    # No O_CREAT: with it, even root may not open another user's file in /tmp.
    with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "w", encoding="utf-8") as file:
        file.write(text)


def _chart(stored: bytes | str, origin: str, names: Sequence[str] = ()) -> str:
    """With `names`, of those scenarios alone, in that order."""
    try:
        document = json.loads(stored)
        if names:
            entries = {entry["name"]: entry for entry in document["scenarios"]}
            document["scenarios"] = [entries[name] for name in names if name in entries]
        return chart.draw(document)
    except ValueError as error:
        raise LabError(f"cannot draw {origin}: {error}") from None
    except (LookupError, TypeError, AttributeError):
        raise LabError(f"cannot draw {origin}: it is not what --json saves") from None


def _publish(results: list[AnyResult], settings: Settings, options: Namespace) -> None:
    _progress("")
    print(_tables(results, settings), flush=True)
    stored = report.as_json([_entry(result) for result in results], settings)
    if options.json:
        _overwrite(options.json, stored)
    if options.svg:
        _overwrite(options.svg, _chart(stored, "the results"))


def _compare() -> None:
    options = arguments.parse()
    if options.list:
        print(report.listing(options.scenarios))
        return
    if options.stored:
        names = [scenario.name for scenario in options.scenarios]
        drawn = _chart(options.stored.read_bytes(), str(options.stored), names)
        options.svg.write_text(drawn, encoding="utf-8")
        return
    if options.profile:
        perf.require_tools()
    results = [_empty_result(scenario, options.columns) for scenario in options.scenarios]
    for path in (options.json, options.svg):
        if path and not path.exists():
            # A bad path fails now, and the file belongs to the user, not to root.
            path.touch()
    _install_and_build()
    _become_root()
    separate = scheduling.lab_separates_groups(options.cpus[0])
    settings = Settings(options.cpus, options.rounds, options.seconds, separate)
    if complete := _measure(results, settings):
        _publish(complete, settings, options)
    if failed := [result.scenario.name for result in results if result not in complete]:
        raise LabError(f"no figures for {', '.join(failed)}; the reasons are above")


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _compare()
    except KeyboardInterrupt:
        _progress("compare.sh: interrupted; the test hosts are removed")
        return 128 + signal.SIGINT
    except (LabError, OSError, subprocess.SubprocessError) as error:
        _progress(f"compare.sh: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
