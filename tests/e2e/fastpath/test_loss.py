"""Exact bytes between accel and Linux, across a bridge that drops packets in both directions."""

import pytest

from lab import IPV4, bridged_pair, drop_packets, packets_dropped
from support.ends import KIB, MIB, STREAM_TIMEOUT, assert_verified, attach

FLOWS = 16
# By loss in per cent: a flow's bytes, enough for 45 or more lost segments in each direction.
SIZES = {0.1: 4 * MIB, 1: 512 * KIB, 5: 128 * KIB}


def assert_exact_under_loss(lab, netdev, percent, peer_lacks=None):
    """Streams go one way each: with data in both, no acknowledgement counts as a duplicate."""
    pair = bridged_pair(lab)
    accel, linux = attach(pair, netdev, "accel-linux")
    if peer_lacks:
        linux.host.sysctl(f"net.ipv4.tcp_{peer_lacks}", 0)  # IPv6 obeys it too
    drop_packets(pair, percent)
    size = SIZES[percent]

    # accel opens the connections on which it sends, and accepts the others.
    receivers = [end.listen("receive", size, flows=FLOWS) for end in (accel, linux)]
    senders = [
        source.connect(sink, "send", size, flows=FLOWS)
        for source, sink in ((accel, linux), (linux, accel))
    ]

    for receiver in receivers:
        assert_verified(receiver, size, FLOWS)
    for sender in senders:
        sender.finish(STREAM_TIMEOUT)
    accel.assert_carried(connections=2 * FLOWS, received=size * FLOWS, sent=size * FLOWS)
    assert packets_dropped(pair) >= 40
    stats = accel.host.stats()
    assert stats["fast_retransmits"] > 0 and stats["rx_out_of_order"] > 0
    # Linux repairs by SACK exactly when accel sends it blocks.
    recoveries = linux.host.kernel_counter("TcpExtTCPSackRecovery")
    assert (recoveries > 0) == (peer_lacks != "sack")


@pytest.mark.parametrize("percent", SIZES)
def test_loss(lab, family, percent):
    assert_exact_under_loss(lab, "tc", percent)


@pytest.mark.parametrize("option", ("sack", "timestamps", "window_scaling"))
def test_loss_with_a_peer_that_lacks(lab, family, option):
    """IPv4 and IPv6 each take one loss rate. Both use af_packet, which test_loss does not."""
    assert_exact_under_loss(lab, "packet", 5 if family is IPV4 else 1, option)
