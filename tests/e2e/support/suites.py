"""Where the cmocka suites in tests/sockets and tests/elision run."""

from support.ends import make_pair, start_accel

# Followed by a host's IPv4 address, it makes the IPv6 address that the suites expect.
IPV6_PREFIX = "2001:db8:4::"


def socket_program(build, name):
    path = build.shim.parent / "tests" / "sockets" / f"socket-{name}"
    assert path.exists(), "run scripts/build.sh first, or set ACCEL_BUILD"
    return path


def place(lab, placement):
    """Returns the host of the tested ends, and the options that say where their peers are.

    `placement` is "loopback", "veth" for a network with no acceld, or a kind of network device.
    """
    if placement == "loopback":
        return lab.host("alone"), []
    tested, peer = make_pair(lab, placement).ends
    if placement != "veth":
        start_accel(tested, placement)
    for host in (tested, peer):
        host.add_address(IPV6_PREFIX + host.address, host.link, "noprefixroute")
        host.ip(f"route add {IPV6_PREFIX}/64 dev {host.link} congctl cubic")
    return tested, peer_options(tested, peer)


def peer_options(tested, peer):
    return [
        f"--peer-netns=/run/netns/{peer.namespace}",
        f"--local-address={tested.address}",
        f"--peer-address={peer.address}",
    ]
