"""A malformed or corrupt frame is dropped and counted, and harms no connection."""

import random
import socket

import pytest

from support import frames
from support.ends import KIB, NETDEVS, assert_verified, make_ends
from support.frames import IP, IP_LENGTH, TCP, Forger, checksummed, with_bytes, with_u16

PAYLOAD = b"never to be read"


def flipped(frame, offset):
    return with_bytes(frame, offset, bytes([frame[offset] ^ 0x04]))


def with_data_offset(frame, words):
    return checksummed(with_bytes(frame, frames.TCP_DATA_OFFSET, bytes([words << 4])))


def with_ip_length(frame, length):
    return checksummed(with_u16(frame, IP_LENGTH, length))


# Each turns a segment that would be accepted into one that must not be.
DAMAGE = {
    "dropped_checksum": {
        "payload bit": lambda frame: flipped(frame, len(frame) - 1),
        "TCP checksum bit": lambda frame: flipped(frame, frames.TCP_CHECKSUM),
        "IP checksum bit": lambda frame: flipped(frame, frames.IP_CHECKSUM),
    },
    "dropped_malformed": {
        "TCP header under 20 bytes": lambda frame: with_data_offset(frame, 4),
        "TCP header longer than the packet": lambda frame: with_data_offset(frame, 15),
        "IP length beyond the frame": lambda frame: with_ip_length(frame, 1400),
        "IP length within the TCP header": lambda frame: with_ip_length(frame, 30),
        "frame cut short": lambda frame: frame[:-4],
    },
}


def assert_still_echoes(connection):
    connection.sendall(b"the true stream")
    connection.shutdown(socket.SHUT_WR)
    with connection.makefile("rb") as reply:
        assert reply.read() == b"the true stream"


@pytest.fixture(params=NETDEVS)
def echo_ends(lab, request):
    server, client = make_ends(lab, request.param, "accel-linux")
    server.listen("echo_until_gone", flows=0)
    return server, client


def test_undamaged_frame_is_accepted(echo_ends):
    """Without this, the tests below could pass on frames that were never good."""
    server, client = echo_ends
    with Forger(server.host, client.host) as forger:
        server.host.daemon.wait_for_stats(connections_opened=1)
        forger.send(forger.first_segment(PAYLOAD))
        server.host.daemon.wait_for_stats(
            rx_bytes=len(PAYLOAD), dropped_malformed=0, dropped_checksum=0
        )


@pytest.mark.parametrize("counter", DAMAGE)
def test_damaged_frames_are_counted(echo_ends, counter):
    server, client = echo_ends
    daemon = server.host.daemon
    with Forger(server.host, client.host) as forger:
        daemon.wait_for_stats(connections_opened=1)
        for count, (name, damage) in enumerate(DAMAGE[counter].items(), start=1):
            print("sending:", name)
            forger.send(damage(forger.first_segment(PAYLOAD)))
            daemon.wait_for_stats(rx_bytes=0, **{counter: count})
        assert_still_echoes(forger.connection)
    server.assert_carried(connections=1, received=15, sent=15)


def test_unfinished_checksum_is_refused_on_a_dpdk_port(lab):
    """A peer on a veth leaves only the pseudo-header's sum. From a wire, that is corruption."""
    server, client = make_ends(lab, "memif", "accel-linux")
    server.listen("echo")
    with Forger(server.host, client.host) as forger:
        server.host.daemon.wait_for_stats(connections_opened=1)
        frame = forger.first_segment(PAYLOAD)
        unfinished = frames.ones_complement_sum(frames.pseudo_header(frame))
        forger.send(with_u16(frame, frames.TCP_CHECKSUM, unfinished))
        server.host.daemon.wait_for_stats(rx_bytes=0, dropped_checksum=1)
        assert_still_echoes(forger.connection)


def mutated(frame, chance):
    """Changes anything but the addresses and ports, so it still goes to the same socket."""
    offsets = [*range(IP, frames.IP_ADDRESSES), *range(frames.TCP_SEQ, len(frame))]
    for offset in chance.sample(offsets, chance.randint(1, 4)):
        frame = with_bytes(frame, offset, chance.randbytes(1))
    frame = checksummed(frame)
    return frame[:chance.randrange(TCP, len(frame))] if chance.random() < 0.2 else frame


def test_random_damage_spares_other_connections(echo_ends):
    server, client = echo_ends
    chance = random.Random(1)
    bystander = client.connect(server, "exchange_when_told", 256 * KIB)
    bystander.wait_for_text("connected")
    # A mutant with right checksums may well reset its own connection, so there are several.
    for _ in range(20):
        with Forger(server.host, client.host) as forger:
            for _ in range(100):
                forger.send(mutated(forger.first_segment(PAYLOAD), chance))

    bystander.tell("go\n")
    assert_verified(bystander, 256 * KIB)
    assert_verified(client.connect(server, "exchange", 256 * KIB), 256 * KIB)
    stats = server.host.stats()
    assert stats["rx_bytes"] >= 512 * KIB
    assert stats["dropped_malformed"] > 0
    assert stats["fastpath_restarts"] == 0
