"""A fast path that hangs, and an acceld that is killed."""

import ctypes
import os
import platform
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import pytest

from lab import veth_pair, wait_for
from lab.waiting import TIMEOUT
from support import procfs
from support.attachments import attachments
from support.ends import MIB, PORT, PROGRAMS, STREAM_TIMEOUT, End, assert_verified, echo, make_ends
from support.ends import start_accel

TWO_CORES = ("--max-cores", "2", "--add-core-below", "1.5", "--remove-core-above", "8")

PTRACE_POKETEXT, PTRACE_POKEUSER, PTRACE_DETACH = 4, 6, 17
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000
AT_ENTRY = 9
# For x86-64: the offsets of orig_rax and rip in struct user, and an instruction that jumps to
# itself.
SYSTEM_CALL_NUMBER, INSTRUCTION_POINTER, ENDLESS_LOOP = 120, 128, 0xFEEB


def make_spin(thread):
    """Sends a thread into an endless loop, which replaces the program's start-up code."""

    def ptrace(request, address=0, data=0):
        arguments = map(ctypes.c_long, (request, thread, address, data))
        assert not ctypes.CDLL(None).ptrace(*arguments)

    entry = dict(struct.iter_unpack("QQ", Path(f"/proc/{thread}/auxv").read_bytes()))[AT_ENTRY]
    ptrace(PTRACE_SEIZE)
    ptrace(PTRACE_INTERRUPT)
    os.waitpid(thread, WAIT_FOR_THREADS)
    ptrace(PTRACE_POKETEXT, entry, ENDLESS_LOOP)
    ptrace(PTRACE_POKEUSER, SYSTEM_CALL_NUMBER, -1)
    ptrace(PTRACE_POKEUSER, INSTRUCTION_POINTER, entry)
    ptrace(PTRACE_DETACH)


def spin_second_core(pid):
    (thread,) = (each for each in procfs.threads(pid) if each["Name"] == "accel-core1")
    make_spin(int(thread["Pid"]))


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: procfs.stat_fields(pid)[0] == "T", "it to stop")


@pytest.mark.parametrize("hang", (stop, spin_second_core))
def test_hung_fast_path_is_restarted_and_costs_no_connection(lab, hang):
    cores = 1 if hang is stop else 2
    if cores == 2 and platform.machine() != "x86_64":
        pytest.skip("only for x86-64: it sets a thread's registers")
    if cores > len(os.sched_getaffinity(0)):
        pytest.skip("needs two CPUs")
    server, client = make_ends(lab, "tc", "accel-linux", *(TWO_CORES if cores == 2 else ()))
    daemon, flows = server.host.daemon, 4
    server.listen("echo", flows=flows)
    talkers = client.connect(server, "converse", flows=flows)
    fast_path = daemon.wait_for_stats(connections_opened=flows, cores_active=cores)["fastpath_pid"]

    hang(fast_path)

    # The watchdog counts a spinning core's CPU time, which adds up slowly on a busy machine.
    stats = daemon.wait_for_stats(STREAM_TIMEOUT, fastpath_hangs=1, fastpath_restarts=1)
    goal = stats["rx_bytes"] + MIB
    wait_for(lambda: daemon.stats()["rx_bytes"] > goal, "the streams to go on")
    talkers.tell("stop\n")
    assert talkers.finish().count("verified") == flows
    daemon.wait_for_stats(connections_opened=flows, connections_handed_back=0, fastpath_restarts=1)
    assert not procfs.is_running(fast_path)
    assert daemon.process.errors.count("the fast path has hung") == 1


@pytest.mark.parametrize("netdev", ("tc", "xdp"))
def test_killed_acceld_wakes_every_waiter_and_leaves_the_host_to_the_kernel(lab, netdev):
    pair = veth_pair(lab)
    before = attachments(pair.server)
    daemon = start_accel(pair.server, netdev)
    ours, theirs, waiters = End(pair.server, True), End(pair.client, False), 6
    theirs.listen("ignore", flows=waiters)
    ours.listen("echo")
    command = [sys.executable, "-I", PROGRAMS / "waiters.py", pair.client.address, PORT]
    program = pair.server.start(command, shim=True)
    program.wait_for_text("waiting")
    fast_path = daemon.wait_for_stats(connections_opened=waiters)["fastpath_pid"]
    stop(fast_path)

    daemon.process.send_signal(signal.SIGKILL)
    killed_at = time.monotonic()

    reports = [line.split() for line in program.finish().splitlines()]
    assert len(reports) == waiters
    for wait, ended_at, outcome in reports:
        assert float(ended_at) - killed_at < 1, wait
        # A send that has moved some bytes returns those first.
        assert outcome in ("ConnectionResetError", "BrokenPipeError"), wait
    wait_for(lambda: not procfs.is_running(fast_path), "the stopped fast path to end")
    # A tc filter stays, and passes every frame.
    if netdev == "xdp":
        wait_for(lambda: attachments(pair.server) == before, "the interfaces to be as before")
    assert_verified(theirs.connect(ours, "exchange", MIB), MIB)
    echo(End(pair.server, False), theirs, MIB)


def test_root_that_could_not_kill_its_fast_path_is_told(lab):
    host = veth_pair(lab).server
    command = host.daemon_command("--interface", host.link)

    process = host.start(["setpriv", "--bounding-set", "-kill", *command])

    assert process.wait() == 1
    assert "give acceld CAP_KILL" in process.errors


def test_service_manager_hears_of_start_life_and_stop(lab):
    host = lab.host("alone")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(host.directory / "notify.sock"))
        manager.settimeout(TIMEOUT)
        settings = {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "40000"}
        process = host.start(host.daemon_command(), env=settings)

        assert [manager.recv(99) for _ in range(6)] == [b"READY=1"] + 5 * [b"WATCHDOG=1"]
        process.send_signal(signal.SIGTERM)
        wait_for(lambda: manager.recv(99) == b"STOPPING=1", "the notification of the stop")
        assert process.wait() == 0
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                assert manager.recv(99) == b"WATCHDOG=1"
