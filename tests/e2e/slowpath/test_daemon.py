"""The daemons stop, die, come back and sleep."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from lab import descriptors, mirrored_host, share_link, veth_pair, wait_for
from support import procfs
from support.attachments import hooks
from support.ends import (
    MIB,
    NETDEVS,
    PORT,
    End,
    assert_echo_carried,
    assert_verified,
    echo,
    make_ends,
)

# On memif the two roles reconnect in different ways.
VICTIMS = pytest.mark.parametrize(
    "netdev, victim",
    [("tc", "server"), ("xdp", "server"), ("memif", "server"), ("memif", "client")],
)


def wait_for_links(*ends):
    for end in ends:
        end.host.daemon.wait_for_stats(link_up=1)


@pytest.mark.parametrize("number", (signal.SIGTERM, signal.SIGINT, signal.SIGKILL), ids=repr)
@VICTIMS
def test_ended_daemon_leaves_nothing_attached_and_starts_again(lab, netdev, victim, number):
    server, client = make_ends(lab, netdev, "accel-accel")
    host = (server if victim == "server" else client).host
    assert_echo_carried(server, client, MIB)
    assert bool(hooks(host)) == (netdev != "memif")
    _, fast_path = host.daemon.pids()

    status = host.daemon.process.stop(number)

    assert status == (-number if number == signal.SIGKILL else 0)
    assert number == signal.SIGKILL or not host.socket.exists()
    wait_for(lambda: not procfs.is_running(fast_path), "the fast path to end")
    # A tc filter outlives a kill. It then passes every frame, until the next acceld replaces it.
    if (netdev, number) != ("tc", signal.SIGKILL):
        wait_for(lambda: not hooks(host), "the steering program to go")

    host.start_daemon_again()
    wait_for_links(server, client)
    echo(server, client, MIB)
    End(host, accel=True).assert_carried(connections=1, received=MIB, sent=MIB)


def test_listener_goes_on_through_the_kernel_when_acceld_is_killed(lab):
    server, client = make_ends(lab, "tc", "accel-linux")
    server.listen("echo", flows=2)
    assert_verified(client.connect(server, "exchange", MIB), MIB)
    server.assert_carried(connections=1, received=MIB, sent=MIB)

    server.host.daemon.process.kill()

    assert_verified(client.connect(server, "exchange", MIB), MIB)


@VICTIMS
def test_killed_fast_path_is_restarted_and_costs_no_connection(lab, netdev, victim):
    server, client = make_ends(lab, netdev, "accel-accel")
    daemon = (server if victim == "server" else client).host.daemon
    size = 64 * MIB
    server.listen("echo", flows=2)
    survivor = client.connect(server, "exchange_when_told", size)
    wait_for(lambda: server.host.stats()["tx_bytes"], "the stream to start")
    _, fast_path = daemon.pids()

    os.kill(fast_path, signal.SIGKILL)

    daemon.wait_for_stats(fastpath_restarts=1)
    wait_for(lambda: daemon.stats()["fastpath_pid"] not in (0, fast_path), "a new fast path")
    wait_for_links(server, client)
    assert_verified(client.connect(server, "exchange", MIB), MIB)
    survivor.tell("go\n")
    assert_verified(survivor, size)
    daemon.wait_for_stats(connections_opened=2, connections_handed_back=0, fastpath_restarts=1)


@pytest.mark.parametrize("netdev", NETDEVS)
def test_fast_path_killed_in_the_middle_of_its_work(lab, netdev):
    """The fast path dies while it holds locks, and with wake-ups that it has yet to deliver."""
    server, client = make_ends(lab, netdev, "accel-accel")
    daemon, size, flows = server.host.daemon, 64 * MIB, 8
    server.listen("echo", flows=flows)
    streams = client.connect(server, "exchange", size, flows=flows)
    # While there is no fast path, a new connection would rightly go to the kernel.
    daemon.wait_for_stats(connections_opened=flows)

    for kills in range(1, 6):
        goal = min(daemon.stats()["rx_bytes"] + MIB, size * flows)
        wait_for(lambda: daemon.stats()["rx_bytes"] >= goal, "the streams to go on")
        os.kill(wait_for(lambda: daemon.pids()[1], "a fast path"), signal.SIGKILL)
        wait_for(lambda: daemon.stats()["fastpath_restarts"] >= kills, "a restart")

    assert_verified(streams, size, flows)
    daemon.wait_for_stats(connections_opened=flows, connections_handed_back=0)


def jam_doorbell(program):
    """Leaves the program's eventfd full and blocking, as the program itself could."""
    (doorbell,) = descriptors.copies(program.pid, "anon_inode:[eventfd]")
    with contextlib.suppress(BlockingIOError):
        os.eventfd_read(doorbell)
    os.eventfd_write(doorbell, 2**64 - 2)
    os.set_blocking(doorbell, True)
    os.close(doorbell)


def test_program_with_a_jammed_doorbell_does_not_stop_a_new_fast_path(lab):
    host = mirrored_host(lab)
    end = End(host, accel=True)
    idler = end.listen("echo")
    end.connect(end, "ignore")
    idler.wait_for_text("connected")
    fast_path = host.daemon.wait_for_stats(connections_opened=2)["fastpath_pid"]
    jam_doorbell(idler)

    os.kill(fast_path, signal.SIGKILL)

    pid = host.daemon.wait_for_stats(fastpath_restarts=1, cores_active=1)["fastpath_pid"]
    wait_for(lambda: "accel-arena" in Path(f"/proc/{pid}/maps").read_text(), "it to take over")
    end.listen("echo", port=PORT + 1)
    assert_verified(end.connect(end, "exchange", MIB, port=PORT + 1), MIB)
    host.daemon.wait_for_stats(rx_bytes=2 * MIB, fastpath_restarts=1)


@pytest.mark.parametrize("netdev", NETDEVS)
def test_idle_daemons_sleep_and_wake(lab, netdev):
    server, client = make_ends(lab, netdev, "accel-accel")
    listener = server.listen("echo", flows=2)
    idler = client.connect(server, "ignore")
    idler.wait_for_text("ignoring")
    slow_path, fast_path = server.host.daemon.pids()
    # The most wake-ups a second. memif has no interrupt, so there the fast path polls on a timer.
    limits = {slow_path: 100, listener.pid: 100, fast_path: 2000 if netdev == "memif" else 100}

    procfs.wait_until_quiet(limits)
    assert server.host.stats()["fastpath_sleeps"] > 0

    assert_verified(client.connect(server, "exchange", MIB), MIB)
    server.assert_carried(connections=2, received=MIB, sent=MIB)


def test_settings_come_from_the_config_file(lab):
    pair = veth_pair(lab)
    (pair.server.directory / "accel.conf").write_text("interface = eth0\n")
    pair.server.start_daemon("--config", "accel.conf").wait_for_stats(link_up=1)
    assert_echo_carried(End(pair.server, accel=True), End(pair.client, accel=False), MIB)


def test_options_override_the_config_file(lab):
    pair = veth_pair(lab)
    (pair.server.directory / "accel.conf").write_text("interface = absent0\n")
    share_link(pair.server, "--config", "accel.conf")
    assert_echo_carried(End(pair.server, accel=True), End(pair.client, accel=False), MIB)
