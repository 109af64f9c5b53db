"""scripts/compare.sh reports what it measured, and refuses to report anything else."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import procfs
from lab import REPOSITORY, wait_for

SCENARIOS = [
    "wire-redis-get-50",
    "wire-memcached-50",
    "wire-nginx-50",
    "linux-client-redis-set-1",
    "same-host-redis-get-50",
]


@pytest.fixture
def compare(lab, cannot_run):
    if len(os.sched_getaffinity(0)) < 2:
        cannot_run("the comparison needs two CPUs")
    started = []

    def start(*arguments, build=lab.build.acceld.parent):
        command = ["env", f"ACCEL_BUILD={build}", REPOSITORY / "scripts/compare.sh", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, process_group=0, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(60)


def namespaces(process):
    return [path.name for path in Path("/run/netns").glob(f"lab{process.pid}-*")]


def programs(process):
    """The name of each process on its test hosts, by pid."""
    found = {}
    for namespace in namespaces(process):
        listing = subprocess.run(["ip", "netns", "pids", namespace], capture_output=True)
        found |= {pid: procfs.name(pid) for pid in map(int, listing.stdout.split())}
    return found


def test_table_and_json_agree(lab, compare):
    saved = lab.directory / "figures.json"
    process = compare(*SCENARIOS, "--rounds", "1", "--seconds", "0.2", "--json", saved)
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 0, errors
    assert "virtual" in table
    entries = json.loads(saved.read_text())["scenarios"]
    assert [entry["name"] for entry in entries] == SCENARIOS
    for entry in entries:
        linux, accel = (entry[stack]["requests_per_second"] for stack in ("linux", "accel"))
        assert entry["ratio"]["median"] == pytest.approx(accel / linux)
        for figure in (f"{linux:,.0f}", f"{accel:,.0f}", f"{accel / linux:.2f}x"):
            assert figure in table
        assert entry["linux"]["runs"][0]["counters"] == {}
        assert 0 < entry["accel"]["p50_us"] <= entry["accel"]["p99_us"]
    assert f"{entries[-1]['unix_socket']['requests_per_second']:,.0f}" in table
    assert namespaces(process) == []


def test_fails_when_the_kernel_carried_the_traffic(lab, compare):
    """Here the shim is a library that does nothing."""
    hollow = lab.directory / "hollow"
    hollow.mkdir()
    for program in (lab.build.acceld, lab.build.accelctl):
        (hollow / program.name).symlink_to(program)
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", hollow / "libaccel.so"], check=True)

    process = compare("wire-redis-get-1", "--rounds", "1", "--seconds", "0.1", build=hollow)
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 1
    assert "accel did not carry the traffic" in errors
    assert table == ""


@pytest.mark.parametrize("number", (signal.SIGINT, signal.SIGTERM), ids=repr)
def test_interruption_leaves_nothing_behind(compare, number):
    process = compare("wire-redis-get-50", "--rounds", "20", "--seconds", "0.5")

    def under_load():
        running = programs(process)
        return {"acceld", "redis-benchmark"} <= set(running.values()) and running

    running = wait_for(under_load, "accel to come under load", timeout=60)
    os.killpg(process.pid, number)
    _, errors = process.communicate(timeout=60)

    assert process.returncode != 0
    assert "interrupted" in errors and "Traceback" not in errors
    assert namespaces(process) == []
    assert not any(map(procfs.is_running, running))
