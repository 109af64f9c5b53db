"""The fast path on two cores: changes under traffic, a crash, and rest."""

import os
import signal

import pytest

from lab import add_mirror, memif_pair, mirrored_host, own_link, share_link, veth_pair, wait_for
from support import procfs
from support.ends import End, start_accel

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")

# The chance that one of two cores gets none of these flows is 1 in 8 million.
FLOWS = 24
CHANGES = 100
FAST_SCALING = ("--max-cores", "2", "--scale-interval", "0.002")
# With these thresholds, acceld adds a core under any load and removes it at any idle time.
ALWAYS_RESCALING = (*FAST_SCALING, "--add-core-below", "1", "--remove-core-above", "0")
ALWAYS_TWO = (*FAST_SCALING, "--add-core-below", "1.5", "--remove-core-above", "8")
LOSS_COUNTERS = ("rx_out_of_order", "fast_retransmits", "retransmit_timeouts")


def make_hosts(lab, netdev, options):
    """Returns the server's host and the client's."""
    if netdev == "memif":
        return memif_pair(lab, *options).ends
    kind, queues = netdev.split("-")
    pair = veth_pair(lab, queues=int(queues))
    for host in pair.ends:
        if kind != "packet":
            start_accel(host, kind, *options)
        else:
            # One device with several queues each way, as a NIC with RSS is.
            device = f"net_af_packet0,iface=eth0,qpairs={queues},framecnt=4096"
            own_link(host, "--port", device, *options)
    return pair.ends


class Streams:
    """Checked streams to an echo server and back, until `finish`."""

    def __init__(self, server, client):
        self.hosts = {server, client}
        self.listener = End(server, True).listen("echo", flows=FLOWS)
        self.client = End(client, True).connect(End(server, True), "converse", flows=FLOWS)
        for host in self.hosts:
            host.daemon.wait_for_stats(connections_opened=2 * FLOWS // len(self.hosts))

    def wait_for_each_host(self, condition, what):
        for host in self.hosts:
            wait_for(lambda: condition(host.stats()), what)

    def finish(self):
        self.client.tell("stop\n")
        lines = self.client.finish().splitlines()
        sizes = [int(line.split()[1]) for line in lines if line.startswith("verified")]
        self.listener.finish()
        assert len(sizes) == FLOWS and min(sizes) > 0
        return 2 * sum(sizes) // len(self.hosts)


def both_have_carried(stats):
    return min(stats["core0_bytes"], stats["core1_bytes"]) > 100_000


@pytest.mark.parametrize("netdev", ("memif", "xdp-4", "tc-1", "packet-2"))
def test_cores_come_and_go_under_traffic(lab, netdev):
    streams = Streams(*make_hosts(lab, netdev, ALWAYS_RESCALING))
    before = {host: host.stats() for host in streams.hosts}

    for host in streams.hosts:
        # The count of removals lags that of additions.
        wanted = before[host]["cores_added"] + CHANGES
        wait_for(lambda: host.stats()["cores_removed"] >= wanted, "the cores to come and go")
    carried = streams.finish()

    for host in streams.hosts:
        stats = host.daemon.wait_for_stats(rx_bytes=carried, tx_bytes=carried)
        assert stats["cores_added"] >= before[host]["cores_added"] + CHANGES
        assert both_have_carried(stats)
        assert stats["core1_packets"] > 0
        faults = [name for name in stats if name.startswith("dropped_") or name in LOSS_COUNTERS]
        faults += ["core_follows", "fastpath_restarts", "connections_handed_back"]
        # What the kernel sent before the link was up may have been dropped.
        assert [name for name in faults if stats[name] != before[host][name]] == []


def cpus_of_cores(pid):
    threads = [one for one in procfs.threads(pid) if one["Name"].startswith("accel-")]
    return [int(thread["Cpus_allowed"].replace(",", ""), 16) for thread in threads]


def test_two_cores_keep_apart_survive_a_crash_and_rest(lab):
    server, client = make_hosts(lab, "xdp-4", ALWAYS_TWO)
    streams = Streams(server, client)
    streams.wait_for_each_host(both_have_carried, "both cores to carry traffic")
    pid = server.daemon.wait_for_stats(cores_active=2)["fastpath_pid"]
    procfs.assert_unprivileged(pid, procfs.NOBODY)
    first, second = cpus_of_cores(pid)
    assert first and second and not first & second

    os.kill(pid, signal.SIGKILL)

    before = server.daemon.wait_for_stats(fastpath_restarts=1, cores_active=2)
    for name in ("core0_bytes", "core1_bytes"):
        wait_for(lambda: server.stats()[name] > before[name] + 100_000, f"{name} to grow again")
    streams.finish()

    # The programs' arenas are unmapped while both cores are active.
    stats = server.daemon.wait_for_stats(programs=0, cores_active=2, fastpath_restarts=1)
    assert stats["connections_reset"] == stats["connections_handed_back"] == 0
    slow_path, fast_path = server.daemon.pids()
    procfs.wait_until_quiet({slow_path: 3, fast_path: 10})


def test_a_core_that_a_load_brought_goes_with_it(lab):
    host = add_mirror(veth_pair(lab)).server
    settings = "max-cores = 2\nadd-core-below = 0.99\nremove-core-above = 1.99\n"
    (host.directory / "accel.conf").write_text(f"{settings}scale-interval = 0.02\n")
    share_link(host, "--config", "accel.conf")
    streams = Streams(host, host)

    streams.wait_for_each_host(both_have_carried, "both cores to carry traffic")
    streams.finish()

    host.daemon.wait_for_stats(programs=0, cores_active=1)
    slow_path, fast_path = host.daemon.pids()
    procfs.wait_until_quiet({slow_path: 3, fast_path: 3})
    assert cpus_of_cores(fast_path)[0] == sum(1 << cpu for cpu in os.sched_getaffinity(slow_path))


def test_cores_are_limited_by_the_cpus(lab):
    cpu = min(os.sched_getaffinity(0))
    host = mirrored_host(lab, *ALWAYS_TWO, "--cpus", str(cpu))

    stats = host.stats()

    assert (stats["cores_active"], stats["cores_limit"]) == (1, 1)
    assert cpus_of_cores(stats["fastpath_pid"]) == [1 << cpu]
