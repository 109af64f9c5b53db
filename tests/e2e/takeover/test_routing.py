"""Routing rules, second interfaces and large MTUs have the effect that they have on Linux."""

import pytest

from lab import IPV4, share_link, veth_pair, wait_for
from support.ends import PORT, End, fallbacks
from support.links import Program, in_both_modes, wait_for_fast_path_traffic


def busy_caller(pair, takeover):
    """Returns a preloaded client on accel's host, whose `link` the fast path carries."""
    pair.server.takeover = takeover
    End(pair.client, accel=False).listen("echo_until_gone", flows=0)
    caller = Program(pair.server, f"PEER = '{pair.client.address}', {PORT}")
    caller.do("link = dial(PEER)", "link.talk(SMALL_SIZES)")
    wait_for_fast_path_traffic(pair.server)
    return caller


@in_both_modes
@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_a_routing_rule_forbids_a_connection(pair, takeover):
    host, caller = pair.server, busy_caller(pair, takeover)
    rule = f"ipproto tcp dport {PORT} prohibit"

    host.ip(f"rule add {rule}")

    host.daemon.wait_for_stats(handed_back_route=1)
    caller.do("import errno", "assert socket.socket().connect_ex(PEER) == errno.EACCES")
    host.ip(f"rule delete {rule}")
    wait_for_fast_path_traffic(host)
    caller.do("link.hush()")


@in_both_modes
def test_replies_come_by_the_other_interface(pair, takeover):
    """With two NICs in one subnet, either may answer ARP."""
    host, peer = pair.ends
    host.ip(f"link add eth1 up type veth peer eth1 netns {peer.namespace}")
    peer.ip("link set eth1 up")
    host.add_address(IPV4.address(0, 3), "eth1", "metric 9")
    for name in ("all", "eth1"):
        for end in pair.ends:
            end.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    wait_for(lambda: "state UP" in peer.ip("link show eth1"), "the second link to come up")
    caller = busy_caller(pair, takeover)

    peer.ip(f"route add {host.address} dev eth1")

    wait_for(lambda: host.stats()["handed_back_stray"], "the hand-back")
    caller.wait_for_progress()
    caller.do("second = dial(PEER)", "second.talk(SMALL_SIZES)")
    caller.wait_for_progress("second")
    caller.do("link.hush()", "second.hush()")
    assert peer.kernel_counter("TcpEstabResets") == 0
    assert host.stats()["hand_back_failures"] == 0


def test_jumbo_frames(lab, family):
    pair = veth_pair(lab)
    for host in pair.ends:
        host.ip(f"link set {host.link} mtu 9001")
        host.disable_offloads(host.link)
    share_link(pair.server)
    caller = busy_caller(pair, "eager")
    caller.do("link.hush()")
    before, size, rounds = pair.server.stats(), 50_000, 40

    caller.do(f"for _ in range({rounds}): link.put({size}); link.take({size})")

    assert caller.ask("link.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)") > 8900
    total = caller.ask("link.sent - sum(link.ports)")
    stats = pair.server.daemon.wait_for_stats(rx_bytes=total, tx_bytes=total)
    for name in ("rx_packets", "tx_packets"):
        # Acknowledgements count too, and segments of 1500 bytes alone would be more than this.
        assert stats[name] - before[name] < rounds * size / 2000
    assert fallbacks(stats) == {}
