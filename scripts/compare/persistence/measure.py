"""One run of one column of a persistence scenario.

The write log absorbs a burst, and its write-back goes on after the load. So columns take no short
turns: each run has new hosts and files, and its clock starts and stops with every byte synced in
the file.
"""

import math
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from lab import LabError, Process

from ..columns import Column, tuning
from ..cpu import BusyClock, seconds_used
from ..elision.experiment import LEAST_ELIDED
from ..load_client import LEAD_IN, LoadClient, Sending
from ..measure import SERVER_CPU, Hosts, Round, Sample, require_shim_worked
from ..redis import APPEND_ONLY, APPEND_ONLY_FILES, PORT, start_server
from ..turns import KEEP_WINDOWS
from ..workload import KIB, MIB
from . import disk
from .append_only import POLL_SECONDS, AppendOnlyFile

ELISION_THRESHOLD = 32 * KIB  # the shim's default
KEYS = 256  # in all, rounded up to a whole number for each connection
WATCH_SECONDS = 0.25  # how often the file's size is checked during the load
# A run fails if the log took a smaller fraction of the file's bytes than these.
LEAST_LOGGED = 0.99
LEAST_REFERENCED = 0.5


@dataclass(frozen=True)
class SyncedSets:
    """The load: SETs of `size` bytes, each synced to the append-only file before its reply."""

    size: int
    connections: int = 64  # as in the zIO paper
    disk: Path = Path("/var/tmp")
    log_mib: int = 64
    seconds: float = 2.5  # long enough for the log to wrap around many times

    @property
    def keys_each(self) -> int:
        return math.ceil(KEYS / self.connections)

    @property
    def keys(self) -> int:
        return self.keys_each * self.connections

    @property
    def elidable(self) -> bool:
        return self.size >= ELISION_THRESHOLD

    @property
    def sending(self) -> Sending:
        return Sending.RECYCLE if self.elidable else Sending.COPY

    @property
    def warm_up_seconds(self) -> float:
        return min(self.seconds / 3, 2)


def _start_redis(sets: SyncedSets, column: Column, hosts: Hosts, directory: Path) -> Process:
    env = column.environment() | hosts.pair.server.counting_shim()
    if column.logs:
        env |= {
            "ACCEL_PMEM_DIR": str(hosts.lab.memory_directory()),
            "ACCEL_PMEM_FILES": APPEND_ONLY_FILES,
            "ACCEL_PMEM_SIZE": f"{sets.log_mib}M",
            "ACCEL_PMEM_REFERENCES": "" if column.refers else "0",
            "PMEM_IS_PMEM_FORCE": "1",
        }
    options = ("--dir", str(directory), *APPEND_ONLY, "--appendfsync", "always")
    return start_server(hosts.pair.server, *options, shim=column.shim, env=env)


def _seconds_that_fit(sets: SyncedSets, warm_requests: int, room: int) -> float:
    """Shortens the run so that, at the warm-up's rate, it writes at most half of `room` bytes."""
    rate = max(warm_requests - sets.keys, 1) / sets.warm_up_seconds
    return min(sets.seconds, room / 2 / (rate * sets.size))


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


def _measure(sets: SyncedSets, column: Column, hosts: Hosts, directory: Path) -> Sample:
    pair, room = hosts.pair, disk.room(directory)
    cpus = [host.cpu for host in pair.ends if host.cpu is not None]
    server = _start_redis(sets, column, hosts, directory)
    file = AppendOnlyFile(directory, sets.size)
    pids = [server.pid, *pair.server.daemon_pids()]
    options = [*f"--size {sets.size} --keys {sets.keys_each}".split(), *LEAD_IN]
    client = LoadClient(pair, PORT, sets.connections, options, sets.sending, sets.warm_up_seconds)
    warm = client.totals()
    file.wait_until_durable(warm)

    clock, used, start = BusyClock(cpus), seconds_used(pids), time.monotonic()
    _apply_load(client, _seconds_that_fit(sets, warm["all_requests"], room), file, room)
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
    shim, payload = pair.server.shim_counters(server), load.requests * sets.size
    costs = {
        "seconds": seconds,
        "catch_up_seconds": seconds - totals["seconds"],  # the part after the last reply
        "megabytes_per_second": payload / seconds / 1e6,
        SERVER_CPU: 1e6 * used / load.requests,
        "log_turnovers": payload / (sets.log_mib * MIB) if column.logs else 0,
        # The shim's counters cover the server's whole life, with the warm-up.
        "log_waits": shim.get("log_waits", 0),
        "copies_elided": shim.get("bytes_elided", 0) / file.size(),
        "share_referenced": shim.get("log_bytes_referenced", 0) / file.size(),
    }
    details = {"costs": costs, "file_bytes": file.size(), "shim_counters": shim}
    return Sample.of_load(column, load, busy, hosts.checked_counters([load]), **details)


def _require_mechanisms(sets: SyncedSets, sample: Sample) -> None:
    """The shim falls back silently to copies and to the kernel's sync, so check its counters."""
    column, shim = sample.column, sample.details["shim_counters"]
    elided, referenced = sample.values["copies_elided"], sample.values["share_referenced"]
    logged = shim.get("log_bytes_copied", 0) / sample.details["file_bytes"] + referenced
    # A threshold that the user has set may rightly make the shim copy.
    elidable = sets.elidable and not tuning()
    faults = {
        # Without references into the log, the shim may rightly end its trial of elision.
        f"did not elide the copies, only {elided:.2f} of each value": (
            column.elides and elidable and elided <= (LEAST_ELIDED if column.refers else 0)
        ),
        f"did not sync the file through the log, which took {logged:.0%} of it": (
            column.logs and (logged < LEAST_LOGGED or not shim["log_syncs"])
        ),
        "had write-backs that failed": bool(shim.get("log_errors")),
        "logged by reference with references off": referenced > 0 and not column.refers,
        f"logged only {referenced:.0%} of the file by reference": (
            column.refers and elidable and referenced < LEAST_REFERENCED
        ),
    }
    require_shim_worked(column, shim, faults)


def run_once(this: Round, column: Column, sets: SyncedSets) -> Sample:
    with disk.scratch(sets.disk) as on_disk, this.hosts(column, KEEP_WINDOWS) as hosts:
        directory = hosts.lab.memory_directory() if column.on_tmpfs else on_disk
        sample = _measure(sets, column, hosts, directory)
    _require_mechanisms(sets, sample)
    return sample
