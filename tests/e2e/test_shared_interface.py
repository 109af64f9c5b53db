"""--interface: accel takes its own segments, from any queue, and the kernel misses nothing."""

import json

from ends import KIB, MIB, PORT, End, assert_echo_carried, echo
from lab import routed_pair, share_link, veth_pair
from lab.networks import MIDDLE_LINKS

QUEUES = 4
FLOWS = 64


def test_every_receive_queue_is_served(lab):
    pair = veth_pair(lab, queues=QUEUES)
    share_link(pair.server)

    assert_echo_carried(End(pair.server, True), End(pair.client, False), 64 * KIB, FLOWS)

    listing = pair.server.run(["ethtool", "--statistics", pair.server.link])
    taken = [int(line.split()[1]) for line in listing.splitlines() if "xdp_redirect:" in line]
    assert len(taken) == QUEUES and all(taken)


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
