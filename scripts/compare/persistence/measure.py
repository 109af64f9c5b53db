"""Interleaved runs of one persistence scenario.

A log absorbs a burst, and its digest goes on after the load. So columns take no short turns: each
run has new hosts and files, and its clock starts and stops with every byte synced in the file.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab import Lab, LabError, Pair, Process, Stats

from ..cpu import BusyClock, seconds_used
from ..elision.columns import tuning
from ..elision.scenarios import LEAST_ELIDED
from ..elision.servers import MIB
from ..load_client import LoadClient
from ..measure import Figures, Run, Settings, counters, growth, hosts_for_run, require_carried
from ..redis import PORT, start_server
from ..scenarios import WIRE
from ..turns import KEEP_WINDOWS
from . import append_only, disk
from .append_only import POLL_SECONDS, AppendOnlyFile
from .columns import COLUMNS, LINUX, Column
from .scenarios import PersistenceScenario

WATCH_SECONDS = 0.25
# As shares of the file's bytes. Less is a failure.
LEAST_LOGGED = 0.99
LEAST_REFERENCED = 0.5


@dataclass(frozen=True)
class Costs:
    seconds: float  # on the clock
    catch_up_seconds: float  # of those, after the last reply
    megabytes_per_second: float  # of values
    server_cpu_us_per_request: float
    log_turnovers: float  # the bytes on the clock, over the log's size
    # The rest are of the server's whole life, with the warm-up.
    log_waits: float
    copies_elided: float  # over the file's bytes
    share_referenced: float


@dataclass(frozen=True)
class PersistenceRun(Run):
    costs: Costs
    file_bytes: int
    shim_counters: Stats  # the server's


@dataclass
class PersistenceResult:
    scenario: PersistenceScenario
    runs: dict[Column, list[PersistenceRun]]
    ceilings: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def empty(cls, scenario: PersistenceScenario, names: Sequence[str]) -> "PersistenceResult":
        if not (columns := [column for column in COLUMNS if column.name in names]):
            raise LabError(f"none of the chosen columns applies to {scenario.name}")
        disk.require_disk(scenario.disk)
        return cls(scenario, {column: [] for column in columns})

    def ratios(self, column: Column) -> list[float]:
        """Its throughput over that of Linux on the disk, round by round."""
        if column == LINUX:
            return []
        rounds = zip(self.runs.get(column, []), self.runs.get(LINUX, []))
        return [ours.load.rate / theirs.load.rate for ours, theirs in rounds]

    def run_round(self, settings: Settings) -> None:
        """Each round starts one column later, so that each has every place in turn."""
        for way, rate in disk.ceilings(self.scenario.disk, self.scenario.seconds / 6).items():
            self.ceilings.setdefault(way, []).append(rate)
        columns = list(self.runs)
        first = len(self.runs[columns[0]]) % len(columns)
        for column in columns[first:] + columns[:first]:
            self.runs[column].append(_run_once(self.scenario, column, settings))


def warm_up_seconds(scenario: PersistenceScenario) -> float:
    return min(scenario.seconds / 3, 2)


def _start_redis(
    scenario: PersistenceScenario, column: Column, lab: Lab, pair: Pair, directory: Path
) -> Process:
    env = column.environment() | pair.server.counting_shim()
    if column.logs:
        env |= {
            "ACCEL_PMEM_DIR": str(lab.memory_directory()),
            "ACCEL_PMEM_FILES": append_only.PATTERN,
            "ACCEL_PMEM_SIZE": f"{scenario.log_mib}M",
            "ACCEL_PMEM_REFERENCES": "" if column.refers else "0",
            "PMEM_IS_PMEM_FORCE": "1",
        }
    options = ("--dir", str(directory), *append_only.OPTIONS)
    return start_server(pair.server, *options, shim=column.shim, env=env)


def _start_client(scenario: PersistenceScenario, pair: Pair) -> LoadClient:
    sets = scenario.workload
    options = f"--size {sets.size} --keys {sets.keys_each}".split()
    return LoadClient(
        pair, PORT, sets.connections, options, sets.sending, warm_up_seconds(scenario)
    )


def _seconds_that_fit(scenario: PersistenceScenario, warm_requests: int, room: int) -> float:
    """At the warm-up's rate, the run fills at most half of the room."""
    rate = max(warm_requests - scenario.workload.keys, 1) / warm_up_seconds(scenario)
    return min(scenario.seconds, room / 2 / (rate * scenario.workload.size))


