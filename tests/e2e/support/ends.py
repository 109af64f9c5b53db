"""The two ends of a test's connections, each on Linux or on accel, and checks on their traffic.

`netdev` names the kind of network device that acceld uses:
    xdp     --interface, on a veth
    memif   --port; a Linux end reaches the wire through its host's tap
    packet  --port, on a veth, for networks with a bridge or a router
"""

import sys
from dataclasses import dataclass
from pathlib import Path

from lab import MIRROR, Host, memif_pair, own_link, share_link, veth_pair

PROGRAMS = Path(__file__).parents[1] / "programs"
PORT = 7000
NO_ROUTE = "198.19.0.1"  # an address to which a test host with no gateway has no route
KIB = 1 << 10
MIB = 1 << 20
STREAM_TIMEOUT = 90

NETDEVS = ("xdp", "memif")
# Values for `stacks`: the server's TCP stack, then the client's.
MIXED = ("accel-linux", "linux-accel")
WITH_ACCEL = (*MIXED, "accel-accel")

FAULTS = (
    "connections_faulted",
    "connections_timed_out",
    "control_errors",
    "fastpath_restarts",
    "hand_back_failures",
)


@dataclass(frozen=True)
class End:
    """A host on which programs/peer.py runs, under the shim if `accel` is true."""

    host: Host
    accel: bool

    def start_peer(self, side, address, role, size=0, flows=1, port=PORT, env=None, flags=()):
        command = [sys.executable, "-I", PROGRAMS / "peer.py", side, address, port, role]
        return self.host.start([*command, size, flows, *flags], shim=self.accel, env=env)

    def listen(self, role, size=0, **options):
        process = self.start_peer("listen", self.host.address, role, size, **options)
        process.wait_for_text("listening")
        return process

    def connect(self, server, role, size=0, **options):
        """A server on this same host is reached through the mirror, if the host has one."""
        by_mirror = server.host is self.host and self.host.has_mirror
        address = MIRROR if by_mirror else server.host.address
        return self.start_peer("connect", address, role, size, **options)

    def assert_carried(self, *, connections, received, sent):
        """Checks that accel carried exactly this traffic, or none if this end is on Linux."""
        if not self.accel:
            connections = received = sent = 0
        if self.accel or self.host.daemon:
            self.host.daemon.wait_for_stats(
                connections_opened=connections,
                connections_handed_back=0,
                rx_bytes=received,
                tx_bytes=sent,
            )


def fallbacks(stats):
    """Returns the non-zero counters of hand-backs, connections left to the kernel, and faults."""
    return {
        name: value
        for name, value in stats.items()
        if value and (name.startswith(("handed_back_", "kernel_")) or name in FAULTS)
    }


def make_ends(lab, netdev, stacks, *options):
    """Returns the server's end and the client's, joined directly."""
    pair = memif_pair(lab, *options) if netdev == "memif" else veth_pair(lab)
    return attach(pair, netdev, stacks, *options)


def attach(pair, netdev, stacks, *options):
    ends = [End(host, stack == "accel") for host, stack in zip(pair.ends, stacks.split("-"))]
    for end in ends:
        if end.accel and not end.host.daemon:
            {"xdp": share_link, "packet": own_link}[netdev](end.host, *options)
    return ends


def assert_verified(process, size, flows=1):
    assert process.finish(STREAM_TIMEOUT).count(f"verified {size}\n") == flows


def echo(server, client, size, flows=1):
    """Sends a stream on each flow to a new echo server, and checks what comes back."""
    listener = server.listen("echo", flows=flows)
    assert_verified(client.connect(server, "exchange", size, flows=flows), size, flows)
    listener.finish()


def assert_echo_carried(server, client, size, flows=1):
    """Runs echo(), and checks that the daemons have carried that traffic and no other."""
    echo(server, client, size, flows)
    for end in (server, client):
        end.assert_carried(connections=flows, received=size * flows, sent=size * flows)
