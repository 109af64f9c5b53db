"""What shows only with time: a changed address, and the remains of many connections."""

import pytest

from lab import wait_for
from support import procfs
from support.deployment import AtLeast, Deployment, fallbacks
from support.ends import make_ends

REDIS = ["/usr/bin/redis-server", "--protected-mode", "no", "--save", "", "--bind", "0.0.0.0"]
CLIENTS = 20
# A takeover of each connection takes much longer than the fast path's handshake.
CONNECTIONS = {"port_mirror": 30_000, "mirror": 5000, "eager": 1500}
# On a port, a cache line lost with each connection would be nearly twice this.
SLACK_KIB = 1000


def churn(site, count):
    load = ["-q", "-k", 0, "-c", CLIENTS, "-n", count, "INCR", "visits"]
    site.run_client(["/usr/bin/redis-benchmark", "-h", site.address, *load])
    site.server.host.daemon.wait_for_stats(connections=0, connections_direct=0)


@pytest.mark.parametrize("placement", CONNECTIONS)
def test_short_connections_leave_memory_flat_and_the_cpu_idle(lab, placement, installed):
    installed(REDIS[0])
    count = CONNECTIONS[placement]
    site = Deployment(lab, placement, "--time-wait", "0.01")
    # The plain client's own TIME_WAIT would use up its ports.
    site.client.host.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
    redis = site.serve([*REDIS, "--hz", 1])
    pids = [redis.pid, *site.server.host.daemon.pids()]

    # The chunk and mbuf pools get their pages at first use. That is no leak, so warm them up first.
    churn(site, count)
    before = {pid: (procfs.resident_kib(pid), len(procfs.descriptors(pid))) for pid in pids}
    churn(site, count)

    for pid, (kib, descriptors) in before.items():
        assert procfs.resident_kib(pid) - kib < SLACK_KIB, procfs.name(pid)
        # The client's descriptors are closed some time after it ends. Redis may gain a doorbell.
        wait_for(
            lambda: len(procfs.descriptors(pid)) <= descriptors + 2,
            f"{procfs.name(pid)} to close descriptors",
        )
    procfs.wait_until_quiet(dict.fromkeys(pids, 20))
    visits = site.run_client(["/usr/bin/redis-cli", "-h", site.address, "GET", "visits"])
    assert int(visits) >= 2 * count
    site.assert_counters(AtLeast(2 * count))


@pytest.mark.parametrize("netdev", ("tc", "memif"))
def test_an_address_added_after_the_start_serves_both_ways(lab, installed, netdev):
    ours, theirs = (end.host for end in make_ends(lab, netdev, "accel-linux"))
    installed(REDIS[0])
    for host in (ours, theirs):
        host.start(REDIS, shim=host is ours)
        host.wait_for_listener(6379)
    added = "198.18.0.77"

    ours.ip(f"address add {added}/32 dev {ours.link}")

    # The client sends no FIN, which could come before the takeover.
    ask = "printf 'CLIENT INFO\\nQUIT\\n' | /usr/bin/socat -t 20 - TCP4:{},shut-none"
    inward = theirs.run(["sh", "-c", ask.format(f"{added}:6379")])
    outward = ours.run(["sh", "-c", ask.format(f"{theirs.address}:6379,bind={added}")], shim=True)
    assert f" laddr={added}:6379 " in inward
    assert f" addr={added}:" in outward
    stats = ours.daemon.wait_for_stats(connections_opened=2, connections_handed_back=0)
    assert fallbacks(stats) == {}
