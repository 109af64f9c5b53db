"""Where the cmocka suites in tests/sockets and tests/elision run."""

from lab import veth_pair


def place(lab, placement):
    """Returns the host of the tested ends, and the options that say where their peers are."""
    if placement == "loopback":
        return lab.host("alone"), []
    tested, peer = veth_pair(lab).ends
    return tested, [
        f"--peer-netns=/run/netns/{peer.namespace}",
        f"--local-address={tested.address}",
        f"--peer-address={peer.address}",
    ]
