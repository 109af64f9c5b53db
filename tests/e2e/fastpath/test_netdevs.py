"""Each kind of network device beside the kernel: its start, its end, and its MTU."""

import os
import signal

import pytest

from lab import Daemon, bridged_pair, loopback_host, memif_pair, share_link, veth_pair, wait_for
from lab.networks import LINK
from support import procfs
from support.attachments import attachments, hooks, links
from support.ends import MIB, End, attach, echo, make_pair, start_accel
from support.procfs import NOBODY, assert_unprivileged

ANY_NETDEV = pytest.mark.parametrize("netdev", ("tc", "xdp", "memif", "packet"))
ON_A_VETH = pytest.mark.parametrize("netdev", ("tc", "xdp", "packet"))


def pair_with_daemons(lab, netdev):
    pair = memif_pair(lab) if netdev == "memif" else bridged_pair(lab)
    attach(pair, netdev, "accel-accel")
    return pair


def assert_kernel_works(pair):
    pair.client.run(["ping", "-c", 2, "-i", 0.02, "-w", 15, pair.server.address])
    echo(End(pair.server, accel=False), End(pair.client, accel=False), MIB)


def test_daemon_with_no_netdev_runs_no_fast_path(lab):
    host = loopback_host(lab)
    assert host.stats()["link_up"] == 0
    assert attachments(host) == (["lo"], {})
    assert host.stats()["fastpath_pid"] == 0
    assert "accel-fastpath" not in map(procfs.name, host.pids())
    assert procfs.status_sum(f"/proc/{host.daemon.process.pid}", "RssShmem") < 2048
    for command in ("status", "tune", "drain", "resume", "status"):
        assert host.daemon.control(command).returncode == 0, command

    host.daemon.stop()

    assert host.daemon.process.errors == ""
    assert not host.socket.exists()


@ANY_NETDEV
def test_kernel_keeps_its_traffic(lab, netdev):
    pair = pair_with_daemons(lab, netdev)

    assert_kernel_works(pair)

    stats = pair.server.stats()
    assert stats["connections_opened"] == 0
    if netdev in ("tc", "xdp"):
        assert stats["rx_packets"] == 0
    else:
        assert min(stats["frames_to_kernel"], stats["frames_from_kernel"]) > MIB / 1500


@ANY_NETDEV
def test_fast_path_gives_up_root(lab, netdev):
    for host in pair_with_daemons(lab, netdev).ends:
        assert_unprivileged(host.daemon.pids()[1], NOBODY)


@pytest.mark.parametrize(
    "options, bounded",
    [
        ("--interface eth0", True),
        ("--interface eth0 --steering xdp", False),
        ("--port net_af_packet0,iface=eth0", True),
    ],
)
def test_the_capabilities_that_acceld_asks_for_are_enough(lab, options, bounded):
    host = veth_pair(lab).server
    user = 65533
    # dac_override is only for a build directory, or a /dev/net/tun, that other users cannot open.
    granted = "+net_admin,+net_raw,+sys_admin,+ipc_lock,+dac_override" + ",+setpcap" * bounded
    as_user = f"setpriv --reuid {user} --regid {user} --clear-groups --pdeathsig KILL"
    as_user += f" --inh-caps {granted} --ambient-caps {granted}"
    command = as_user.split() + host.daemon_command(*options.split())
    process = host.start(command, env={"XDG_RUNTIME_DIR": str(host.directory)})
    daemon = Daemon(process, lab.build, host.socket)

    daemon.wait_until_ready()

    fast_path = daemon.wait_for_stats(link_up=1)["fastpath_pid"]
    assert_unprivileged(fast_path, user, bounded)
    # Other processes of the same user cannot read the fast path's memory.
    assert os.stat(f"/proc/{fast_path}/mem").st_uid == 0


@pytest.mark.parametrize("number", (signal.SIGTERM, signal.SIGKILL), ids=repr)
@ANY_NETDEV
def test_daemon_starts_again_at_once(lab, netdev, number):
    """A service manager does not wait for the last fast path to release the device."""
    pair = pair_with_daemons(lab, netdev)

    for _ in range(2):
        pair.server.daemon.process.stop(number)
        pair.server.start_daemon_again()

    for host in pair.ends:
        host.daemon.wait_for_stats(link_up=1)
    assert_kernel_works(pair)


