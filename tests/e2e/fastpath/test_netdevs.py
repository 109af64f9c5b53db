"""Each kind of network device beside the kernel, with no program under accel."""

import os
import signal

import pytest

from lab import Daemon, bridged_pair, loopback_host, memif_pair, share_link, veth_pair, wait_for
from support import procfs
from support.attachments import attachments, links
from support.ends import MIB, End, attach, echo
from support.procfs import NOBODY, assert_unprivileged

ANY_NETDEV = pytest.mark.parametrize("netdev", ("xdp", "memif", "packet"))
ON_A_VETH = pytest.mark.parametrize("netdev", ("xdp", "packet"))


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
    if netdev == "xdp":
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
        ("--interface eth0", False),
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


@pytest.mark.parametrize("number", (signal.SIGTERM, signal.SIGKILL), ids=repr)
def test_shared_interface_is_left_as_it_was(lab, number):
    host = veth_pair(lab).server
    host.ip("link set eth0 promisc on mtu 1400")
    before = links(host), host.ip("-6 route show"), host.ip("route show")

    share_link(host)
    assert "PROMISC" in links(host)["eth0"]["flags"]
    assert (host.ip("-6 route show"), host.ip("route show")) == before[1:]
    host.daemon.process.stop(number)

    wait_for(lambda: links(host) == before[0], "the interfaces to be as before")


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
