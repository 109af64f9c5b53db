"""A connection follows its path as that changes, and finds the path's MTU."""

import pytest

from compare.delay_rise import BYTES, Transfer
from lab import IPV4, IPV6, bridged_pair, routed_pair, wait_for
from lab.networks import MIDDLE_LINKS
from support.ends import MIB, assert_verified, attach, echo

NEAR, FAR = MIDDLE_LINKS  # the router's links to accel's host, and to its peer
NEW_MAC = "02:00:00:00:00:77"
SMALL_MTU = 1300
SIZE = 16 * MIB
TOO_BIG = {IPV4: "IcmpOutDestUnreachs", IPV6: "Icmp6OutPktTooBigs"}
FRAGMENTS = {IPV4: "IpFragCreates", IPV6: "Ip6FragCreates"}


def narrow_the_far_side(pair, family):
    """Lowers the path MTU by a route on the router, so that the peer's MSS does not reveal it."""
    subnet = family.subnet_of(pair.client.address)
    pair.middle.ip(f"route add {subnet} dev {FAR} metric 1 mtu lock {SMALL_MTU}")
    pair.middle.ip(f"route delete {subnet} dev {FAR} proto kernel")


def announce_a_new_mac(pair, family):
    notify = "arp_notify" if family is IPV4 else "ndisc_notify"
    pair.middle.sysctl(f"net.{family.name}.conf.{NEAR}.{notify}", 1)
    pair.middle.ip(f"link set {NEAR} address {NEW_MAC}")


def change_the_mac_in_silence(pair, family):
    """The host must notice for itself that the old MAC address has stopped answering."""
    host = pair.server
    mac = host.ip(f"-brief link show {host.link}").split()[2]
    pair.middle.ip(f"link set {NEAR} address {NEW_MAC}")
    # Otherwise the router would ask for the host's MAC address, and so reveal its new one.
    pair.middle.ip(f"neighbour replace {host.address} lladdr {mac} dev {NEAR} nud permanent")


def replace_the_gateway(pair, family):
    old, new = pair.server.gateway, family.address(1, 253)
    pair.middle.ip(f"address delete {old}/{family.prefix_length} dev {NEAR}")
    pair.middle.ip(f"link set {NEAR} address {NEW_MAC}")
    pair.middle.add_address(new, NEAR)
    pair.server.ip(f"route replace default via {new} dev {pair.server.link}")


def lower_the_routes_mtu(pair, family):
    """The router's link then drops large frames, and says nothing."""
    host = pair.server
    pair.middle.ip(f"link set {NEAR} mtu {SMALL_MTU}")
    host.ip(f"route replace default via {host.gateway} dev {host.link} mtu {SMALL_MTU}")


def move_to_another_cable(pair, family):
    host, router = pair.server, pair.middle
    near, far = family.address(3, 1), family.address(3, 254)
    host.ip(f"link add eth1 up type veth peer spare netns {router.namespace}")
    router.ip("link set spare up")
    host.add_address(near, "eth1")
    router.add_address(far, "spare")
    host.ip(f"route replace default via {far} dev eth1")
    # Until then the kernel would reset the connection for a segment that came by the new cable.
    host.daemon.wait_for_stats(handed_back_route=1)
    router.ip(f"address flush dev {NEAR}")
    router.ip(f"route add {host.address} via {near}")


def hurry_neighbour_checks(host, family):
    timers = {"base_reachable_time_ms": 200, "delay_first_probe_time": 0, "retrans_time_ms": 100}
    for name, value in timers.items():
        host.sysctl(f"net.{family.name}.neigh.{host.link}.{name}", value)


def stream_across(lab, netdev, change):
    """Makes the change while accel has most of an echo still to send. Returns accel's end."""
    pair = routed_pair(lab)
    accel, linux = attach(pair, netdev, "accel-linux")
    if change is change_the_mac_in_silence:
        hurry_neighbour_checks(accel.host, lab.family)
    server = accel.listen("echo")
    stream = linux.connect(accel, "exchange_when_told", SIZE)
    wait_for(lambda: accel.host.stats()["tx_bytes"], "the stream to start")

    change(pair, lab.family)

    assert accel.host.stats()["tx_bytes"] < SIZE / 2
    stream.tell("go\n")
    assert_verified(stream, SIZE)
    server.finish()
    return accel


@pytest.mark.parametrize(
    "netdev, change",
    [
        ("tc", announce_a_new_mac),
        ("packet", announce_a_new_mac),
        ("tc", change_the_mac_in_silence),
        ("packet", replace_the_gateway),
        ("tc", lower_the_routes_mtu),
        ("packet", narrow_the_far_side),
    ],
)
def test_change_under_an_open_connection(lab, family, netdev, change):
    stream_across(lab, netdev, change).assert_carried(connections=1, received=SIZE, sent=SIZE)


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_route_that_leaves_the_netdev_takes_its_connection_to_the_kernel(lab, family, netdev):
    accel = stream_across(lab, netdev, move_to_another_cable)
    accel.host.daemon.wait_for_stats(connections_opened=1, handed_back_route=1)


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_router_with_a_smaller_mtu(lab, family, netdev):
    pair = routed_pair(lab)
    accel, linux = attach(pair, netdev, "accel-linux")
    narrow_the_far_side(pair, family)

    echo(linux, accel, MIB)
    echo(accel, linux, MIB)

    accel.assert_carried(connections=2, received=2 * MIB, sent=2 * MIB)
    assert pair.middle.kernel_counter(TOO_BIG[family]) > 0
    assert pair.middle.kernel_counter(FRAGMENTS[family]) == 0
    assert accel.host.stats()["path_mtu_reductions"] > 0


@pytest.mark.parametrize("timestamps", (0, 1))
def test_rise_of_the_round_trip_causes_no_lasting_time_outs(lab, timestamps):
    pair = bridged_pair(lab)
    accel, _ = attach(pair, "tc", "accel-linux")
    accel.host.sysctl("net.ipv4.tcp_timestamps", timestamps)
    transfer = Transfer(pair, server_sends=True)
    before = accel.host.stats()

    def growth(name):
        return accel.host.stats()[name] - before[name]

    transfer.begin()
    wait_for(lambda: growth("tx_bytes"), "the first flight", longest_pause=0.01)
    # On a busy machine the acknowledgements could otherwise come before the late timer.
    with transfer.relay.held():
        wait_for(lambda: growth("retransmit_timeouts"), "a time-out", longest_pause=0.01)
    transfer.finish()

    assert growth("tx_bytes") >= BYTES
    assert 1 <= growth("spurious_timeouts") <= growth("retransmit_timeouts") <= 3