def _apply_load(client: LoadClient, seconds: float, file: AppendOnlyFile, room: int) -> None:
    end = time.monotonic() + seconds
    client.begin(seconds)
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, WATCH_SECONDS))
        if file.size() > room:
            raise LabError(f"the append-only file outgrew its {room:,} bytes; lower --seconds")


def _require_on_cpu(server: Process, cpu: int) -> None:
    for thread in Path(f"/proc/{server.pid}/task").iterdir():
        try:
            allowed = os.sched_getaffinity(int(thread.name))
        except ProcessLookupError:
            continue
        if allowed != {cpu}:
            raise LabError(f"a thread of the server may run on the CPUs {sorted(allowed)}")


def _measure(
    scenario: PersistenceScenario, column: Column, lab: Lab, pair: Pair, directory: Path
) -> PersistenceRun:
    cpus = [host.cpu for host in pair.ends if host.cpu is not None]
    room, before = disk.room(directory), counters(pair)
    server = _start_redis(scenario, column, lab, pair, directory)
    file = AppendOnlyFile(directory, scenario.workload.size)
    pids = [server.pid, *pair.server.daemon_pids()]
    client = _start_client(scenario, pair)
    warm = client.totals()
    file.wait_until_durable(warm)

    clock, used, start = BusyClock(cpus), seconds_used(pids), time.monotonic()
    _apply_load(client, _seconds_that_fit(scenario, warm["all_requests"], room), file, room)
    totals = client.totals(POLL_SECONDS)
    if column.logs:
        file.wait_until_durable(totals)
        seconds = time.monotonic() - start
    else:
        file.require_size(totals)
        seconds = totals["seconds"]
    used, busy = seconds_used(pids) - used, clock.seconds()

    _require_on_cpu(server, cpus[0])
    load = replace(client.finish()[0], seconds=seconds)
    server.stop()
    server.finish()
    file.require_complete(totals)
    shim, payload = pair.server.shim_counters(server), load.requests * scenario.workload.size
    costs = Costs(
        seconds=seconds,
        catch_up_seconds=seconds - totals["seconds"],
        megabytes_per_second=payload / seconds / 1e6,
        server_cpu_us_per_request=1e6 * used / load.requests,
        log_turnovers=payload / (scenario.log_mib * MIB) if column.logs else 0,
        log_waits=shim.get("log_waits", 0),
        copies_elided=shim.get("bytes_elided", 0) / file.size(),
        share_referenced=shim.get("log_bytes_referenced", 0) / file.size(),
    )
    grown = growth(before, counters(pair))
    return PersistenceRun(Figures.of(load, busy), load, grown, costs, file.size(), shim)


def _fault(scenario: PersistenceScenario, column: Column, run: PersistenceRun) -> str | None:
    """The shim falls back to copies and to the kernel's sync in silence."""
    shim = run.shim_counters
    elided, referenced = run.costs.copies_elided, run.costs.share_referenced
    logged = shim.get("log_bytes_copied", 0) / run.file_bytes + referenced
    # A user's threshold may rightly make it copy.
    elidable = scenario.workload.elidable and not tuning()
    if column.shim and not shim:
        return "did not run under the shim"
    if elided and not column.elides:
        return "elided copies with elision off"
    # Without references into a log, the shim's own measurement may rightly end its trial.
    if column.elides and elidable and elided <= (LEAST_ELIDED if column.refers else 0):
        return f"did not elide the copies, only {elided:.2f} of each value"
    if column.logs and (logged < LEAST_LOGGED or not shim["log_syncs"]):
        return f"did not sync the file through the log, which took {logged:.0%} of it"
    if shim.get("log_errors"):
        return "had digests that failed"
    if referenced and not column.refers:
        return "logged by reference with references off"
    if column.refers and elidable and referenced < LEAST_REFERENCED:
        return f"logged only {referenced:.0%} of the file by reference"
    return None


def _run_once(scenario: PersistenceScenario, column: Column, settings: Settings) -> PersistenceRun:
    make_pair = WIRE.accel if column.fast_path else WIRE.linux
    with (
        disk.scratch(scenario.disk) as on_disk,
        hosts_for_run(make_pair, settings, KEEP_WINDOWS) as (lab, pair),
    ):
        directory = lab.memory_directory() if column.on_tmpfs else on_disk
        run = _measure(scenario, column, lab, pair, directory)
    if column.fast_path:
        require_carried([run.load], run.counters)
    if fault := _fault(scenario, column, run):
        counted = {name: value for name, value in run.shim_counters.items() if value}
        raise LabError(f"{column.name} {fault}; the shim counted {counted}")
    return run
