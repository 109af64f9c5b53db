"""A process that gives up privileges, or holds no socket, cannot reach its relatives' traffic."""

import os
import platform
import re
import signal
import socket
import struct
import tempfile
from pathlib import Path

import pytest

from lab import descriptors, wait_for
from support import protocol
from support.deployment import content
from support.ends import KIB, PORT, fallbacks
from support.relatives import Relative, shared_files
from support.restarts import LISTEN, receive, restart

SCHED_YIELD = {"x86_64": 24, "aarch64": 124}[platform.machine()]
DROP = "os.setgid(NOBODY); os.setuid(NOBODY)"
CONFINEMENTS = {
    "setuid": DROP,
    # The shim then keeps a second descriptor of the arena, as a reserve.
    "setuid with few descriptors": f"resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); {DROP}",
    "chroot": "os.chroot('/proc/self/fdinfo')",
    "capset": "drop_capabilities()",
    "unshare": "assert libc.unshare(CLONE_NEWIPC) == 0",
    "seccomp": "install_filter()",
    "seccomp that stops the shim": f"install_filter({SCHED_YIELD})",
    "setuid with threads": f"start_thread(lambda: readable(listener, None)); {DROP}",
}
CLOSINGS = (
    "listener.close()",
    "libc.close_range(listener.fileno(), listener.fileno(), 0)",
    "os.dup2(1, listener.fileno())",
)
GREET = "client = listener.accept()[0]; client.sendall(name.encode())"


@pytest.fixture
def netdev():
    """On a port a listener brings an arena, and its waiting clients lie in one."""
    return "packet"


@pytest.fixture
def master(pair):
    master = Relative.start(pair.server)
    master.do(LISTEN, "import resource")
    return master


def worker_of(master, name):
    worker = master.fork(name)
    worker.do(DROP)
    return worker


def tell_secret(relative, peer, sock="client"):
    peer.sendall(f"secret of {relative.name}.".encode())
    relative.do(f"take({sock})")


def assert_greets(relative, peer):
    relative.do(GREET)
    assert receive(peer, len(relative.name)) == relative.name.encode()


def rejoin(daemon, *relatives):
    """Has each of them wait for a moment, as often as it takes. The shim looks for acceld then."""

    def have_rejoined():
        rejoined = daemon.stats()["programs_rejoined"] >= len(relatives)
        for relative in relatives:
            relative.do("accept_nobody(listener)")
        return rejoined

    wait_for(have_rejoined, "the processes to rejoin")


def pipes_of_the_shim(pid):
    """The doorbells. The shim's descriptors lie above the program's."""
    targets = descriptors.targets(pid).items()
    return {target for fd, target in targets if fd > 500 and target.startswith("pipe:")}


def assert_kept_from(spy, victim):
    # Shows that the search works, and that the secret has been through the victim's arena.
    assert victim.name in victim.ask("secrets()")
    assert victim.name not in spy.ask("secrets()")
    assert not shared_files(spy.pid) & shared_files(victim.pid)
    assert not pipes_of_the_shim(spy.pid) & pipes_of_the_shim(victim.pid)


def control_connections(pid):
    socks = [socket.socket(fileno=fd) for fd in descriptors.copies(pid, "socket:")]
    for sock in socks:
        if sock.type != socket.SOCK_SEQPACKET:
            sock.close()
    return [sock for sock in socks if sock.fileno() >= 0]


def reply_to(control, version, op, id=0):
    """Returns the header of the reply, or None if acceld hangs up. No descriptor may come."""
    control.send(protocol.request(version, op, id))
    reply, fds, _, _ = socket.recv_fds(control, protocol.LONGEST_REPLY, 3)
    assert not fds
    return protocol.header_of(reply) if reply else None


