"""Entry point, behind scripts/compare.sh."""

import os
import signal
import subprocess
import sys

from lab import REPOSITORY, Build, LabError

from . import arguments, cpu, report
from .measure import Result, Settings, run_round
from .scenarios import Scenario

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
    """Starts again under sudo, with the build done, so that it stays the user's own."""
    if os.geteuid() != 0:
        _progress("Making network namespaces needs root: going on under sudo.")
        build = f"ACCEL_BUILD={Build.default().acceld.parent}"
        os.execvp("sudo", ["sudo", "env", build, str(SCRIPTS / "compare.sh"), *sys.argv[1:]])


def _measure(scenarios: list[Scenario], settings: Settings) -> list[Result]:
    if (load := cpu.background_load(settings.cpus)) > 0.15:
        _progress(f"Warning: other work takes {load:.0%} of the two CPUs, which skews the figures.")
    _progress("accel's throughput over Linux's, round by round:")
    width = max(len(scenario.name) for scenario in scenarios)
    results = [Result(scenario) for scenario in scenarios]
    for number, result in enumerate(results, start=1):
        _progress(f"[{number}/{len(results)}] {result.scenario.name:{width}}", end="")
        try:
            for _ in range(settings.rounds):
                run_round(result, settings)
                _progress(f" {result.ratios(result.accel)[-1]:6.2f}x", end="")
        finally:
            _progress("")
    _progress("")
    return results


def _compare() -> None:
    options = arguments.parse()
    if options.list:
        print(report.listing(options.scenarios))
        return
    if options.json and not options.json.exists():
        # A bad path fails now, and the file belongs to the user, not to root.
        options.json.touch()
    _install_and_build()
    _become_root()
    settings = Settings(options.cpus, options.rounds, options.seconds)
    results = _measure(options.scenarios, settings)
    print(report.table(results, settings), flush=True)
    if options.json:
        # No O_CREAT: with it, even root may not open another user's file in /tmp.
        with open(os.open(options.json, os.O_WRONLY | os.O_TRUNC), "w") as file:
            file.write(report.as_json(results, settings))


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
