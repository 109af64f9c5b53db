"""Limits on a user, set and lifted by reloads. tests/unit/sim/limits.c has the exact figures."""

import signal
import sys
import time

import pytest

from lab import MIRROR, mirrored_host, share_link, veth_pair, wait_for
from support.ends import KIB, MIB, PROGRAMS, End, assert_verified
from support.links import echo_server, remote_talker


@pytest.fixture
def pair(lab):
    pair = veth_pair(lab)
    (pair.server.directory / "accel.conf").touch()
    share_link(pair.server, "--config", "accel.conf")
    return pair


def reload(host, text, counter="reloads"):
    expected = host.stats()[counter] + 1
    (host.directory / "accel.conf").write_text(text)
    host.daemon.process.send_signal(signal.SIGHUP)
    host.daemon.wait_for_stats(**{counter: expected})


def test_connections_beyond_the_limit_are_the_kernels(pair):
    ours, theirs = End(pair.server, True), End(pair.client, False)
    reload(ours.host, "user-connections = 1\nuser-connections = root: 2\n")
    reload(ours.host, "user-connections = none\nnonsense\n", "reloads_failed")

    # Incoming, and then outgoing.
    for server, client in ((ours, theirs), (theirs, ours)):
        before = ours.host.stats()
        listener = server.listen("echo", flows=5)
        talker = client.connect(server, "converse", flows=5)
        for process in (listener, talker):
            wait_for(lambda: process.output.count("connected") == 5, "five connections")
        # The other three are offered again, and may take a place once it is free.
        stats = ours.host.daemon.wait_for_stats(connections_opened=before["connections_opened"] + 2)
        assert stats["kernel_user_connections"] >= before["kernel_user_connections"] + 3
        talker.tell("\n")
        assert talker.finish().count("verified") == 5
        listener.finish()
        ours.host.daemon.wait_for_stats(programs=0)


def test_bandwidth_is_paced_each_way(pair):
    ours, theirs = End(pair.server, True), End(pair.client, False)
    reload(ours.host, "user-bandwidth = 2 MiB/s\n")

    for receiver, sender in ((ours, theirs), (theirs, ours)):
        waits = ours.host.stats()["bandwidth_waits"]
        listener = receiver.listen("receive", MIB, flows=2)
        start = time.monotonic()
        sender.connect(receiver, "send", MIB, flows=2).finish()
        assert_verified(listener, MIB, 2)

        # A slow machine can only make it longer.
        assert time.monotonic() - start > 0.85
        assert ours.host.stats()["bandwidth_waits"] > waits
    ours.assert_carried(connections=4, received=2 * MIB, sent=2 * MIB)


def test_bandwidth_is_limited_for_bulk_that_would_otherwise_stay_with_the_kernel(pair):
    pair.server.takeover = ""
    reload(pair.server, "user-bandwidth = 20 MiB/s\n")
    echo_server(pair.server)
    client = remote_talker(pair.client, pair.server, sizes="[65000]")

    def is_limited():
        stats = pair.server.stats()
        return stats["bandwidth_waits"] and stats["rx_bytes"] > 8 * MIB

    wait_for(is_limited, "the limit to hold the connection back")
    assert pair.server.stats()["handed_back_bulk"] == 0
    client.do("link.hush()")


def queued(stats):
    return stats["rx_bytes"] - stats["tx_bytes"]


def test_past_the_limit_on_memory_the_kernel_serves_and_no_byte_is_lost(pair):
    ours, theirs = End(pair.server, True), End(pair.client, False)
    daemon = ours.host.daemon
    size, flows = 2 * MIB, 3
    server = ours.listen("echo", flows=0)
    # With nobody reading the echo, the server's queues fill in both directions.
    stalled = [theirs.connect(ours, "exchange_when_told", size) for _ in range(flows)]
    daemon.wait_for_stats(connections_opened=flows)
    wait_for(lambda: queued(daemon.stats()) > 2 * MIB, "the queues to fill")

    reload(ours.host, "user-memory = 2M\n")
    daemon.wait_for_stats(users_over_memory=1)
    assert_verified(theirs.connect(ours, "exchange", KIB), KIB)
    theirs.listen("echo")
    assert_verified(ours.connect(theirs, "exchange", KIB), KIB)
    assert daemon.wait_for_stats(connections_opened=flows, programs=1)["kernel_user_memory"] >= 2

    for client in stalled:
        client.tell("\n")
        assert_verified(client, size)
    daemon.wait_for_stats(users_over_memory=0)
    assert_verified(theirs.connect(ours, "exchange", 4 * MIB), 4 * MIB)
    daemon.wait_for_stats(connections_opened=flows + 1, dropped_no_buffer=0)
    server.require_running()


def test_a_low_water_mark_beyond_the_limit_does_not_hang(lab):
    host = mirrored_host(lab, "--user-memory", "2M")

    output = host.run([sys.executable, "-I", PROGRAMS / "low_water.py", 2 * MIB, MIRROR], shim=True)

    assert int(output) == host.stats()["rx_bytes"] == 4 * MIB