@pytest.mark.parametrize("netdev", ("tc", "packet"))
@pytest.mark.parametrize("confinement", CONFINEMENTS)
def test_confined_child_sees_no_later_traffic_and_keeps_its_sockets(
    pair, dial, master, confinement
):
    early = dial()
    master.do("old = listener.accept()[0]; poller = select.epoll(); poller.register(old)")
    child = master.fork("child")
    early.sendall(b"unread")
    assert shared_files(child.pid) == shared_files(master.pid)

    child.do(CONFINEMENTS[confinement])

    # The child may have left the listener to the kernel, so the secret comes another way.
    with pair.client.entered(), socket.create_server(("", PORT)) as server:
        master.do(f"client = socket.create_connection(({pair.client.address!r}, {PORT}))")
        with server.accept()[0] as peer:
            tell_secret(master, peer)
            assert_kept_from(child, master)
    assert child.ask("old.recv(6, socket.MSG_WAITALL)") == b"unread"
    master.do("old.sendall(b'1')")
    child.do("old.sendall(b'2')")
    assert receive(early, 2) == b"12"
    assert_greets(child, dial())
    stats = pair.server.stats()
    stays = confinement not in ("seccomp that stops the shim", "setuid with threads")
    assert (stats["connections_opened"], stats["connections_handed_back"]) == (2 + stays, 1)


@pytest.mark.parametrize("flags, then", (("0", DROP), ("CLONE_NEWIPC", "pass")))
def test_child_of_clone_is_kept_from_its_parent(pair, dial, master, flags, then):
    child = master.fork("child", f"clone({{!r}}, {flags})")
    child.do(then)
    peer = dial()
    assert_greets(master, peer)
    tell_secret(master, peer)

    assert_kept_from(child, master)
    assert_greets(child, dial())
    pair.server.daemon.wait_for_stats(connections_opened=2)


@pytest.mark.parametrize("how", (DROP, "listener.close()"))
def test_child_keeps_no_mapping_of_the_write_logs_pool_file(pair, dial, how):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        log = {"ACCEL_PMEM_DIR": f"{directory}/log", "ACCEL_PMEM_FILES": "*.log"}
        log |= {"ACCEL_PMEM_SIZE": "4M", "ACCEL_ELIDE": "force", "PMEM_IS_PMEM_FORCE": "1"}
        master = Relative.start(pair.server, log)
        master.do(LISTEN, "file = os.open('a.log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)")
        master.do("os.write(file, b'!'); block = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)")
        # Large reads from a kernel socket put the file's extents to use, and from accel its chunks.
        master.do("near, far = socket.socketpair(); far.sendall(bytes(100_000))")
        master.do("os.write(file, memoryview(block)[: near.recv_into(block)])")
        peer = dial()
        peer.sendall(bytes(60 * KIB))
        master.do(f"with listener.accept()[0] as client: client.recv_into(block, {60 * KIB})")
        pair.server.daemon.wait_for_stats(pool_files=1)
        child = master.fork("child")
        pool = os.stat(f"{directory}/log/pool").st_ino
        assert pool in shared_files(child.pid)

        child.do(how)

        assert pool not in shared_files(child.pid)
        assert child.ask("block[:100_000] == bytes(100_000)")


def test_parent_that_gives_up_privileges_is_kept_from_its_child(dial, master):
    child = master.fork("child")
    master.do(DROP)
    peer = dial()
    assert_greets(child, peer)
    tell_secret(child, peer)

    assert_kept_from(master, child)


@pytest.mark.parametrize("how", CLOSINGS)
def test_child_leaves_once_it_has_closed_its_last_socket(pair, dial, master, how):
    child = master.fork("child")
    child.do(how)
    peer = dial()
    assert_greets(master, peer)
    tell_secret(master, peer)

    assert_kept_from(child, master)
    assert not control_connections(child.pid)
    pair.server.daemon.wait_for_stats(processes=1)


def test_child_with_no_socket_gets_no_arena_and_waits_for_no_daemon(pair, dial, master):
    master.do("listener.close()")
    pair.server.daemon.process.send_signal(signal.SIGSTOP)
    try:
        child = master.fork("child")
    finally:
        pair.server.daemon.process.send_signal(signal.SIGCONT)

    assert shared_files(master.pid) and not shared_files(child.pid)
    child.do(LISTEN)
    assert_greets(child, dial())
    pair.server.daemon.wait_for_stats(programs=2, connections_opened=1)


