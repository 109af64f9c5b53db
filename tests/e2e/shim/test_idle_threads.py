"""Threads that wait for a long time cost nothing, and still notice their sockets and acceld."""

import resource
import signal

import pytest

from lab import wait_for
from support import procfs
from support.ends import PORT, PROGRAMS, on_port
from support.restarts import LISTEN, Actor, receive

WAYS = 7
IMPORT = f"import sys; sys.path.append('{PROGRAMS}'); sys.dont_write_bytecode = 1; import idlers"
# The most context switches a second. One thread wakes twice a second to watch acceld.
WAKE_UPS = 6


def start_idlers(pair, dial, count, way="idlers.WAYS[number % len(idlers.WAYS)]"):
    actor = Actor(pair.server)
    actor.do(IMPORT, "listener = socket.create_server(ADDRESS, backlog=4096)")
    actor.begin(
        f"threads = [idlers.start_on_connection(listener, {way}) for number in range({count})]"
    )
    peers = [dial() for _ in range(count)]
    actor.finish()
    pair.server.daemon.wait_for_stats(connections_opened=count)
    return actor, peers


def wait_until_asleep(actor):
    procfs.wait_until_quiet({actor.process.pid: WAKE_UPS})


def assert_echo(peers):
    for peer in peers:
        peer.sendall(b"x")
    assert [receive(peer, 1) for peer in peers] == [b"x"] * len(peers)


def pipes(pid):
    return sum(target.startswith("pipe:") for target in procfs.descriptors(pid))


@on_port
def test_idle_threads_sleep_and_give_their_doorbells_back(pair, dial):
    actor, peers = start_idlers(pair, dial, 60 * WAYS)
    actor.do(
        f"second = socket.create_server((ADDRESS[0], {PORT + 1}))",
        "threads += [idlers.start_in_accept(second) for _ in range(60)]",
    )
    wait_until_asleep(actor)
    holders = [actor.process.pid, *pair.server.daemon.pids()]
    # A thread that polls a socket and a pipe has a doorbell, and so has each epoll set.
    wait_for(lambda: all(120 <= pipes(pid) < 160 for pid in holders), "only those to be left")

    before = procfs.context_switches(actor.process.pid)
    shared_sets_peer = peers.pop(WAYS - 1)
    assert_echo([shared_sets_peer])
    assert receive(dial(PORT + 1), 1) == b"a"
    # Each event has woken one of its 60 threads and a successor. How often those few threads were
    # then switched out depends on the machine's load.
    after = procfs.context_switches(actor.process.pid)
    assert sum(after.get(thread) != count for thread, count in before.items()) < 12

    assert_echo(peers)
    assert [receive(dial(PORT + 1), 1) for _ in range(59)] == [b"a"] * 59
    actor.do("for thread in threads: thread.join()")
    # The shim closes unused doorbells only while the process waits.
    actor.begin("select.select([listener], [], [])")
    # The doorbells of the first 64 ready sets stay open.
    wait_for(lambda: all(pipes(pid) < 100 for pid in holders), "the doorbells to be closed")
    pair.server.daemon.wait_for_stats(connections_handed_back=0, kernel_resources=0)


@pytest.mark.parametrize("number", (signal.SIGKILL, signal.SIGTERM), ids=("killed", "stopped"))
def test_idle_threads_notice_that_acceld_has_gone(pair, dial, number):
    actor, peers = start_idlers(pair, dial, 4 * WAYS)
    wait_until_asleep(actor)
    # These threads now end. If one of them was watching acceld, a remaining thread must take over.
    assert_echo(peers[: 3 * WAYS])

    pair.server.daemon.process.stop(number)

    if number == signal.SIGTERM:
        assert_echo(peers[3 * WAYS:])
    actor.do("for thread in threads: thread.join()")
    pair.server.start_daemon_again()


def test_idle_threads_follow_descriptors_that_move(pair, dial):
    actor, peers = start_idlers(pair, dial, WAYS)
    wait_until_asleep(actor)

    # The first few may fill gaps, left where a thread was receiving its doorbell during an accept.
    actor.do(
        "more = [socket.socket() for _ in range(1100)]",
        "assert more[-1].fileno() == more[99].fileno() + 1000",
    )

    assert_echo(peers)
    pair.server.daemon.wait_for_stats(connections_handed_back=0)


@pytest.mark.long
def test_thousands_of_threads_idle_in_poll(pair, dial):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    actor, peers = start_idlers(pair, dial, 5000, "idlers.in_poll")
    wait_until_asleep(actor)
    assert_echo(peers)
    pair.server.daemon.wait_for_stats(connections_handed_back=0)


def test_epoll_set_that_is_shared_before_any_daemon_runs_stays_shared(pair, dial):
    pair.server.daemon.stop()
    actor = Actor(pair.server)
    actor.do(
        "events = select.epoll()",
        "if not os.fork(): os._exit(events.poll(20)[0][1])",
    )
    daemon = pair.server.start_daemon_again()
    # A process looks for a daemon once a second.
    actor.do("time.sleep(1)", LISTEN)
    peer = dial()
    actor.do("sock, _ = listener.accept()", "events.register(sock, select.EPOLLIN)")

    peer.sendall(b"x")

    actor.do("assert os.waitstatus_to_exitcode(os.wait()[1]) == select.EPOLLIN")
    daemon.wait_for_stats(connections_opened=1, handed_back_fork=1)
