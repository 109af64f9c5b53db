"""A peer that misbehaves harms only the connections that it is a party to."""

import os
import random
import signal

import pytest

from lab import wait_for
from support import procfs
from support.links import (
    Program,
    echo_server,
    freeze,
    host_with,
    ring_mappings,
    talker,
    wait_for_ring_traffic,
)

CONNECTIONS = 8
# The rings begin with a page of positions and flags, in words of 8 bytes.
WORDS = 4096 // 8
ROUNDS = 5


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