def test_calls_that_give_up_nothing_leave_connections_alone(pair, dial, master):
    assert_greets(master, dial())
    child = master.fork("child")

    child.do("os.setuid(0); os.seteuid(NOBODY); os.seteuid(0); libc.unshare(0)")
    child.do("assert libc.chroot(b'/no/such/place') == -1")

    assert shared_files(child.pid) == shared_files(master.pid)
    assert not fallbacks(pair.server.stats())


def test_control_connections_lead_to_no_other_arena(pair, dial, master):
    version = protocol.learn_version(protocol.connect(pair.server.socket))
    worker = worker_of(master, "worker")
    peer = dial()
    assert_greets(master, peer)
    master.do("client.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 3)")
    assert_greets(master, dial())

    (control,) = control_connections(worker.pid)
    with control:
        for op in (protocol.COLLECT, protocol.INFO, protocol.ACCEPT):
            assert all(reply_to(control, version, op, id).result for id in range(2, 8))
        for op in (protocol.ATTACH, protocol.CAPTURE, protocol.SOCKETS, protocol.DRAIN):
            assert reply_to(control, version, op).result

    # acceld made this connection for a process that it knows as root.
    worker.do("listener.close()")
    (entry,) = control_connections(worker.fork("helper").pid)
    with entry:
        assert reply_to(entry, version, protocol.CAPTURE) is None


def test_confined_child_with_no_socket_gets_an_arena_when_it_needs_one(pair, dial, master):
    master.do("listener.close(); os.mkdir('root'); os.mkfifo('root/child')")
    with open(pair.server.directory / "root/child", "r+b", buffering=0) as fifo:
        master.do("import encodings.idna; os.chroot('root'); os.chdir('/')")
        fifo.write(f"{LISTEN}; {GREET}\n".encode())
        master.do("fork('child')")
        pair.server.daemon.wait_for_stats(programs=2, listeners=1)

        assert receive(dial(), 5) == b"child"
    pair.server.daemon.wait_for_stats(connections_opened=1)


def test_workers_are_kept_from_each_other_also_before_accept(pair, dial, master):
    one, other = worker_of(master, "one"), worker_of(master, "other")
    for worker in (one, other):
        peer = dial()
        peer.sendall(f"secret of {worker.name}.".encode())
        assert all(relative.ask("readable(listener)") for relative in (master, one, other))
        assert_greets(worker, peer)
        worker.do("take(client)")
        assert not any(relative.ask("readable(listener, 0)") for relative in (master, one, other))

    assert_kept_from(one, other)
    assert_kept_from(other, one)
    assert master.ask("secrets()") == []
    stats = pair.server.daemon.wait_for_stats(programs=3, listeners=1, connections_opened=2)
    assert not fallbacks(stats)


@pytest.mark.parametrize("early", (True, False), ids=("before the worker", "after it"))
def test_waiting_clients_come_in_order_with_all_that_they_have_sent(pair, dial, master, early):
    worker = None if early else worker_of(master, "worker")
    sender, ended, reset = dial(), dial(), dial()
    stream = content(300 * KIB)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(stream))
    sent = sender.send(stream)
    ended.sendall(b"short")
    ended.shutdown(socket.SHUT_WR)
    wait_for(lambda: ended.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == 5, "FIN_WAIT_2")
    worker = worker or worker_of(master, "worker")
    reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reset.close()
    # The master leads the siblings until now.
    master.do("listener.close()")

    worker.do("first, second, third = (listener.accept()[0] for _ in range(3))")

    worker.do(f"first.sendall(first.recv({sent}, socket.MSG_WAITALL))")
    assert receive(sender, sent) == stream[:sent]
    assert worker.ask("second.recv(9), second.recv(9)") == (b"short", b"")
    assert worker.do("try: third.recv(1)", "except ConnectionResetError: result = True")
    stats = pair.server.daemon.wait_for_stats(connections_opened=3, rx_bytes=sent + 5)
    assert not fallbacks(stats)


