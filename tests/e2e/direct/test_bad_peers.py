"""A peer that misbehaves harms only the connections that it is a party to."""

import os
import random
import signal

import pytest

from lab import wait_for
from support import procfs
from support.links import (
    UNREAD,
    Program,
    connect,
    echo_server,
    freeze,
    host_with,
    leave_unread,
    ring_mappings,
    ring_sides,
    talker,
    wait_for_ring_traffic,
)

CONNECTIONS = 8
# The rings begin with a page of positions and flags, in words of 8 bytes.
WORDS = 4096 // 8
ROUNDS = 5
DIRECT_LEAVING = 4


def any_word(chance):
    return chance.getrandbits(64)


def plausible_word(chance):
    """Small numbers pass more of the checks, and so reach more code."""
    return chance.choice((0, 1, 2, 3, chance.randrange(1 << 19), 1 << 63, (1 << 64) - 1))


def scribbler(word):
    def scribble(pid, bystander):
        # The peer is stopped, so that its own shim does not reset the connections first.
        freeze(pid)
        chance, ranges = random.Random(1), ring_mappings(pid)
        assert len(ranges) == CONNECTIONS
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
            for _ in range(ROUNDS):
                for start, _ in ranges:
                    page = b"".join(word(chance).to_bytes(8, "little") for _ in range(WORDS))
                    os.pwrite(memory.fileno(), page, start)
                bystander.wait_for_progress()
        os.kill(pid, signal.SIGCONT)

    return scribble


MISDEEDS = {
    "random_words": scribbler(any_word),
    "plausible_words": scribbler(plausible_word),
    "stop": lambda pid, bystander: freeze(pid),
    "death": lambda pid, bystander: os.kill(pid, signal.SIGKILL),
}


def sockets(pid):
    return sum(target.startswith("socket:") for target in procfs.descriptors(pid))


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_the_servers_other_clients_go_on(lab, misdeed):
    """The server has one thread, and owes the bad peer more bytes than its rings can hold."""
    host = host_with(lab, "eager")
    server, bystander = echo_server(host), talker(host)
    wait_for_ring_traffic(host)
    first_rings = wait_for(lambda: ring_mappings(bystander.pid), "the bystander's rings")
    sockets_before = sockets(server.pid)
    bad = Program(host, f"links = [dial(ADDRESS) for _ in range({CONNECTIONS})]")
    bad.do(
        "for link in links: link.put(100); link.take(100); link.find_nothing(); link.put(100)",
        "def flood(sock):",
        "    with contextlib.suppress(OSError): sock.sendall(bytes(20_000_000))",
        "for link in links[::4]: start(flood, link.sock)",
    )

    MISDEEDS[misdeed](bad.pid, bystander)

    bystander.wait_for_progress()
    bad.process.kill()
    wait_for(lambda: sockets(server.pid) <= sockets_before, "the server to close the connections")
    wait_for(lambda: len(ring_mappings(server.pid)) == 1, "the server to unmap their rings")
    host.daemon.wait_for_stats(connections_direct=2)
    bystander.do("link.hush()")
    assert ring_mappings(bystander.pid) == first_rings


HAND_BACKS = {
    "passing": "socket.send_fds(pair[0], [b'!'], [fd])",
    "second_set": "[poller.register(fd) for poller in pollers]",
    "standard_stream": "os.dup2(fd, 2)",
    "shutdown": "inlet.sock.shutdown(socket.SHUT_RDWR)",
}


@pytest.mark.parametrize("way", HAND_BACKS)
def test_a_wait_for_a_stopped_peer_holds_up_no_other_thread(lab, way):
    host = host_with(lab, "eager")

    def ends_after_the_other_threads_calls():
        reader, writer = Program(host), Program(host)
        connect(reader, writer)
        leave_unread(reader, writer)
        freeze(writer.pid)
        reader.do(
            "fd, pair = inlet.sock.fileno(), socket.socketpair()",
            "pollers = select.epoll(), select.epoll()",
            f"waiter = start(lambda: {HAND_BACKS[way]})",
        )
        wait_for(lambda: has_begun_to_leave(reader.pid), "the wait to begin")
        reader.do("socket.create_server((ADDRESS[0], 0)).close()")
        is_waiting = bool(ring_mappings(reader.pid))
        os.kill(writer.pid, signal.SIGCONT)
        reader.do("waiter.join()")
        writer.do("outlet.sock.close()")
        return is_waiting and reader.ask("inlet.take_rest()") == (UNREAD, "end")

    # The wait gives up after 2 s, so a machine that stands still for that long spoils an attempt.
    assert any(ends_after_the_other_threads_calls() for _ in range(3))


def has_begun_to_leave(pid):
    try:
        sides = ring_sides(pid)
    except OSError:  # The rings have just been unmapped.
        return True
    return not sides or any(flags & DIRECT_LEAVING for flags, _ in sides)
