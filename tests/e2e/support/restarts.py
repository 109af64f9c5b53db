"""Helpers and fixtures for tests that hold a program at a chosen point while acceld restarts."""

import signal
import socket
import sys

import pytest

from lab.netdevs import TAP
from support.ends import PORT, PROGRAMS, make_pair, start_accel

LISTEN = "listener = socket.create_server(ADDRESS)"


class Actor:
    """programs/actor.py under the shim: it runs the lines of Python that a test sends it."""

    def __init__(self, host, env=None):
        command = [sys.executable, "-I", PROGRAMS / "actor.py", host.address, PORT]
        self.process = host.start(command, shim=True, env={"ACCEL_REQUIRE": ""} | (env or {}))
        self.lines = 0

    def begin(self, *lines):
        self.lines += 1
        self.process.tell("\\n".join(lines) + "\n")

    def finish(self):
        self.process.wait_for_text(f"did {self.lines}.")

    def do(self, *lines):
        self.begin(*lines)
        self.finish()


def restart(host, number=signal.SIGTERM):
    status = host.daemon.process.stop(number)
    assert status == (-number if number == signal.SIGKILL else 0)
    assert "had to reset 0" in host.daemon.process.errors or not host.daemon.process.errors
    daemon = host.start_daemon_again()
    daemon.wait_for_stats(link_up=1)
    return daemon


def stop_serving(host):
    """Stops acceld. A --port would then carry nothing at all, so there it only drains."""
    if host.link == TAP:
        assert host.daemon.control("drain").returncode == 0
    else:
        host.daemon.stop()


def receive(sock, length):
    data = b""
    while len(data) < length and (block := sock.recv(length - len(data))):
        data += block
    return data


@pytest.fixture(name="netdev")
def netdev_fixture():
    """A test chooses another by a parameter of this name, as `on_port` does."""
    return "tc"


@pytest.fixture(name="pair")
def pair_fixture(lab, netdev):
    pair = make_pair(lab, netdev)
    start_accel(pair.server, netdev)
    return pair


@pytest.fixture(name="dial")
def dial_fixture(pair):
    """Returns a function that connects to the server, by a kernel socket on the client's host."""
    socks = []

    def dial(port=PORT):
        with pair.client.entered():
            socks.append(socket.create_connection((pair.server.address, port), timeout=20))
        return socks[-1]

    yield dial
    for sock in socks:
        sock.close()


@pytest.fixture(name="served")
def served_fixture(pair, dial):
    """Returns an Actor that has `listener` and an accelerated `sock`, and the peer's socket."""
    actor = Actor(pair.server)
    actor.do(LISTEN)
    peer = dial()
    actor.do("sock, _ = listener.accept()")
    pair.server.daemon.wait_for_stats(connections_opened=1)
    return actor, peer
