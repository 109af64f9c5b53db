"""Programs that are in an awkward state when acceld goes or comes."""

import signal
import socket

import pytest

from lab import wait_for
from support.ends import PORT, on_port
from support.restarts import Actor, receive, restart, stop_serving

# Makes the process look for a daemon: the shim does that at each wake-up, and never sleeps for as
# long as 0.6 s.
LOOK = "select.select([listener], [], [], 0.6)"
GREET = "listener.accept()[0].sendall(b'here')"


def test_thread_that_waits_on_a_closed_descriptor_leaves_its_next_file_alone(pair, served):
    actor, peer = served
    peer.sendall(b"a")
    actor.do(
        "import threading",
        "select.select([sock], [], [])",
        "got, same = [], sock.dup()",
        "reader = threading.Thread(target=lambda: got.append(sock.recv(2, socket.MSG_WAITALL)))",
        "reader.start()",
        "while select.select([same], [], [], 0)[0]: time.sleep(0.001)",
        "near, far = socket.socketpair()",
        "far.sendall(b'b')",
        "os.dup2(near.fileno(), sock.fileno())",
    )

    pair.server.daemon.stop()

    peer.sendall(b"c")
    actor.do("reader.join()", "assert got == [b'ac'], got", "assert near.recv(1) == b'b'")
    actor.do("same.sendall(b'open')")
    assert receive(peer, 4) == b"open"


def test_queued_bytes_move_although_the_host_has_come_to_limit_unsent_bytes(pair, served):
    actor, peer = served
    size = 3 << 20
    actor.do(f"sock.sendall(bytes(range(256)) * {size // 256})")
    pair.server.sysctl("net.ipv4.tcp_notsent_lowat", 16384)

    stats = pair.server.daemon.stats()
    assert stats["connections_handed_back"] == 0 and stats["tx_bytes"] < size // 2
    restart(pair.server)

    assert receive(peer, size) == bytes(range(256)) * (size // 256)


@pytest.mark.parametrize("cause", ("stop", "firewall"))
def test_thread_goes_on_reading_after_its_last_descriptor_is_closed(pair, served, cause):
    actor, peer = served
    peer.sendall(b"a")
    actor.do(
        "import threading",
        "select.select([sock], [], [])",
        "got = []",
        "reader = threading.Thread(target=lambda: got.append(sock.recv(2, socket.MSG_WAITALL)))",
        "reader.start()",
        "while select.select([sock], [], [], 0)[0]: time.sleep(0.001)",
        "sock.close()",
    )

    if cause == "stop":
        pair.server.daemon.stop()
    else:
        chain = "add chain inet t c { type filter hook input priority 0; }"
        pair.server.run(["nft", f"add table inet t; {chain}; add rule inet t c accept"])
        pair.server.daemon.wait_for_stats(connections_handed_back=1)

    peer.sendall(b"b")
    actor.do("reader.join()", "assert got == [b'ab'], got")
    assert peer.recv(1) == b""


@on_port
def test_process_with_no_descriptor_to_spare_loses_nothing_and_rejoins(pair, dial, served):
    actor, peer = served
    actor.do(
        "import resource",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))",
        "filling = []",
        "try:",
        "  while True: filling.append(os.dup(0))",
        "except OSError: pass",
    )

    daemon = restart(pair.server)
    actor.do("sock.sendall(b'kept')")
    assert receive(peer, 4) == b"kept"

    # One free descriptor is enough to connect to acceld, but not for the descriptors in its reply.
    actor.do("os.close(filling.pop())", LOOK)
    assert daemon.stats()["programs_rejoined"]
    actor.begin("for fd in filling: os.close(fd)", GREET)
    daemon.wait_for_stats(listeners=1, processes=1)
    assert receive(dial(), 4) == b"here"
    daemon.wait_for_stats(connections_opened=1)


def test_lock_is_taken_from_a_process_that_dies_while_no_daemon_runs(pair, served):
    actor, peer = served
    peer.sendall(b"ab")
    actor.do(
        "import ctypes, resource",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        "select.select([sock], [], [])",
        "go, tell = os.pipe()",
        "def fork_one_that_crashes_in_read():",
        "  if child := os.fork(): return child",
        "  os.read(go, 1)",
        "  os._exit(ctypes.CDLL(None).read(sock.fileno(), 8, 1))",
        "def outlive(child):",
        "  os.write(tell, b'!')",
        "  assert os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT).si_code != os.CLD_EXITED",
        "  return sock.recv(1)",
        "known = fork_one_that_crashes_in_read()",
    )
    pair.server.daemon.wait_for_stats(processes=2, rx_bytes=2)

    pair.server.daemon.process.stop(signal.SIGKILL)

    actor.do("assert outlive(known) == b'a'")
    actor.do("assert outlive(fork_one_that_crashes_in_read()) == b'b'")
    pair.server.start_daemon_again()


