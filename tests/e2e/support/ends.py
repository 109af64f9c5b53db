"""The two ends of a test's connections, each on Linux or on accel, and checks on their traffic.

`netdev` names the kind of network device that acceld uses:
    tc      --interface, on a veth
    xdp     the same with --steering xdp
    memif   --port; a Linux end reaches the wire through its host's tap
    packet  --port, on a veth, for networks with a bridge or a router

Under ACCEL_TAKEOVER=eager, which is the `lab` fixture's default on a network, acceld makes the
handshake itself on a --port. On an --interface the kernel does, and `accept` or `connect` then
takes the connection over.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import MIRROR, Host, memif_pair, own_link, share_link, veth_pair

PROGRAMS = Path(__file__).parents[1] / "programs"
PORT = 7000
NO_ROUTE = "198.19.0.1"  # an address to which a test host with no gateway has no route
KIB = 1 << 10
MIB = 1 << 20
STREAM_TIMEOUT = 90

NETDEVS = ("tc", "memif")
# Values for `stacks`: the server's TCP stack, then the client's.
MIXED = ("accel-linux", "linux-accel")
WITH_ACCEL = (*MIXED, "accel-accel")

# For a test of acceld's own handshake or listeners, which takes its hosts from the fixture `pair`.
on_port = pytest.mark.parametrize("netdev", ["packet"])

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

    def listen(self, role, size=0, port=PORT, flags=(), **options):
        if self.accel:
            self._marks(port).mkdir(exist_ok=True)
        options |= {"port": port, "flags": (*flags, *self._marks_flag(port))}
        process = self.start_peer("listen", self.host.address, role, size, **options)
        process.wait_for_text("listening")
        return process

    def connect(self, server, role, size=0, port=PORT, flags=(), **options):
        """A server on this same host is reached through the mirror, if the host has one.

        If the server is a preloaded peer.py, nothing is sent before it has accepted. An early FIN,
        or a gap in early bytes, would leave the connection to the kernel.
        """
        options |= {"port": port, "flags": (*flags, *server._marks_flag(port))}
        by_mirror = server.host is self.host and self.host.has_mirror
        address = MIRROR if by_mirror else server.host.address
        return self.start_peer("connect", address, role, size, **options)

    def _marks(self, port):
        return self.host.directory / f"accepted-on-{port}"

    def _marks_flag(self, port):
        return ("--marks", self._marks(port)) if self._marks(port).exists() else ()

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
    return attach(make_pair(lab, netdev, *options), netdev, stacks, *options)


def make_pair(lab, netdev, *options):
    """Returns two hosts that suit `netdev`. Only memif's have their daemons yet."""
    if netdev == "memif":
        return memif_pair(lab, *options)
    pair = veth_pair(lab)
    for host in pair.ends if netdev == "packet" else ():
        host.disable_offloads(host.link)
    return pair


def start_accel(host, netdev, *options):
    if host.daemon:
        return host.daemon
    steering = ("--steering", "xdp") if netdev == "xdp" else ()
    start = {"tc": share_link, "xdp": share_link, "packet": own_link}[netdev]
    return start(host, *steering, *options)


def attach(pair, netdev, stacks, *options):
    ends = [End(host, stack == "accel") for host, stack in zip(pair.ends, stacks.split("-"))]
    for end in ends:
        if end.accel:
            start_accel(end.host, netdev, *options)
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
