"""What a client sends on the control socket cannot hold acceld up."""

import signal
import socket
import struct

import pytest

from support.slow_files import STATS, lingering_connection


@pytest.mark.parametrize("place", ("received", "in an unread message", "one too many"))
def test_a_lingering_socket_is_dropped_without_waiting(lab, place):
    host = lab.host("alone")
    daemon = host.start_daemon()
    with host.entered(), socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.connect(str(host.socket))
            # Stopped, so that acceld is left with the last descriptor.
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
    # The answer to another version shows this one's, and the size of a message.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
        control.connect(str(host.socket))
        control.send(bytes(8))
        refusal = control.recv(65536)
    request = (refusal[:4] + struct.pack("iI", 0, STATS)).ljust(len(refusal), b"\0")

    daemon.process.send_signal(signal.SIGSTOP)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.connect(str(host.socket))
            control.send(request)
    finally:
        daemon.process.send_signal(signal.SIGCONT)

    assert [daemon.stats()["control_errors"] for _ in range(2)] == [1, 1]