def test_no_client_waits_for_a_worker_that_is_stopped_or_dead(pair, dial, master):
    stopped, dead, last = (worker_of(master, name) for name in ("stopped", "dead", "last"))
    for worker in (stopped, dead):
        worker.do("poller = select.epoll(); poller.register(listener)")
    os.kill(stopped.pid, signal.SIGSTOP)
    peers = [dial() for _ in range(10)]
    os.kill(dead.pid, signal.SIGKILL)

    for peer in peers:
        assert_greets(last, peer)
    pair.server.daemon.wait_for_stats(connections_opened=10, programs=3)


def test_workers_that_block_in_accept_serve_both_queues(pair, dial, master):
    workers = [worker_of(master, name) for name in ("a", "b", "c")]
    for worker in workers:
        worker.begin(f"while True:\\n {GREET}\\n if take(client): break")
    for _ in range(10):
        with pair.server.entered(), socket.create_connection((pair.server.address, PORT)) as local:
            assert local.recv(1)

    # Each worker serves one client at a time, and these all stay.
    peers = [dial() for _ in workers]
    assert sorted(receive(peer, 1) for peer in peers) == [b"a", b"b", b"c"]
    pair.server.daemon.wait_for_stats(connections_opened=3)


def test_blocking_accept_waits_for_its_turn_at_the_kernels_queue(pair, master):
    """Otherwise two could see one client, and the loser would block where accel's never come."""
    worker = worker_of(master, "worker")
    master.do("import fcntl; fcntl.lockf(listener, fcntl.LOCK_EX)")

    with pair.server.entered(), socket.create_connection((pair.server.address, PORT), 20) as local:
        worker.begin(GREET)
        waiter = re.compile(rf"-> POSIX +ADVISORY +WRITE {worker.pid} ")
        wait_for(lambda: waiter.search(Path("/proc/locks").read_text()), "the worker to wait")
        master.do("fcntl.lockf(listener, fcntl.LOCK_UN)")

        assert receive(local, 6) == b"worker"
    pair.server.daemon.wait_for_stats(programs=2, listeners=1)


def test_own_epoll_set_moves_with_its_listener(pair, dial, master):
    worker = master.fork("worker")
    worker.do("poller = select.epoll(); poller.register(listener, select.EPOLLIN | select.EPOLLET)")
    worker.do(DROP)

    for _ in range(2):
        worker.begin("result = poller.poll(20) == [(listener.fileno(), select.EPOLLIN)]")
        peer = dial()
        assert worker.finish()
        assert_greets(worker, peer)
    assert not fallbacks(pair.server.daemon.wait_for_stats(connections_opened=2))


def test_shared_epoll_set_costs_its_listener_nothing_until_the_child_uses_it(pair, dial, master):
    master.do("poller = select.epoll(); poller.register(listener, select.EPOLLIN)")
    worker = worker_of(master, "worker")

    for relative in (master, worker, master):
        relative.do("poller.poll(0)")
        peer = dial()
        assert relative.ask("poller.poll(20) == [(listener.fileno(), select.EPOLLIN)]")
        assert_greets(relative, peer)
    pair.server.daemon.wait_for_stats(
        connections_opened=3, connections_taken_over=2, kernel_confined=1, listeners=0
    )


def test_waiting_clients_and_workers_outlive_a_restart(pair, dial, master):
    one, other = worker_of(master, "one"), worker_of(master, "other")
    waiting = [dial(), dial()]
    waiting[1].sendall(b"early")

    daemon = restart(pair.server)

    assert_greets(one, waiting[0])
    assert_greets(other, waiting[1])
    assert other.ask("client.recv(5, socket.MSG_WAITALL)") == b"early"
    rejoin(daemon, master, one, other)
    for worker in (one, other):
        assert_greets(worker, dial())
    stats = daemon.wait_for_stats(programs_rejoined=3, listeners=1)
    assert stats["connections_opened"] - stats["connections_taken_over"] == 2


def test_worker_that_starts_without_a_daemon_gets_all_clients_through_the_kernel(
    pair, dial, master
):
    pair.server.daemon.stop()
    worker = worker_of(master, "worker")
    daemon = pair.server.start_daemon_again()
    daemon.wait_for_stats(link_up=1)
    rejoin(daemon, master)

    assert not shared_files(worker.pid) & shared_files(master.pid)
    assert_greets(worker, dial())
    assert daemon.stats()["connections_opened"] == 0
