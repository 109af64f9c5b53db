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

from . import arguments, catalogue, chart, cpu, report, scheduling
from .columns import TAKEOVER, takeover, tuning
from .measure import Settings
from .scenario import Result, Scenario, run_round

SCRIPTS = REPOSITORY / "scripts"


def _progress(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _install_and_build() -> None:
    subprocess.run([SCRIPTS / "setup.sh", "--no-tests"], stdout=sys.stderr, check=True)
    if not os.environ.get("ACCEL_BUILD"):
        subprocess.run([SCRIPTS / "build.sh"], stdout=sys.stderr, check=True)
    if missing := Build.default().missing():
        raise LabError(f"{missing[0]} does not exist; unset ACCEL_BUILD to have it built")


def _become_root() -> None:
    """Runs this script again under sudo. Call it after building, so root owns no built file."""
    if os.geteuid() != 0:
        _progress("Making network namespaces needs root: going on under sudo.")
        kept = tuning() | {TAKEOVER: takeover(), "ACCEL_BUILD": str(Build.default().directory)}
        env = [f"{name}={value}" for name, value in kept.items()]
        os.execvp("sudo", ["sudo", "env", *env, str(SCRIPTS / "compare.sh"), *sys.argv[1:]])


def _empty_result(scenario: Scenario, column_names: list[str]) -> Result:
    if not (columns := scenario.experiment.chosen_columns(column_names)):
        raise LabError(f"none of the chosen columns applies to {scenario.name}")
    scenario.experiment.require_ready()
    return Result(scenario, columns)


def _run_rounds(result: Result, settings: Settings) -> None:
    for _ in range(math.ceil(settings.rounds / 3) if result.scenario.slow else settings.rounds):
        run_round(result, settings)
        shown = filter(None, map(result.ratios, result.scenario.experiment.progress))
        _progress(" " + ("/".join(f"{ratios[-1]:.2f}x" for ratios in shown) or "."), end="")


def _measure(results: list[Result], settings: Settings) -> list[Result]:
    """Returns the results that are complete. A scenario that fails does not stop the others."""
    if (load := cpu.background_load(settings.cpus)) > 0.15:
        _progress(f"Warning: other work takes {load:.0%} of the two CPUs, which skews the figures.")
    if not settings.separate_scheduler_groups:
        _progress(f"Warning: {scheduling.TOGETHER} {scheduling.REMEDY}")
    for heading in dict.fromkeys(result.scenario.experiment.progress_heading for result in results):
        if heading:
            _progress(heading)
    width = max(len(result.scenario.name) for result in results)
    complete = []
    for number, result in enumerate(results, start=1):
        _progress(f"[{number}/{len(results)}] {result.scenario.name:{width}}", end="")
        try:
            _run_rounds(result, settings)
        except LabError as error:
            _progress(f"\ncompare.sh: {error}", end="")
        else:
            complete.append(result)
        finally:
            _progress("")
    return complete


def _overwrite(path: Path, text: str) -> None:
    # No O_CREAT: with it, even root may not open another user's file in /tmp.
    with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "w", encoding="utf-8") as file:
        file.write(text)


def _chart(stored: bytes | str, origin: str, names: Sequence[str] = ()) -> str:
    """Draws a JSON document of results. With `names`, it draws only those scenarios, in order."""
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


def _publish(results: list[Result], settings: Settings, options: Namespace) -> None:
    _progress("")
    print(report.as_text(results, settings), flush=True)
    stored = report.as_json(results, settings)
    if options.json:
        _overwrite(options.json, stored)
    if options.svg:
        _overwrite(options.svg, _chart(stored, "the results"))


def _compare() -> None:
    options = arguments.parse()
    if options.list:
        print(catalogue.listing(options.scenarios))
        return
    if options.stored:
        names = [scenario.name for scenario in options.scenarios]
        drawn = _chart(options.stored.read_bytes(), str(options.stored), names)
        options.svg.write_text(drawn, encoding="utf-8")
        return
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
