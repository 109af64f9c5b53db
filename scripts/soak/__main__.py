"""Runs Redis, nginx and forking servers under accel, with checked traffic and seeded faults.

It fails at any error or wrong byte; unless accel's counters show that it carried the connections;
and unless the memory and descriptors of the daemons and the lasting programs stay flat.

Most connections are short, so the programs run with ACCEL_TAKEOVER=eager.

A restart would hide a leak, so the run has three equal parts. The first has every fault, the
second no restart of acceld, and the third none of the fast path either. It takes at most twice
the given time, and a few minutes.
"""

import argparse
import collections
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from lab import Lab, LabError

from .flatness import SLACK_DESCRIPTORS, SLACK_KIB, Sample, judge, take_sample
from .site import Site

CHECKPOINTS_PER_PART = 4
# The clients connect this much faster than the options need, because faults and checkpoints take
# time, and send some connections to the kernel.
HEADROOM = 1.25
# The longest pause between two faults is a sixtieth of the run, kept within these bounds.
PAUSE_SECONDS = (3.0, 10.0)
SPARE_SECONDS = 120  # allowed beyond twice the given time

Fault = Callable[[Site], None]
MILD: list[Fault] = [Site.kill_programs, Site.reload_acceld, Site.fork_redis]
OF_FAST_PATH: list[Fault] = [Site.kill_fast_path, Site.kill_fast_path, Site.hang_fast_path]
OF_ACCELD: list[Fault] = [Site.restart_acceld, Site.restart_acceld]
PARTS = (MILD + OF_FAST_PATH + OF_ACCELD, MILD + OF_FAST_PATH, MILD)
# How many of the last parts each daemon must run without a restart. Programs must run through all.
PARTS_SURVIVED = {"acceld": 2, "fast path": 1}


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "soak.sh", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=positive, default=1200, help="at least; default 1200")
    parser.add_argument(
        "--connections", type=positive, default=1_000_000, help="at least; default 1000000"
    )
    parser.add_argument("--seed", type=positive, default=1, help="of the faults; default 1")
    parser.add_argument("--check-options", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


class Soak:
    def __init__(self, site: Site, seconds: int, connections: int, seed: int) -> None:
        self.site = site
        self.seconds = seconds
        self.connections = connections
        self.random = random.Random(seed)
        self.start = time.monotonic()
        self.faults: collections.Counter[str] = collections.Counter()
        self.samples: dict[str, list[Sample]] = collections.defaultdict(list)

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def shuffled(self, faults: list[Fault]) -> Iterator[Fault]:
        while True:
            yield from self.random.sample(faults, len(faults))

    def run_to(self, progress: float, faults: Iterator[Fault]) -> None:
        """Injects faults until the fraction `progress` of the time and connections is done."""
        longest_pause = min(max(self.seconds / 60, PAUSE_SECONDS[0]), PAUSE_SECONDS[1])
        while True:
            time.sleep(self.random.uniform(0.1 * longest_pause, longest_pause))
            self.site.require_health()
            fault = next(faults)
            fault(self.site)
            self.faults[fault.__name__] += 1
            carried = self.site.connections()[1]
            if self.elapsed() >= progress * self.seconds and carried >= progress * self.connections:
                return
            if self.elapsed() > 2 * self.seconds + SPARE_SECONDS:
                raise LabError(f"accel carried only {carried} connections in twice the time")

    def checkpoint(self) -> None:
        self.site.pause()
        self.site.require_no_other_faults()
        slow_path, fast_path = self.site.daemon.pids()
        subjects = {"acceld": [slow_path], "fast path": [fast_path]} | self.site.lasting_programs()
        figures = []
        for name, pids in subjects.items():
            sample = take_sample(pids)
            self.samples[name].append(sample)
            figures.append(f"{name} {sample.kib}/{sample.descriptors}")
        carried = self.site.connections()[1]
        print(f"{self.elapsed():5.0f} s {carried:8} connections:", ", ".join(figures), flush=True)
        self.site.resume()

    def run(self) -> None:
        print("Each checkpoint shows KiB/descriptors.", flush=True)
        steps = len(PARTS) * CHECKPOINTS_PER_PART
        for part, kinds in enumerate(PARTS):
            faults = self.shuffled(kinds)
            for step in range(CHECKPOINTS_PER_PART):
                self.run_to((part * CHECKPOINTS_PER_PART + step + 1) / steps, faults)
                self.checkpoint()

    def report(self) -> bool:
        checked, carried = self.site.connections()
        totals = self.site.totals()
        print(f"\n{checked} connections checked in {self.elapsed():.0f} s.")
        print(f"accel carried at least {carried}:", end=" ")
        print(f"{totals['rx_bytes']} bytes in, {totals['tx_bytes']} out.")
        print("Faults:", ", ".join(f"{name} {n}" for name, n in sorted(self.faults.items())))
        print(f"Growth may be {SLACK_KIB} KiB and {SLACK_DESCRIPTORS} descriptors.\n")
        print(f"{'':16}{'checkpoints':>12}{'KiB early':>11}{'last':>8}", end="")
        print(f"{'descriptors early':>19}{'last':>6}")
        flat = True
        for name, samples in self.samples.items():
            try:
                parts = PARTS_SURVIVED.get(name, len(PARTS))
                verdict = judge(samples, parts * CHECKPOINTS_PER_PART)
            except ValueError as error:
                raise LabError(f"{name}: {error}") from None
            early, last = verdict.early, verdict.last
            print(f"{name:16}{verdict.checkpoints:12}{early.kib:11}{last.kib:8}", end="")
            print(f"{early.descriptors:19}{last.descriptors:6}", end="  ")
            print("flat" if verdict.is_flat else "GREW")
            flat &= verdict.is_flat
        return flat


def main() -> int:
    options = parse()
    if options.check_options:
        return 0
    try:
        with Lab(takeover="eager") as lab:
            if missing := lab.build.missing():
                raise LabError(f"{missing[0]} does not exist; run scripts/build.sh")
            site = Site(lab, HEADROOM * options.connections / options.seconds)
            soak = Soak(site, options.seconds, options.connections, options.seed)
            try:
                soak.run()
            except LabError:
                print(f"after {dict(soak.faults)}\n{site.daemon.process.errors}", file=sys.stderr)
                raise
            return 0 if soak.report() else 1
    except KeyboardInterrupt:
        print("soak.sh: interrupted; the test hosts are removed", file=sys.stderr)
        return 130
    except (LabError, OSError, subprocess.SubprocessError) as error:
        print(f"soak.sh: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
