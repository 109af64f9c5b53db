"""IPv6 on each kind of network device, and hand-back in mid-stream in both families."""

import pytest

from lab import IPV4, IPV6, routed_pair
from support.ends import (
    MIB,
    MIXED,
    NETDEVS,
    End,
    assert_echo_carried,
    assert_verified,
    attach,
    echo,
    make_ends,
)

SIZE = 4 * MIB


@pytest.fixture
def lab6(lab):
    lab.family = IPV6
    return lab


@pytest.mark.parametrize("stacks", MIXED)
@pytest.mark.parametrize("netdev", NETDEVS)
def test_echo_beside_the_kernel(lab6, netdev, stacks):
    server, client = make_ends(lab6, netdev, stacks)
    echo(End(server.host, accel=False), End(client.host, accel=False), MIB)
    assert_echo_carried(server, client, SIZE, flows=4)


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_peer_behind_a_gateway(lab6, netdev):
    accel, linux = attach(routed_pair(lab6), netdev, "accel-linux")
    echo(linux, accel, SIZE)
    echo(accel, linux, SIZE)
    accel.assert_carried(connections=2, received=2 * SIZE, sent=2 * SIZE)


@pytest.mark.parametrize("netdev", NETDEVS)
def test_one_listener_serves_both_families(lab6, netdev):
    server, client = make_ends(lab6, netdev, "accel-linux")
    for number, end in enumerate((server, client), start=1):
        end.host.add_address(IPV4.address(0, number), end.host.link)
    listener = server.start_peer("listen", "::", "echo", flows=2)
    listener.wait_for_text("listening")

    for address in (server.host.address, IPV4.address(0, 1)):
        assert_verified(client.start_peer("connect", address, "exchange", SIZE), SIZE)

    listener.finish()
    server.assert_carried(connections=2, received=2 * SIZE, sent=2 * SIZE)


@pytest.mark.parametrize("netdev", (*NETDEVS, "xdp"))
def test_hand_back_under_traffic(lab, family, netdev):
    accel, linux = make_ends(lab, netdev, "accel-linux")
    flows = 4
    accepting = accel.listen("echo_and_pass_on", SIZE, flows=flows)
    streams = [linux.listen("exchange", SIZE, flows=flows)]
    streams.append(linux.connect(accel, "exchange", SIZE, flows=flows))
    connecting = accel.connect(linux, "echo_and_pass_on", SIZE, flows=flows)

    for stream in streams:
        assert_verified(stream, SIZE, flows)
    accepting.finish()
    connecting.finish()
    stats = accel.host.daemon.wait_for_stats(
        connections_opened=2 * flows, handed_back_passed=2 * flows, hand_back_failures=0
    )
    assert stats["rx_bytes"] >= flows * SIZE
    assert linux.host.kernel_counter("TcpEstabResets") == 0
