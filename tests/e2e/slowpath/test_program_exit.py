"""However a program ends, its peers learn of it and the daemons forget it."""

import contextlib
import sys

import pytest

from lab import LabError, wait_for
from support import procfs
from support.ends import MIB, NETDEVS, PORT, PROGRAMS, WITH_ACCEL, assert_verified, make_ends

GAUGES = ("programs", "processes", "listeners", "connections", "ports_reserved")
# Room for an allocator's rounding. A page lost with each program would be four times this.
SLACK_KIB = 1000


@pytest.mark.parametrize("unread, ending", [(0, "end of file"), (100, "reset")])
@pytest.mark.parametrize(
    "netdev, stacks", [("tc", "linux-linux")] + [(n, s) for n in NETDEVS for s in WITH_ACCEL]
)
def test_peer_of_a_killed_program_sees_the_end(lab, netdev, stacks, unread, ending):
    server, client = make_ends(lab, netdev, stacks)
    victim = server.listen("ignore", unread)
    peer = client.connect(server, "watch", unread)
    peer.wait_for_text("connected")
    victim.wait_for_text("ignoring")

    victim.kill()

    assert f"saw {ending}\n" in peer.finish()
    server.assert_carried(connections=1, received=unread, sent=0)
    client.assert_carried(connections=1, received=0, sent=unread)


def test_port_of_a_killed_listener_is_refused_then_reusable(lab):
    server, client = make_ends(lab, "memif", "accel-accel")
    victim = server.listen("echo")
    server.host.daemon.wait_for_stats(listeners=1)

    victim.kill()
    server.host.daemon.wait_for_stats(listeners=0)

    refused = client.connect(server, "exchange")
    assert refused.wait() != 0
    assert "ConnectionRefusedError" in refused.errors
    server.listen("echo")
    assert_verified(client.connect(server, "exchange", MIB), MIB)
    server.assert_carried(connections=1, received=MIB, sent=MIB)


def doorbells(program):
    return {target for target in procfs.descriptors(program.pid) if target.startswith("pipe:")}


def handles(pid, resident):
    """Counts a daemon's mappings and descriptors.

    The doorbells of the program `resident` are left out, because it opens those as it needs them.
    """
    descriptors, in_use = procfs.descriptors(pid), doorbells(resident)
    return {
        "mappings": procfs.mappings(pid),
        "descriptors": sum(target not in in_use for target in descriptors),
    }


@pytest.mark.parametrize("netdev", NETDEVS)
def test_a_thousand_programs_leave_nothing_behind(lab, netdev):
    server, client = make_ends(lab, netdev, "accel-accel", "--time-wait", "0.2")
    daemons = [server.host.daemon, client.host.daemon]
    resident = server.listen("echo_until_gone", flows=0)
    nothing = dict.fromkeys(GAUGES, 0)
    gauges = [nothing | dict(programs=1, processes=1, listeners=int(netdev == "memif")), nothing]
    pids = [pid for daemon in daemons for pid in daemon.pids()]

    def come_and_go(count):
        crowd = [sys.executable, PROGRAMS / "crowd.py", lab.build.shim, server.host.address, PORT]
        client.host.run([*crowd, count], env={"ACCEL_TAKEOVER": "eager"}, timeout=180)
        for daemon, expected in zip(daemons, gauges):
            daemon.wait_for_stats(**expected)

    # The chunk and mbuf pools get their pages at first use. That is no leak, so warm them up first.
    assert_verified(client.connect(server, "exchange", 64 * MIB), 64 * MIB)
    come_and_go(100)
    handles_before = {pid: handles(pid, resident) for pid in pids}
    memory_before = {pid: procfs.resident_kib(pid) for pid in pids}

    come_and_go(1000)

    def growth():
        grown = {
            (pid, name): count - handles_before[pid][name]
            for pid in pids
            for name, count in handles(pid, resident).items()
            if count > handles_before[pid][name]
        }
        memory = {(pid, "KiB"): procfs.resident_kib(pid) - memory_before[pid] for pid in pids}
        return grown | {key: kib for key, kib in memory.items() if kib > SLACK_KIB}

    # The fast path may unmap a moment after the gauges fall.
    with contextlib.suppress(LabError):
        wait_for(lambda: not growth(), "the daemons to shrink")
    assert growth() == {}, f"among {pids}: acceld and its fast path, on the server then the client"
    # The number of doorbells follows the threads that wait at one time, not the clients served.
    assert len(doorbells(resident)) < 32
    for daemon in daemons:
        daemon.wait_for_stats(connections_opened=1101, fastpath_restarts=0)