@on_port
def test_epoll_set_that_was_made_while_no_daemon_ran_gets_accels_clients(pair, dial, served):
    """A worker that starts while acceld is down has such a set. Here two processes share it."""
    actor, _ = served
    stop_serving(pair.server)
    actor.do(
        "if not os.fork():",
        "  events = select.epoll()",
        "  events.register(listener, select.EPOLLIN)",
        "  listener.setblocking(False)",
        "  os.fork()",
        "  while events.poll():",
        "    try: client, _ = listener.accept()",
        "    except BlockingIOError: continue",
        "    members = open(f'/proc/self/fdinfo/{events.fileno()}').read().split('tfd:')[1:]",
        "    files = {member.split('ino:')[1].split()[0] for member in members}",
        "    client.sendall(b'%d' % len(files))",
    )
    assert receive(dial(), 1) == b"1"

    daemon = restart(pair.server)

    daemon.wait_for_stats(listeners=1, processes=2)
    # The listener, and one doorbell for both.
    assert receive(dial(), 1) == b"2"
    daemon.wait_for_stats(connections_opened=1)


@on_port
def test_absent_process_does_not_hide_waiting_clients_from_the_others(pair, dial, served):
    actor, _ = served
    actor.do(
        "go, tell = os.pipe()",
        "if not os.fork():",
        "  select.select([listener], [], [])",
        "  os.read(go, 1)",
        f"  for _ in range(2): select.select([listener], [], []); {GREET}",
        "  os._exit(0)",
    )
    daemon = restart(pair.server)
    daemon.wait_for_stats(listeners=1, processes=1)
    clients = [dial(), dial()]
    daemon.wait_for_stats(connections_opened=2)
    stop_serving(pair.server)

    actor.do(
        "listener.setblocking(False)",
        "try: listener.accept()",
        "except BlockingIOError: os.write(tell, b'!')",
    )

    assert [receive(client, 4) for client in clients] == [b"here"] * 2


@on_port
def test_waiting_for_clients_with_no_daemon_seldom_wakes(pair, served):
    actor, _ = served
    pair.server.daemon.stop()

    actor.do(
        "import resource",
        "if not os.fork():",
        f"  {LOOK}",
        "  os._exit(min(resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw, 255))",
        "sleeps = os.waitstatus_to_exitcode(os.wait()[1])",
        "assert 0 < sleeps < 60, sleeps",
    )


@pytest.mark.parametrize("netdev", ("tc", "packet"))
@pytest.mark.parametrize("listen_on", ("ADDRESS", "('::', ADDRESS[1])"), ids=("ipv4", "mapped"))
def test_second_hand_back_on_a_tuple_without_timestamps(pair, listen_on):
    # The answer to the hand-back's window probe goes through the daemons, and may come after the
    # close. TIME_WAIT acknowledges it, and the peer's reset would then end TIME_WAIT.
    pair.server.sysctl("net.ipv4.tcp_rfc1337", 1)
    pair.client.sysctl("net.ipv4.tcp_timestamps", 0)
    actor = Actor(pair.server)
    options = "" if listen_on == "ADDRESS" else ", family=socket.AF_INET6, dualstack_ipv6=True"
    actor.do(f"listener = socket.create_server({listen_on}{options})")

    for count in (1, 2):
        with pair.client.entered():
            peer = socket.create_connection((pair.server.address, PORT), 20, ("", PORT + 1))
        with peer:
            # The kernel gets the connection and closes first, so TIME_WAIT is the kernel's.
            actor.do(
                "sock, _ = listener.accept()",
                "sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 1)",
                "sock.sendall(b'bye'); sock.close()",
            )
            assert receive(peer, 4) == b"bye"
        wait_for(lambda: not pair.client.run(["ss", "-Htan"]), "the peer's port to be free")
        assert "TIME-WAIT" in pair.server.run(["ss", "-Htan"])
        pair.server.daemon.wait_for_stats(connections_handed_back=count, hand_back_failures=0)
