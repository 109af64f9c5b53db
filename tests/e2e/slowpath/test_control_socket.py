"""What a client sends on the control socket cannot hold acceld up."""

import errno
import signal
import socket
import struct

import pytest

from support import protocol
from support.protocol import HEADER, STATS
from support.slow_files import lingering_connection


@pytest.mark.parametrize("place", ("received", "in an unread message", "one too many"))
def test_a_lingering_socket_is_dropped_without_waiting(lab, place):
    host = lab.host("alone")
    daemon = host.start_daemon()
    with host.entered(), socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.connect(str(host.socket))
            # acceld is stopped until we have closed our copy, so that it holds the last reference.
            daemon.process.send_signal(signal.SIGSTOP)
            try:
                with lingering_connection(listener) as connection:
                    if place == "in an unread message":
                        control.send(b"x")
                    padding = [listener.fileno()] * (3 if place == "one too many" else 0)
                    socket.send_fds(control, [b"x"], [*padding, connection.fileno()])
            finally:
                daemon.process.send_signal(signal.SIGCONT)

        daemon.wait_for_stats(control_errors=1)


def test_a_client_that_ends_before_its_reply_is_no_error(lab):
    host = lab.host("alone")
    daemon = host.start_daemon()
    request = protocol.request(protocol.learn_version(protocol.connect(host.socket)), STATS)

    daemon.process.send_signal(signal.SIGSTOP)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.connect(str(host.socket))
            control.send(request)
    finally:
        daemon.process.send_signal(signal.SIGCONT)

    assert [daemon.stats()["control_errors"] for _ in range(2)] == [1, 1]


def test_a_request_with_the_wrong_length_ends_its_connection(lab):
    host = lab.host("alone")
    daemon = host.start_daemon()
    version = protocol.learn_version(protocol.connect(host.socket))
    good = protocol.request(version, protocol.SOCKETS)
    body = good[HEADER.size:]
    bad = [
        good[:HEADER.size - 1],
        good[:-1],
        good + b"\0",
        HEADER.pack(version, 0, protocol.SOCKETS, 0, 0) + body,
        protocol.message(version, protocol.SOCKETS),
        protocol.message(version, protocol.SOCKETS, body * 1000),
        protocol.message(version, STATS, body),
    ]

    for request in (good, *bad):
        with protocol.connect(host.socket) as control:
            control.send(request)
            assert bool(control.recv(protocol.LONGEST_REPLY)) == (request is good)
    assert daemon.stats()["control_errors"] == 1 + len(bad)


def test_a_client_of_protocol_4_is_told_of_the_mismatch(lab):
    host = lab.host("alone")
    host.start_daemon()
    with protocol.connect(host.socket) as control:
        # Its messages had no length field, and all were over a kilobyte long.
        control.send(struct.pack("IiI1200x", 4, 0, protocol.ATTACH))
        version, result = struct.unpack_from("Ii", control.recv(protocol.LONGEST_REPLY))

    assert version > 4 and result == -errno.EPROTO
