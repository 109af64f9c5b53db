"""A DPDK port that offers checksums, segmentation and several queues, with Linux behind it."""

import pytest

from lab.netdevs import TAP
from lab.networks import ANY_CPUS, LINK, unwired_pair
from support.ends import MIB, End, assert_echo_carried


def tap_driver_pair(lab, mtu):
    """net_tap writes to an interface of the kernel, which becomes the client's."""
    pair = unwired_pair(lab, ANY_CPUS)
    pair.server.start_daemon("--port", f"net_tap0,iface={LINK}", "--tap", TAP)
    pair.server.daemon.wait_for_stats(link_up=1)
    pair.server.put_address_on(TAP)
    pair.server.ip(f"link set {LINK} netns {pair.client.namespace}")
    pair.client.ip(f"link set {LINK} address 02:00:00:00:00:02 mtu {mtu}")
    pair.client.put_address_on(LINK)
    return pair


@pytest.mark.parametrize("mtu, joins", ((1400, True), (1500, False)))
def test_tso_is_used_where_the_driver_can_do_it(lab, mtu, joins):
    pair = tap_driver_pair(lab, mtu)

    assert_echo_carried(End(pair.server, True), End(pair.client, False), 4 * MIB, flows=4)

    stats = pair.server.stats()
    assert stats["tx_offloaded"] > stats["tx_packets"] / 4 if joins else not stats["tx_offloaded"]
    assert stats["tx_packets"] > 16 * MIB / mtu
    assert pair.client.kernel_counter("TcpInCsumErrors") == 0
    assert pair.client.kernel_counter("IpInHdrErrors") == 0
