"""`accelctl tune` on this machine. tests/unit/ctl/tune.c has the made-up ones."""

import json
import os
import subprocess
import sys

import pytest

from lab import loopback_host, mirrored_host

NAME = b'"\x1b[2J\n) \xff'
PROGRAM = f"""
import socket, sys
with open("/proc/self/comm", "wb") as comm:
    comm.write({NAME})
listener = socket.create_server(("", 0))
print("listening", flush=True)
sys.stdin.readline()
"""


def test_it_names_a_program_on_the_fast_paths_cpu_and_changes_nothing(lab):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one CPU cannot be reserved")
    cpu = max(os.sched_getaffinity(0))
    host = mirrored_host(lab, cpu=cpu, on_port=True)
    program = host.start([sys.executable, "-IS", "-c", PROGRAM], shim=True)
    program.wait_for_text("listening")
    host.daemon.wait_for_stats(listeners=1)

    report = json.loads(host.daemon.control("tune", "--json").stdout)
    text = host.daemon.control("tune").stdout

    assert (report["daemon"], report["fastpath_cpus"]) == (True, str(cpu))
    threads = {thread["pid"]: thread for thread in report["threads"]}
    assert threads[program.pid]["name"].encode("latin-1") == NAME
    assert not set(threads) & set(host.daemon.pids())
    (finding,) = (one for one in report["findings"] if one["advice"].endswith(f" {program.pid}"))
    assert finding["kind"] == "program_conflict"
    assert finding["advice"] in text and text.replace("\n", "").isprintable() and text.isascii()
    assert os.sched_getaffinity(program.pid) == {cpu}


def test_a_user_who_cannot_reach_the_daemon_gets_the_rest(lab):
    host = loopback_host(lab)

    # By descriptor, since the build may lie in a folder that only root can enter.
    with lab.build.accelctl.open() as accelctl:
        done = subprocess.run(
            [f"/proc/self/fd/{accelctl.fileno()}", "tune", "--json", "--socket", host.socket],
            user=65534,
            group=65534,
            extra_groups=[],
            pass_fds=[accelctl.fileno()],
            capture_output=True,
            text=True,
            check=True,
        )

    report = json.loads(done.stdout)
    assert "cannot reach acceld" in done.stderr
    assert (report["daemon"], report["sees_all_processes"]) == (False, False)
    assert report["online_cpus"]
    assert "tune" in host.daemon.control("--help").stdout
