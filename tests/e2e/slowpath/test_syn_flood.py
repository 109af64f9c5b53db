"""A flood of SYNs that are never completed keeps no real client out, and takes bounded memory."""

import socket
import struct
from ipaddress import ip_network

import pytest

from lab.waiting import TIMEOUT
from support import frames, procfs
from support.ends import KIB, PORT, assert_verified, make_ends

SOURCES = ip_network("198.19.0.0/16")
# A listener holds no more than its backlog, so it takes several to reach the daemon's limit.
LISTENING_PORTS = range(PORT, PORT + 6)
# This listener's connections are handed back. They must go on in the kernel, although their
# segments look like answers to SYN cookies.
HANDING_BACK = PORT + 1
BURST = 120  # well within every queue on the way
BURSTS = 400
HALF_OPEN_LIMIT = 16_384
MEMORY_LIMIT_KIB = 32 * KIB
SIZE, FLOWS = 256 * KIB, 4
SYN = 0x02


def syn(source, destination, port):
    """An IP packet, with an MSS option."""
    ip = struct.pack("!BxH4xBB2x", 0x45, 44, 64, socket.IPPROTO_TCP)
    tcp = struct.pack("!HHI4xBBH4xBBH", 40_000, port, int(source), 6 << 4, SYN, 65_535, 2, 4, 1460)
    frame = bytes(frames.IP) + ip + source.packed + socket.inet_aton(destination) + tcp
    return frames.checksummed(frame)[frames.IP:]


def flood(server, client):
    """Yields after each burst, once an older connection has had an echo. That sets the pace."""
    # The answers end at the client's host, which does not forward.
    server.ip(f"route add {SOURCES} via {client.address}")
    with client.entered():
        raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
        older = socket.create_connection((server.address, PORT), TIMEOUT)
    sources = SOURCES.hosts()
    with raw, older:
        for burst in range(BURSTS):
            older.sendall(b"?")
            assert older.recv(1) == b"?"
            yield burst
            for port in list(LISTENING_PORTS) * (BURST // len(LISTENING_PORTS)):
                raw.sendto(syn(next(sources), server.address, port), (server.address, 0))


def resident_kib(daemon):
    return sum(map(procfs.resident_kib, daemon.pids()))


@pytest.mark.parametrize("netdev", ("packet", "memif"))
def test_real_client_gets_in_by_cookie(lab, netdev):
    server, client = make_ends(lab, netdev, "accel-linux")
    daemon = server.host.daemon
    for number in LISTENING_PORTS:
        role = "echo_and_pass_on" if number == HANDING_BACK else "echo"
        server.listen(role, SIZE, flows=0, port=number)
    daemon.wait_for_stats(listeners=len(LISTENING_PORTS))
    memory_before = resident_kib(daemon)

    half_open = []
    for burst in flood(server.host, client.host):
        half_open.append(daemon.stats()["connections_half_open"])
        if burst == BURSTS // 2:
            streams = [
                client.connect(server, "exchange", SIZE, flows=FLOWS, port=number)
                for number in (PORT, HANDING_BACK)
            ]

    for stream in streams:
        assert_verified(stream, SIZE, FLOWS)
    growth = resident_kib(daemon) - memory_before
    print(f"at most {max(half_open)} half-open, in {growth} KiB")
    assert max(half_open) == HALF_OPEN_LIMIT
    assert growth <= MEMORY_LIMIT_KIB
    stats = daemon.wait_for_stats(
        connections_opened=1 + 2 * FLOWS,
        syn_cookies_accepted=2 * FLOWS,
        connections_handed_back=FLOWS,
    )
    assert stats["rx_bytes"] > FLOWS * SIZE
    assert stats["syn_cookies_sent"] > BURST * BURSTS // 2
    assert server.host.kernel_counter("TcpPassiveOpens") == 0
