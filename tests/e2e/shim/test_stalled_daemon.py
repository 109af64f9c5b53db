"""With default settings, no call waits for an acceld that is stopped, and none leaves harm behind.

Nothing here is timed. A call that waited without a bound would not return, since acceld stays
stopped until it has.
"""

import contextlib
import os
import select
import signal
import socket

import pytest

from lab import wait_for
from support import protocol
from support.ends import PORT, make_pair, start_accel
from support.links import freeze
from support.members import OFFER
from support.relatives import Relative
from support.restarts import LISTEN, receive

STALL = "acceld does not answer"
ECHO = "sock.sendall(sock.recv(100))"
ESTABLISHED = 1
STATE = "sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)[0]"


def assert_echoes(peer, relative, times):
    relative.begin(f"for _ in range({times}): {ECHO}")
    for _ in range(times):
        peer.sendall(b"ping")
        assert receive(peer, 4) == b"ping"
    relative.finish()


class Scene:
    """A process whose `sock` is on the fast path, and the kernel socket at the other end."""

    def __init__(self, lab, env=None):
        lab.takeover = ""
        self.pair = make_pair(lab, "packet")
        start_accel(self.pair.server, "packet")
        self.daemon = self.pair.server.daemon
        self.parent = Relative.start(self.pair.server, {"ACCEL_LOG": "error"} | (env or {}))
        self.parent.do(LISTEN)
        with self.pair.client.entered():
            self.peer = socket.create_connection((self.pair.server.address, PORT), timeout=20)
        self.parent.do("sock = listener.accept()[0]")
        wait_for(self._is_accelerated, "the fast path to carry the connection")

    def _is_accelerated(self):
        self.assert_echoes(self.parent, 200)
        return self.daemon.stats()["rx_bytes"]

    def assert_echoes(self, relative, times=1):
        assert_echoes(self.peer, relative, times)

    def stalls(self):
        return self.parent.process.errors.count(STALL)

    @contextlib.contextmanager
    def stopped(self):
        """Also asserts that a wait has run out, and that no other began afterwards."""
        before = self.stalls()
        freeze(self.daemon.process.pid)
        try:
            yield
            assert self.stalls() == before + 1
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)


@pytest.fixture
def scene(lab):
    scene = Scene(lab)
    with scene.peer:
        yield scene


def test_child_uses_and_holds_a_connection_that_acceld_has_not_heard_of(scene):
    with scene.stopped():
        child = scene.parent.fork("child")
        scene.assert_echoes(scene.parent)
        scene.parent.do("sock.close()")
        scene.assert_echoes(child)
        grandchild = child.fork("grandchild")
        child.begin("os._exit(0)")
        scene.parent.do("os.wait()")
        scene.assert_echoes(grandchild)

    # The parent holds nothing any more, so it has left the arena.
    wait_for(lambda: str(grandchild.pid) in scene.daemon.control("programs").stdout, "adoption")
    scene.daemon.wait_for_stats(processes=1, control_errors=0)
    scene.assert_echoes(grandchild)
    os.kill(grandchild.pid, signal.SIGKILL)
    assert scene.peer.recv(1) == b""
    scene.daemon.wait_for_stats(processes=0, connections_handed_back=0)


@pytest.mark.parametrize("drains", (False, True), ids=("goes on", "drains"))
def test_child_outlives_its_parent_and_a_drain_that_acceld_hears_of_first(scene, drains):
    path = scene.pair.server.socket
    version = protocol.learn_version(protocol.connect(path))
    with protocol.connect(path) as operator:
        operator.send(protocol.request(version, protocol.STATS))
        operator.recv(protocol.LONGEST_REPLY)
        with scene.stopped():
            # These fill more rounds of acceld's loop than the parent's end and the drain take.
            for _ in range(1100):
                protocol.connect(path).close()
            # These are more than one process may have control connections.
            scene.parent.do("for _ in range(260): os.waitpid(os.fork() or os._exit(0), 0)")
            child = scene.parent.fork("child")
            scene.parent.begin("os._exit(0)")
            os.waitid(os.P_PID, scene.parent.pid, os.WEXITED | os.WNOWAIT)
            if drains:
                operator.send(protocol.request(version, protocol.DRAIN, 1))

    scene.daemon.wait_for_stats(processes=int(not drains), connections_handed_back=int(drains))
    scene.assert_echoes(child)
    child.do("sock.close()")
    assert scene.peer.recv(1) == b""


def test_withdrawn_request_keeps_no_socket_open_and_is_never_carried_out(scene):
    listeners = scene.daemon.stats()["listeners"]
    with scene.stopped():
        for _ in range(2):
            scene.parent.do(f"socket.create_server((ADDRESS[0], {PORT + 1})).close()")
        scene.parent.do(f"other = socket.create_server((ADDRESS[0], {PORT + 2}))")

    # acceld answers in order, so it has met the withdrawn request once the state is no estimate.
    round_trip = "sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 72)[68:]"
    wait_for(lambda: any(scene.parent.ask(round_trip)), "acceld to answer the process again")
    stats = scene.daemon.stats()
    assert (stats["listeners"], stats["control_errors"]) == (listeners, 0)


