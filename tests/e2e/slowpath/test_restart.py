"""acceld stops, is drained or is killed, and comes back, while programs go on.

A process is "absent" from when a new acceld starts until the process rejoins.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import sys

import pytest

from compare import nginx, redis
from lab import Daemon, share_link, veth_pair, wait_for
from programs.peer import two_periods
from support.ends import PORT, PROGRAMS, End, make_ends, on_port
from support.restarts import Actor, receive, restart, stop_serving

FAULTS = 20
STREAM = two_periods(2)


class Steady:
    def __init__(self, client, server):
        command = [sys.executable, "-B", PROGRAMS / "steady.py", server.host.address, PORT]
        self.process = client.host.start(command, shim=client.accel)
        self.rounds = self.connections = 0

    def add(self, connections):
        """Returns once every connection so far has been answered again."""
        self.rounds += 1
        self.connections += connections
        self.process.tell(f"{connections}\n")
        self.process.wait_for_text(f"round {self.rounds}.")

    def wait_until_carried(self, host):
        """Waits until the fast path has all the long connections, the older ones included."""

        def carried():
            self.process.require_running()
            stats = host.stats()
            live = stats["connections"] - stats["connections_time_wait"]
            return live >= self.connections and stats["rx_bytes"]

        wait_for(carried, f"accel to carry {self.connections} connections")

    def finish(self):
        self.process.tell("\n")
        output = self.process.finish()
        assert f"kept {self.connections}\n" in output and "short connections 0\n" not in output


def test_twenty_kills_of_the_fast_path_and_twenty_restarts_lose_nothing(lab):
    server, client = make_ends(lab, "tc", "accel-linux")
    host = server.host
    server.listen("echo", flows=0)
    load = Steady(client, server)

    for _ in range(FAULTS):
        load.add(2)
        load.wait_until_carried(host)
        before = host.stats()
        os.kill(before["fastpath_pid"], signal.SIGKILL)
        host.daemon.wait_for_stats(fastpath_restarts=1, cores_active=1, link_up=1)
        load.add(0)
        assert host.stats()["rx_bytes"] > before["rx_bytes"]
        assert host.stats()["connections_handed_back"] == 0
        old = host.daemon.process
        restart(host)
        assert "connections to the kernel, and had to reset 0" in old.errors

    load.finish()


def test_restarts_with_accel_at_both_ends(lab):
    server, client = make_ends(lab, "memif", "accel-accel")
    server.listen("echo", flows=0)
    load = Steady(client, server)

    for host in (server.host, client.host, server.host):
        wait_for(lambda: server.host.stats()["listeners"], "the listener to be back")
        for end in (server, client):
            end.host.daemon.wait_for_stats(link_up=1)
        opened = host.stats()["connections_opened"]
        wait_for(lambda: host.stats()["connections_opened"] > opened, "accel to take new ones")
        load.add(2)
        old = host.daemon.process
        restart(host)
        assert "connections to the kernel, and had to reset 0" in old.errors

    load.finish()


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_drain_and_resume(lab, netdev):
    server, client = make_ends(lab, netdev, "accel-linux")
    daemon = server.host.daemon
    server.listen("echo", flows=0)
    load = Steady(client, server)

    # With over 256 connections the drain is gradual: it hands them back one at a time.
    for times, connections in enumerate((3, 300), start=1):
        load.add(connections)
        load.wait_until_carried(server.host)
        report = json.loads(daemon.control("drain", "--json").stdout)
        assert report["handed_back"] >= connections and report["reset"] == 0
        assert "drained" in daemon.control("status").stderr
        carried = daemon.wait_for_stats(programs=0, listeners=0, drained=1)["rx_bytes"]
        load.add(1)
        assert daemon.stats()["rx_bytes"] == carried

        assert daemon.control("resume").returncode == 0
        daemon.wait_for_stats(programs_rejoined=times, listeners=int(netdev != "tc"), drained=0)
        load.add(1)
        wait_for(lambda: daemon.stats()["rx_bytes"] > carried, "accel to carry more")

    load.finish()


def test_program_that_makes_no_call_keeps_its_connection_until_it_dies(pair, served):
    actor, peer = served
    peer.sendall(b"before ")
    pair.server.daemon.wait_for_stats(rx_bytes=7)

    restart(pair.server)
    restart(pair.server)
    peer.sendall(b"after")

    actor.do("assert sock.recv(12, socket.MSG_WAITALL) == b'before after'", "sock.sendall(b'sent')")
    pair.server.daemon.stop()
    actor.process.kill()
    assert receive(peer, 5) == b"sent"


@on_port
def test_program_that_makes_no_call_loses_nothing_and_ends_its_connections_as_it_dies(
    pair, dial, served
):
    actor, peer = served
    waiting = dial()
    peer.sendall(b"before ")
    actor.do("sock.sendall(b'sent')")
    pair.server.daemon.wait_for_stats(connections_opened=2, rx_bytes=7)

    restart(pair.server)
    restart(pair.server)
    peer.sendall(b"after")
    actor.do("assert sock.recv(12, socket.MSG_WAITALL) == b'before after'")
    late = dial()
    actor.do("others = [listener.accept() for _ in range(2)]")
    actor.do("listener.settimeout(0.6)", "try: listener.accept()", "except TimeoutError: pass")
    pair.server.daemon.wait_for_stats(listeners=1)
    last = dial()
    actor.do("listener.settimeout(None)", "others.append(listener.accept())")
    assert pair.server.stats()["connections_opened"] >= 1
    stop_serving(pair.server)
    actor.process.kill()

    assert receive(peer, 5) == b"sent"
    assert [sock.recv(1) for sock in (waiting, late, last)] == [b""] * 3


@on_port
@pytest.mark.parametrize("defer", (0, 30))
def test_clients_in_the_accept_queue_are_accepted_afterwards(pair, dial, defer):
    actor = Actor(pair.server)
    actor.do(
        "listener = socket.create_server(ADDRESS, backlog=4)",
        "listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)",
        f"listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, {defer})",
        "events = select.epoll()",
        "events.register(listener, select.EPOLLIN | select.EPOLLET)",
    )
    silent, talker, leaver = dial(), dial(), dial()
    talker.sendall(b"talk")
    leaver.sendall(b"gone")
    leaver.shutdown(socket.SHUT_WR)
    pair.server.daemon.wait_for_stats(connections=3, rx_bytes=8)

    stop_serving(pair.server)

    silent.sendall(b"late")
    actor.do(
        "assert events.poll()",
        "for _ in range(3):",
        "  sock, name = listener.accept()",
        "  assert name == sock.getpeername() and not sock.get_inheritable()",
        "  assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)",
        "  sock.sendall(sock.recv(4).upper())",
        "  sock.close()",
        "assert not select.select([listener], [], [], 0)[0]",
    )
    assert [receive(sock, 9) for sock in (silent, talker, leaver)] == [b"LATE", b"TALK", b"GONE"]


def test_closed_connection_goes_on_sending(pair, served):
    actor, peer = served
    actor.do("sock.sendall(b'x' * 700_000)", "sock.close()")
    pair.server.daemon.wait_for_stats(connections_orphaned=1)

    pair.server.daemon.stop()

    assert receive(peer, 700_001) == b"x" * 700_000


@pytest.mark.parametrize("linger, ending", [((0, 0), None), ((1, 0), ConnectionResetError)])
def test_close_is_the_first_call_after_the_stop(pair, served, linger, ending):
    actor, peer = served
    option = struct.pack("ii", *linger)
    actor.do(f"sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, {option!r})")
    pair.server.daemon.stop()

    actor.do("sock.close()")

    with pytest.raises(ending) if ending else contextlib.nullcontext():
        assert peer.recv(1) == b""


def test_exec_is_the_first_call_after_the_stop(pair, served):
    """Python starts the child with vfork, and the parent's sockets must stay the parent's."""
    actor, peer = served
    pair.server.daemon.stop()

    actor.do("subprocess.run(['echo', '-n', 'child '], stdout=sock)", "sock.sendall(b'parent')")

    assert receive(peer, 12) == b"child parent"


def test_connection_that_two_processes_hold_stays_open_for_the_last(pair, served):
    actor, peer = served
    actor.do(
        "go, tell = os.pipe()",
        "if not os.fork(): os.read(go, 1); sock.sendall(b'child'); os._exit(0)",
    )
    pair.server.daemon.stop()

    actor.do("sock.sendall(b'parent ')", "sock.close()", "os.write(tell, b'!')", "os.wait()")

    assert receive(peer, 99) == b"parent child"


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_after_a_kill_unread_bytes_stay_right_beside_new_connections(pair, dial, served, netdev):
    actor, peer = served
    peer.sendall(STREAM[:100_000])
    pair.server.daemon.wait_for_stats(rx_bytes=100_000)
    actor.do("old = sock.recv(5000, socket.MSG_WAITALL)")
    actor.begin(
        "new, _ = listener.accept()",
        # If the first offer went to the old acceld, a later call must make another.
        "while not select.select([new], [], [], 0.05)[0]: new.send(b'')",
        "assert new.recv(1 << 20, socket.MSG_WAITALL)",
    )

    daemon = restart(pair.server, signal.SIGKILL)
    daemon.wait_for_stats(listeners=int(netdev != "tc"))

    newcomer = dial()
    daemon.wait_for_stats(programs_rejoined=1, connections_opened=1)
    newcomer.sendall(bytes(1 << 20))
    actor.finish()
    pair.server.daemon.wait_for_stats(rx_bytes=1 << 20)
    actor.do(
        "import random",
        "old += sock.recv(95_000, socket.MSG_WAITALL)",
        "assert old == (random.Random(2).randbytes(65521) * 2)[:100_000]",
        "try: assert not sock.recv(1) and False",
        "except ConnectionResetError: pass",
    )


@on_port
def test_child_that_was_forked_while_no_daemon_ran_takes_over_the_listener(pair, dial, served):
    actor, _ = served
    stop_serving(pair.server)
    actor.do(
        "if not os.fork():",
        "  while True:",
        "    with listener.accept()[0] as client: client.sendall(b'here')",
        "listener.close()",
    )
    assert receive(dial(), 9) == b"here"

    restart(pair.server).wait_for_stats(listeners=1)

    assert receive(dial(), 9) == b"here"
    pair.server.daemon.wait_for_stats(connections_opened=1, tx_bytes=4)


@on_port
def test_listener_that_only_an_absent_process_holds_goes_to_the_kernel(pair, dial, served):
    actor, _ = served
    actor.do(
        # The shared epoll set keeps the child in the arena after its close.
        "go, tell, shared = *os.pipe(), select.epoll()",
        "if not os.fork():",
        "  select.select([go, listener], [], [])",
        "  listener.close()",
        "  time.sleep(99)",
    )
    daemon = restart(pair.server)
    daemon.wait_for_stats(listeners=1, processes=1)

    actor.do("os.write(tell, b'!')")

    daemon.wait_for_stats(listeners=0, processes=1)
    client = dial()
    actor.do("listener.accept()[0].sendall(b'here')")
    assert receive(client, 4) == b"here"


@on_port
def test_program_is_forgotten_when_its_absent_process_has_died_too(pair, served):
    actor, _ = served
    actor.do("child = os.fork()", "if not child: select.select([listener], [], [])")
    daemon = restart(pair.server)
    daemon.wait_for_stats(listeners=1, processes=1)

    for pid in pair.server.pids() - set(daemon.pids()):
        os.kill(pid, signal.SIGKILL)

    daemon.wait_for_stats(programs=0, listeners=0, processes=0)


def test_listener_that_was_opened_before_any_daemon_is_taken_on(lab):
    pair = veth_pair(lab)
    server = End(pair.server, accel=True)
    redis.start_server(server.host, shim=True, env={"ACCEL_REQUIRE": ""})
    daemon = share_link(server.host)

    def accelerated():
        assert pair.client.run(["redis-cli", "-h", server.host.address, "ping"]) == "PONG\n"
        return daemon.stats()["rx_bytes"]

    wait_for(accelerated, "Redis to attach")


@on_port
def test_workers_that_cannot_reach_the_control_socket_rejoin(pair, dial):
    host = pair.server
    (host.directory / "page").write_bytes(b"a page")
    (host.directory / "page").chmod(0o644)
    server = host.start(nginx.configure(host.directory, nginx.SITE, workers=2), shim=True)
    host.daemon.wait_for_stats(listeners=1, processes=3, programs=3)

    def fetch(sock):
        sock.sendall(b"GET /page HTTP/1.1\r\nHost: a\r\n\r\n")
        reply = b""
        while not reply.endswith(b"a page"):
            reply += (block := sock.recv(999))
            assert block

    clients = []
    for _ in range(2):
        clients += [dial(nginx.PORT) for _ in range(4)]
        host.daemon.wait_for_stats(connections_opened=4)
        for sock in clients:
            fetch(sock)
        # The master sleeps in sigsuspend(), so it does not rejoin.
        restart(host).wait_for_stats(listeners=1, processes=2, programs=2)
        programs = json.loads(host.daemon.control("programs", "--json").stdout)["programs"]
        assert [program["user"] for program in programs] == ["root", "root"]

    os.kill(server.pid, signal.SIGHUP)
    wait_for(lambda: server.errors.count("exited with code 0") == 2, "the old workers to go")
    host.daemon.wait_for_stats(listeners=1, processes=3, programs=3)
    fetch(dial(nginx.PORT))
    host.daemon.wait_for_stats(connections_opened=1)


def test_no_program_waits_for_a_daemon_whose_netdev_is_slow_to_open(lab):
    """A NIC takes seconds. A program that gave up waiting would not look again for a minute."""
    host = veth_pair(lab).server
    acceld = shutil.copy(lab.build.acceld, host.directory)
    slow = host.directory / "accel-fastpath"
    real = lab.build.acceld.with_name(slow.name)
    slow.write_text(f'#!/bin/sh\necho opening\nread -r _\nexec "{real}"\n')
    slow.chmod(0o755)
    options = host.daemon_command("--interface", host.link)[1:]
    daemon = Daemon(host.start([acceld, *options]), lab.build, host.socket)
    daemon.process.wait_for_text("opening")

    early = host.start(["true"], shim=True)

    assert early.wait() == 1 and "nothing listens there" in early.errors
    daemon.process.tell("\n")
    daemon.wait_until_ready()