@pytest.mark.parametrize(
    "netdev, number", [("tc", signal.SIGTERM), ("xdp", signal.SIGTERM), ("xdp", signal.SIGKILL)]
)
def test_shared_interface_is_left_as_it_was(lab, netdev, number):
    host = veth_pair(lab).server
    host.ip("link set eth0 promisc on mtu 1400")
    before = links(host), host.run("tc qdisc show".split()), hooks(host)

    start_accel(host, netdev)
    assert "PROMISC" in links(host)["eth0"]["flags"]
    assert hooks(host)
    host.daemon.process.stop(number)

    wait_for(
        lambda: (links(host), host.run("tc qdisc show".split()), hooks(host)) == before,
        "the interfaces to be as before",
    )


@pytest.mark.parametrize("netdev", ("tc", "xdp"))
def test_only_xdp_starts_dpdk(lab, netdev):
    fast_path = start_accel(veth_pair(lab).server, netdev).pids()[1]

    names = {thread["Name"] for thread in procfs.threads(fast_path)}
    assert any("intr" in name for name in names) == (netdev == "xdp")


@pytest.mark.parametrize("netdev, restarts", [("memif", 0), ("packet", 1)])
def test_a_port_follows_its_tap_to_a_jumbo_mtu(lab, netdev, restarts):
    pair = make_pair(lab, netdev)
    server, client = attach(pair, netdev, "accel-linux")

    for host in pair.ends:
        for link in {host.link, LINK} & set(links(host)):
            host.ip(f"link set {link} mtu 9001")
    pair.server.daemon.wait_for_stats(fastpath_restarts=restarts, link_up=1)

    # The kernel's own frames pass whole, and so do accel's.
    pair.client.run(["ping", "-c", 1, "-w", 15, "-M", "do", "-s", 8973, pair.server.address])
    echo(server, client, MIB)
    server.assert_carried(connections=1, received=MIB, sent=MIB)
    stats = pair.server.stats()
    assert max(stats["rx_packets"], stats["tx_packets"]) < MIB / 1500
    assert stats["dropped_too_long"] == stats["dropped_malformed"] == 0


def test_a_tap_is_kept_within_the_largest_mtu(lab):
    host = memif_pair(lab).server

    host.ip(f"link set {host.link} mtu 20000")

    wait_for(lambda: links(host)[host.link]["mtu"] == 9216, "acceld to lower the MTU")
    assert "at most 9216" in host.daemon.process.errors


@ON_A_VETH
def test_link_that_goes_down_is_reported_and_slept_through(lab, netdev):
    pair = pair_with_daemons(lab, netdev)
    host = pair.server

    host.ip("link set eth0 down")
    host.daemon.wait_for_stats(link_up=0)
    procfs.wait_until_quiet({pid: 100 for pid in host.daemon.pids()})

    host.ip("link set eth0 up")
    host.put_address_on(host.link)
    host.daemon.wait_for_stats(link_up=1, fastpath_restarts=0)
    assert_kernel_works(pair)


@pytest.mark.parametrize("netdev", ("xdp", "memif"))
def test_daemon_fails_when_its_interface_is_deleted(lab, netdev):
    host = pair_with_daemons(lab, netdev).server

    host.ip(f"link delete {host.link}")

    assert host.daemon.process.wait() == 1
    (line,) = host.daemon.process.errors.splitlines()
    assert f"{host.link} was deleted" in line
    assert not host.socket.exists()


def test_memif_client_waits_for_its_server(lab):
    pair = memif_pair(lab)
    for host in pair.ends:
        host.daemon.stop()

    assert pair.client.start_daemon_again().stats()["link_up"] == 0
    pair.server.start_daemon_again()

    assert_unprivileged(pair.client.daemon.wait_for_stats(link_up=1)["fastpath_pid"], NOBODY)
    assert_kernel_works(pair)


def test_fast_path_keeps_to_its_cpus(lab):
    cpu = max(os.sched_getaffinity(0))
    host = veth_pair(lab).server

    slow_path, fast_path = share_link(host, "--cpus", str(cpu)).pids()

    assert {thread["Cpus_allowed_list"] for thread in procfs.threads(fast_path)} == {str(cpu)}
    assert os.sched_getaffinity(slow_path) == os.sched_getaffinity(0)
