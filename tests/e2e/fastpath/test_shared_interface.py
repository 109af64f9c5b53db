"""--interface: accel takes its own segments, from any queue, and the kernel misses nothing."""

import itertools
import json

import pytest

from lab import routed_pair, share_link, veth_pair, xdp_sockets
from lab.networks import MIDDLE_LINKS
from support.ends import KIB, MIB, PORT, End, assert_echo_carried, echo

QUEUES = 4
FLOWS = 64


def test_every_receive_queue_is_served(lab):
    pair = veth_pair(lab, queues=QUEUES)
    share_link(pair.server)

    assert_echo_carried(End(pair.server, True), End(pair.client, False), 64 * KIB, FLOWS)

    listing = pair.server.run(["ethtool", "--statistics", pair.server.link])
    taken = [int(line.split()[1]) for line in listing.splitlines() if "xdp_redirect:" in line]
    assert len(taken) == QUEUES and all(taken)


@pytest.mark.parametrize("queues", (1, 16))
def test_no_buffer_given_to_the_kernel_straddles_a_page(lab, queues):
    """Only a driver with zero-copy would discard such a buffer, so this reads the rings itself."""
    pair = veth_pair(lab, queues=queues)
    share_link(pair.server)

    assert_echo_carried(End(pair.server, True), End(pair.client, False), 64 * KIB, FLOWS)

    sockets = xdp_sockets.of(pair.server.stats()["fastpath_pid"])
    assert len(sockets) == queues
    for sock in sockets:
        assert len(sock.buffers) >= 2048
        # The kernel allows no chunk longer than a page, and these are all of one length.
        assert {address % 4096 for address in sock.buffers} == {0}
        assert min(b - a for a, b in itertools.pairwise(sorted(sock.buffers))) == 4096
        assert sock.invalid_descriptors == 0


def test_gso_sends_several_segments_as_one_frame(lab, family):
    pair = veth_pair(lab)
    share_link(pair.server)

    assert_echo_carried(End(pair.server, True), End(pair.client, False), 4 * MIB)

    (link,) = json.loads(pair.server.ip(f"-json -stats link show {pair.server.link}"))
    sent = link["stats64"]["tx"]
    assert sent["bytes"] > 4 * MIB and sent["packets"] < pair.server.stats()["tx_packets"] / 2


@pytest.mark.parametrize("queue", ("limit 32kb", "limit 16mb"), ids=("drops", "pushes back"))
def test_interface_with_a_slow_queue_of_its_own(lab, queue):
    pair = veth_pair(lab)
    host = pair.server
    host.run(f"tc qdisc replace dev {host.link} root tbf rate 400mbit burst 16kb {queue}".split())
    share_link(host)

    assert_echo_carried(End(host, True), End(pair.client, False), MIB, flows=8)

    (shaper,) = json.loads(host.run(f"tc -json -stats qdisc show dev {host.link}".split()))
    assert shaper["bytes"] > 8 * MIB


def test_syn_that_is_not_ours_reaches_the_kernel_as_from_the_interface(lab):
    """A wildcard listener on a router draws the SYNs that are only passing through."""
    pair = routed_pair(lab)
    router, link = pair.middle, MIDDLE_LINKS[1]
    daemon = router.start_daemon("--interface", link)
    End(router, accel=True).start_peer("listen", "0.0.0.0", "echo")
    daemon.wait_for_stats(listeners=1)
    rules = f"""
        table ip watch {{
            counter syns {{}}
            chain forward {{
                type filter hook forward priority 0
                iifname "{link}" tcp dport {PORT} tcp flags == syn counter name syns
            }}
        }}
    """
    router.run(["nft", rules])

    echo(End(pair.server, accel=False), End(pair.client, accel=False), MIB, flows=4)

    listing = json.loads(router.run(["nft", "--json", "list", "counter", "ip", "watch", "syns"]))
    syns = listing["nftables"][-1]["counter"]["packets"]
    assert syns >= 4
    daemon.wait_for_stats(frames_to_kernel=syns, dropped_queue_full=0, connections_opened=0)
    # The rule that counts them would also keep accel from answering, but the route comes first.
    daemon.wait_for_stats(kernel_no_route=syns, kernel_firewall=0)
