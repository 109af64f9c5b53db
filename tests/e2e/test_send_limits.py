"""How much a writer can queue for a peer that does not read."""

import fcntl
import inspect
import select
import struct

import pytest

from restarts import LISTEN, Actor
from restarts import dial_fixture, pair_fixture  # noqa: F401

LOWAT = 16384
LARGEST_PACKET = 65536


def fill(sock):
    """Writes until the socket stays unwritable. Returns the bytes written, and those unsent."""
    written = 0
    sock.setblocking(False)
    while select.select([], [sock], [], 0.05)[1]:
        written += sock.send(bytes(1 << 20))
    unsent = fcntl.ioctl(sock, 0x894B, bytes(4))  # SIOCOUTQNSD
    return written, struct.unpack("i", unsent)[0]


def serve(host, dial):
    actor = Actor(host)
    actor.do("import fcntl, select, struct", *inspect.getsource(fill).splitlines())
    actor.do(LISTEN)
    peer = dial()
    actor.do("sock, _ = listener.accept()")
    return actor, peer


@pytest.mark.parametrize("own_limit", (0, 16 * LOWAT), ids=("sysctl", "option over the sysctl"))
def test_limit_on_unsent_bytes(pair, dial, own_limit):
    pair.server.sysctl("net.ipv4.tcp_notsent_lowat", LOWAT)
    actor, _ = serve(pair.server, dial)
    limit = own_limit or LOWAT
    actor.do(f"sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, {own_limit})")

    actor.do("_, unsent = fill(sock)", f"assert 0 < unsent <= {limit + LARGEST_PACKET}, unsent")
    actor.do(f"assert unsent >= {limit // 2}, unsent")

    pair.server.daemon.wait_for_stats(connections_opened=1, connections_handed_back=0)
