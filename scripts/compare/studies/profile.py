"""Where a request's time goes, on each host's CPU."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab import LabError, Pair

from ..columns import Column
from ..measure import Round, Sample
from ..neighbour import neighbours
from ..scenario import Figure
from ..throughput import Throughput
from ..workload import Load, Workload
from . import perf
from .perf import Hit
from .study import Study

SIDES = ("server", "client")
PARTS = {
    "program": "the program, with libc",
    "shim": "shim",
    "fast_path": "fast path: TCP and its loop",
    "port": "fast path: port driver",
    "slow_path": "acceld",
    "scheduling": "kernel: scheduling",
    "kernel": "kernel: network and system calls",
    "waiting": "idle or waiting",
    "other": "other processes",
}
# This fraction is left out at each end of a run, where the load generator starts and reports.
TRIMMED = 0.1

SCHEDULING_CALLS = re.compile(r"_sys_(sched_yield|futex|(clock_)?nanosleep)")
SCHEDULING = re.compile(r"\b(__)?schedule(_idle)?\b|try_to_wake_up|ttwu")
INTERRUPT_WORK = re.compile(r"softirq")
# Parts of source paths, by which a hit counts as waiting or as the driver of the DPDK port.
WAITING_SOURCES = (
    "common/base/busy_poll.h",
    "fastpath/worker/idle.c",
    "fastpath/worker/wake_batch.h",
)
PORT_SOURCES = ("fastpath/port/", "/dpdk/")
PORT_LIBRARIES = ("librte_", "libxdp", "libbpf")
FAST_PATH, SHIM = "accel-fastpath", "libaccel.so"


class _Classifier:
    """Decides which of PARTS a hit belongs to."""

    def __init__(self, pair: Pair, hits: Sequence[Hit]) -> None:
        daemons = [pids for host in pair.ends if (pids := host.daemon_pids())]
        self._slow_paths = {pids[0] for pids in daemons}
        self._fast_paths = {pid for pids in daemons for pid in pids[1:]}  # none without a device
        started = [process for host in pair.ends for process in host.processes]
        self._ours = {process.pid for process in started}
        self._ours |= {pid for host in pair.ends for pid in host.pids()}
        self._ours -= {p.pid for p in started if p.title.startswith("perf ")}
        self._ours -= {task.pid for task in neighbours(pair)}
        # During a system call's entry and exit, the kernel's stack does not name the call. So
        # remember the user addresses that make scheduling calls.
        self._scheduling_sites = {hit.user for hit in hits if SCHEDULING_CALLS.search(hit.kernel)}
        frames = {frame for hit in hits for frame in hit.stack}
        self._sources = {
            file: perf.sources(file, {frame.address for frame in frames if frame.file == file})
            for file in {frame.file for frame in frames}
            if Path(file).name in (FAST_PATH, SHIM)
        }

    def part(self, hit: Hit) -> str:
        user, kernel = hit.user, hit.kernel
        if SCHEDULING.search(kernel):
            return "scheduling"
        if INTERRUPT_WORK.search(kernel):
            return "kernel"
        if not hit.pid:
            return "waiting"
        if not user:
            return "kernel"
        if hit.pid not in self._ours:
            return "other"
        if kernel:
            return "scheduling" if user in self._scheduling_sites else "kernel"
        source = self._sources.get(user.file, {}).get(user.address, "")
        if any(path in source for path in WAITING_SOURCES):
            return "waiting"
        file = Path(user.file).name
        if hit.pid in self._fast_paths:
            driver = file.startswith(PORT_LIBRARIES) or any(path in source for path in PORT_SOURCES)
            return "port" if driver else "fast_path"
        if hit.pid in self._slow_paths:
            return "slow_path"
        return "shim" if file == SHIM else "program"


@dataclass
class _Sampled:
    """Runs a workload under perf. `values` gets each part's microseconds for one request."""

    workload: Workload
    cpus: tuple[int, int]
    values: dict[str, float] = field(default_factory=dict)
    description = caveat = ""

    def prepare(self, pair: Pair) -> float:
        return self.workload.prepare(pair)

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        with perf.recording(pair.server, self.cpus) as path:
            load = self.workload.drive(pair, seconds, rate)
            end = (load.ended or time.monotonic()) - TRIMMED * load.seconds
        window = (1 - 2 * TRIMMED) * load.seconds
        hits = [hit for hit in perf.hits(path) if end - window <= hit.time < end]
        if not hits:
            raise LabError("perf recorded no samples")
        classifier, request_us = _Classifier(pair, hits), 1e6 / load.rate
        for side, cpu in zip(SIDES, self.cpus):
            counts = Counter(classifier.part(hit) for hit in hits if hit.cpu == cpu)
            # An idle CPU may take no samples.
            counts["waiting"] += max(round(1e9 * window / perf.PERIOD_NS) - counts.total(), 0)
            for part in PARTS:
                self.values[f"{side}_{part}_us"] = request_us * counts[part] / counts.total()
        self.values["request_us"] = request_us
        return load


@dataclass(frozen=True)
class Profile(Study):
    profiled: Throughput
    caveat = (
        "Profile: microseconds for each request, from perf's cpu-clock, which slows both stacks a "
        "little. Each CPU's parts add up to the time between requests.\n"
        "A poll that finds nothing counts for the part that polls. Copies in libc count for the "
        "program. On a veth, a sender's CPU also runs the receiver's kernel stack.\n"
        "On the same host, 'server' and 'client' only name the two CPUs, and tasks may move."
    )
    figures = (
        Figure("request_us", "us between requests", ".2f"),
        *(
            Figure(f"{side}_{part}_us", f"{side}: {label}", ".2f", compared=False)
            for side in SIDES
            for part, label in PARTS.items()
        ),
    )

    @property
    def description(self) -> str:
        return f"{self.profiled.description}: where the time goes"

    def require_ready(self) -> None:
        perf.require_tools()

    def sample(self, this: Round, column: Column) -> Sample:
        # perf watches two CPUs, so a host that is not pinned must stay on those.
        os.sched_setaffinity(0, this.settings.cpus)
        sampled = _Sampled(self.profiled.workload, this.settings.cpus)
        run = replace(self.profiled, workload=sampled).run(this, column)
        return Sample(column, sampled.values, run.counters)