def test_queries_and_waits_work_without_acceld(scene):
    with scene.stopped():
        assert scene.parent.ask(STATE) == ESTABLISHED
        scene.parent.do("sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)")
        # Each of these waits needs a doorbell, which only acceld can make.
        scene.parent.do("events = select.epoll(); events.register(sock, select.EPOLLIN)")
        scene.parent.do("quiet = os.pipe()[0]")
        for wait in ("events.poll(20)", "select.select([sock, quiet], [], [], 20)[0]"):
            scene.parent.begin(f"assert {wait}; {ECHO}")
            scene.peer.sendall(b"ping")
            assert receive(scene.peer, 4) == b"ping"
            scene.parent.finish()

    scene.assert_echoes(scene.parent)
    assert scene.daemon.stats()["connections_handed_back"] == 0


def test_closed_socket_has_no_event_once_the_child_that_held_it_has_ended(scene):
    scene.parent.do("events = select.epoll(); events.register(sock, select.EPOLLIN)")
    with scene.stopped():
        scene.parent.do("os.waitpid(os.fork() or os._exit(0), 0)")
        scene.peer.sendall(b"unread")
        assert scene.parent.ask("events.poll(20)")
        scene.parent.do("sock.close()")
        assert scene.parent.ask("events.poll(0)") == []


def test_full_control_connection_holds_up_no_call(scene):
    with scene.stopped():
        # Each of these sockets is left to the kernel, and acceld is told so.
        scene.parent.do(
            "for _ in range(1000):",
            "  with socket.socket() as other:",
            "    other.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1); other.listen()",
        )
        child = scene.parent.fork("child")
        scene.assert_echoes(child)

    scene.daemon.wait_for_stats(processes=2, control_errors=0)
    scene.assert_echoes(child)


def test_process_that_gives_up_its_rights_meanwhile_is_accelerated_later(pair, dial):
    """The control socket is out of its reach then, so it needs the late answer with its ticket."""
    daemon = pair.server.daemon
    pair.server.takeover = ""
    freeze(daemon.process.pid)
    try:
        program = Relative.start(pair.server, {"ACCEL_REQUIRE": "", "ACCEL_LOG": "error"})
        program.do(LISTEN, "os.setgid(NOBODY); os.setuid(NOBODY)")
        assert program.process.errors.count(STALL) == 1
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    peer = dial()
    program.do("sock = listener.accept()[0]")

    wait_for(lambda: assert_echoes(peer, program, 200) or daemon.stats()["rx_bytes"], "a takeover")


@pytest.mark.parametrize("unread", (b"", b"unread"))
def test_close_takes_effect_while_an_offer_of_the_socket_lies_unread(lab, unread):
    """The test stands in for an acceld that stops between a ping and the offer that follows."""
    host = lab.host("alone")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as daemon:
        daemon.bind(str(host.socket))
        daemon.listen()
        program = Relative.start(host, {"ACCEL_REQUIRE": "", "ACCEL_TAKEOVER": ""})
        program.do(LISTEN)
        with host.entered():
            peer = socket.create_connection((host.address, PORT), timeout=20)
        program.do("sock = listener.accept()[0]", "events = select.epoll()")
        program.do("events.register(sock, select.EPOLLIN | select.EPOLLOUT); events.poll(0)")
        controls = []

        def has_offered():
            assert_echoes(peer, program, 40)
            for ready in select.select([daemon, *controls], [], [], 0)[0]:
                if ready is daemon:
                    controls.append(daemon.accept()[0])
                elif protocol.header_of(ready.recv(100, socket.MSG_PEEK)).op == OFFER:
                    return True
                else:
                    ready.send(ready.recv(100))
            return False

        # The shim sends its offer only if the answer to its ping is fresh.
        wait_for(has_offered, "an offer", longest_pause=0.002)
        peer.sendall(unread)
        program.do(f"assert not {unread} or readable(sock)", "sock.close()")

        assert program.ask("events.poll(0)") == []
        with peer, pytest.raises(ConnectionResetError) if unread else contextlib.nullcontext():
            assert peer.recv(1) == b""


def test_thread_is_pinned_once_acceld_answers(lab):
    scene = Scene(lab, {"ACCEL_PIN": ",".join(map(str, os.sched_getaffinity(0)))})
    with scene.peer:
        with scene.stopped():
            child = scene.parent.fork("child")
            child.do("readable(sock, 0.01)")

        def are_pinned():
            for relative in (scene.parent, child):
                relative.do("readable(sock, 0.05)")
            return scene.daemon.stats()["threads_pinned"] == 2

        wait_for(are_pinned, "both processes to be pinned")
