"""How much a writer can queue for a peer that does not read."""

import fcntl
import inspect
import select
import struct

import pytest

from support.restarts import LISTEN, Actor, restart

LOWAT = 16384
LARGEST_PACKET = 65536


def fill(sock):
    """Writes until the socket stays unwritable, and returns how many bytes are unsent."""
    sock.setblocking(False)
    while True:
        unsent = fcntl.ioctl(sock, 0x894B, bytes(4))  # SIOCOUTQNSD
        if not select.select([], [sock], [], 0.05)[1]:
            return struct.unpack("i", unsent)[0]
        sock.send(bytes(1 << 20))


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

    actor.do("unsent = fill(sock)", f"assert 0 < unsent <= {limit + LARGEST_PACKET}, unsent")
    actor.do(f"assert unsent >= {limit // 2}, unsent")

    pair.server.daemon.wait_for_stats(connections_opened=1, connections_handed_back=0)


@pytest.mark.parametrize("cause", ("option", "stop"))
def test_hand_back_leaves_no_more_room_than_a_new_kernel_connection_has(pair, dial, cause):
    actor, _ = serve(pair.server, dial)
    if cause == "option":
        actor.do("sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 1)")
        pair.server.daemon.wait_for_stats(connections_handed_back=1)
    else:
        restart(pair.server)
        actor.do("sock.send(b'x')")

    actor.do("size = sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)")
    actor.do("assert 64 << 10 <= size <= 128 << 10, size")
    # The kernel is free to grow it. This is SO_BUF_LOCK.
    actor.do("assert sock.getsockopt(socket.SOL_SOCKET, 72) == 0")
