"""A hand-back loses no byte when the kernel has too little room for the connection's queues."""

import os
import random
import signal

import pytest

from lab import Daemon, share_link, veth_pair, wait_for
from support.ends import MIB, PORT
from support.frames import TCP, Forger, checksummed, with_u16
from support.restarts import LISTEN, Actor, receive

HAND_BACK = "sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, {})"
DATA = random.Random(1).randbytes(MIB)
SAME_DATA = f"import random; data = random.Random(1).randbytes({MIB})"
UNREAD = 50_000
TCP_WINDOW = TCP + 14


def start_short_of_memory(lab):
    """Returns both hosts. The first one's acceld has programs/tcp_memory.c preloaded."""
    host, other = veth_pair(lab).ends
    library = host.build.shim.parent / "tests/e2e/programs/tcp-memory.so"
    assert library.exists(), "run scripts/build.sh first, or set ACCEL_BUILD"

    def start_daemon(*options):
        process = host.start(host.daemon_command(*options), env={"LD_PRELOAD": str(library)})
        host.daemon = Daemon(process, host.build, host.socket)
        host.daemon.wait_until_ready()
        return host.daemon

    host.start_daemon = start_daemon
    share_link(host)
    return host, other


@pytest.mark.parametrize("room", (0, MIB // 2), ids=("for nothing", "for half the unsent bytes"))
def test_connection_goes_on_in_accel_and_can_move_later(lab, room):
    host, other = start_short_of_memory(lab)
    host.sysctl("net.ipv4.tcp_wmem", f"4096 {4 * MIB} {4 * MIB}")
    actor, peer = Actor(host), Actor(other)
    actor.do(SAME_DATA, LISTEN)
    peer.do(SAME_DATA, f"sock = socket.create_connection(('{host.address}', {PORT}))")
    actor.do("sock, _ = listener.accept()")
    expect = "assert sock.recv({0}, socket.MSG_WAITALL) == data[:{0}]".format

    def hand_back_with_full_queues(priority):
        peer.do(f"sock.sendall(data[:{UNREAD}])")
        actor.do(f"sock.recv({UNREAD}, socket.MSG_PEEK | socket.MSG_WAITALL)", "sock.sendall(data)")
        actor.do(HAND_BACK.format(priority), expect(UNREAD))
        peer.do(expect(MIB))

    # A small receive buffer keeps most of the bytes unsent.
    peer.do("sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)")
    (host.directory / "tcp-memory").write_text(str(room))
    hand_back_with_full_queues(1)
    host.daemon.wait_for_stats(hand_back_failures=1, connections_handed_back=0)
    assert "net.ipv4.tcp_mem" in host.daemon.process.errors

    (host.directory / "tcp-memory").unlink()
    hand_back_with_full_queues(2)
    host.daemon.wait_for_stats(hand_back_failures=1, handed_back_option=1)


def stall_with_unread_bytes(lab):
    """Returns a host whose kernel has no memory, and a program on it whose `sock` holds b'kept'."""
    host, other = start_short_of_memory(lab)
    actor, peer = Actor(host), Actor(other)
    actor.do(LISTEN)
    peer.do(f"sock = socket.create_connection(('{host.address}', {PORT}))", "sock.sendall(b'kept')")
    actor.do("sock, _ = listener.accept()", "sock.recv(1, socket.MSG_PEEK)")
    (host.directory / "tcp-memory").write_text("0")
    return host, actor


def test_program_that_is_given_the_socket_waits_for_the_shortage_to_pass(lab):
    host, actor = stall_with_unread_bytes(lab)

    actor.begin("assert subprocess.check_output(['head', '-c4'], stdin=sock) == b'kept'")
    wait_for(lambda: "tcp_mem" in host.daemon.process.errors, "a hand-back to fail")
    (host.directory / "tcp-memory").unlink()

    actor.finish()
    assert host.daemon.wait_for_stats(connections_handed_back=1)["hand_back_failures"] > 0


def test_failed_hand_back_leaves_the_options_as_they_were(lab):
    host, actor = stall_with_unread_bytes(lab)
    actor.do(HAND_BACK.format(1))
    host.daemon.wait_for_stats(hand_back_failures=1)

    actor.do("assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR) == 1")
    actor.do("assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT) == 0")


def test_calls_that_give_the_socket_away_fail_while_the_shortage_lasts(lab):
    host, actor = stall_with_unread_bytes(lab)
    actor.do("import ctypes, errno", "libc = ctypes.CDLL(None, use_errno=True)")
    actor.do("here, there = socket.socketpair()")
    send = "socket.send_fds(here, [b'x'], [sock.fileno()])"

    actor.do("assert not libc.fdopen(sock.fileno(), b'r') and ctypes.get_errno() == errno.ENOMEM")
    actor.do("assert libc.dprintf(sock.fileno(), b'x') < 0 and ctypes.get_errno() == errno.ENOMEM")
    actor.do(f"try: {send}", "except OSError as error: refusal = error.errno")
    actor.do("assert refusal == errno.ENOMEM")
    assert host.daemon.stats()["connections_handed_back"] == 0

    (host.directory / "tcp-memory").unlink()
    actor.do(send, "assert os.read(socket.recv_fds(there, 1, 1)[1][0], 9) == b'kept'")
    host.daemon.wait_for_stats(handed_back_passed=1)


def test_stop_waits_for_the_shortage_to_pass(lab):
    host, actor = stall_with_unread_bytes(lab)
    daemon = host.daemon.process
    os.kill(daemon.pid, signal.SIGTERM)
    wait_for(lambda: "tcp_mem" in daemon.errors, "a hand-back to fail")
    (host.directory / "tcp-memory").unlink()

    assert daemon.wait() == 0
    assert "handed 1 connections to the kernel, and had to reset 0" in daemon.errors
    actor.do("assert sock.recv(9) == b'kept'")


def test_long_queue_moves_while_the_peers_window_and_segments_are_small(lab):
    host, other = veth_pair(lab).ends
    share_link(host)
    host.sysctl("net.ipv4.tcp_wmem", f"4096 {2 * MIB} {2 * MIB}")
    other.sysctl("net.ipv4.tcp_window_scaling", 0)
    other.run(["ip", "link", "set", other.link, "mtu", "576"])
    actor = Actor(host)
    actor.do(SAME_DATA, LISTEN)
    with Forger(host, other) as forger:
        actor.do("sock, _ = listener.accept()")
        # The forged segment sets a window of 100 bytes. The real peer has not sent its byte yet, so
        # it ignores the segments that acknowledge that byte, and the window stays small.
        forger.send(checksummed(with_u16(forger.first_segment(b"x"), TCP_WINDOW, 100)))
        actor.do("assert sock.recv(1) == b'x'", "sock.sendall(data)", HAND_BACK.format(1))
        host.daemon.wait_for_stats(connections_handed_back=1, hand_back_failures=0)

        forger.connection.sendall(b"x")
        assert receive(forger.connection, MIB) == DATA
