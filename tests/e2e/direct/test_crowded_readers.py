"""A reader with many busy connections has long leases, and one write wakes it for all of them."""

import pytest

from lab import wait_for
from support.links import Program, host_with, in_both_modes
from support.restarts import LISTEN

CLIENTS = 2
CONNECTIONS = 16  # of each client

ECHO = (
    "socks = {}",
    f"for _ in range({CLIENTS * CONNECTIONS}):",
    "    sock = Link(listener.accept()[0]).sock",
    "    socks[sock.fileno()] = sock",
    "def echo(fd): socks[fd].sendall(socks[fd].recv(65536))",
)
SERVE_ALL = (
    "for fd in socks: poller.register(fd, select.POLLIN)",
    "def run():",
    "    while True:",
    "        for fd, _ in poller.poll(): echo(fd)",
    "start(run)",
)
SERVERS = {
    "epoll": ("poller = select.epoll()", *SERVE_ALL),
    "poll": ("poller = select.poll()", *SERVE_ALL),
    "threads_on_one_set": (
        "poller, once = select.epoll(), select.EPOLLIN | select.EPOLLONESHOT",
        "for fd in socks: poller.register(fd, once)",
        "def run():",
        "    while True:",
        "        for fd, _ in poller.poll(): echo(fd); poller.modify(fd, once)",
        "for _ in range(3): start(run)",
    ),
}
# Each burst makes the server crowded. It may fall asleep in the pause, and must then wake for any
# few of its connections.
BURSTS = (
    "def exchange(links):",
    "    for link in links: link.put(100)",
    "    for link in links: link.take(100)",
    "def bursts(count, chance=random.Random(1)):",
    "    for _ in range(count):",
    "        for _ in range(20): exchange(links)",
    "        time.sleep(chance.choice((0, 0.0003, 0.002, 0.025)))",
    "        exchange(chance.sample(links, chance.randint(1, 3)))",
)


@in_both_modes
@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("count", [25, pytest.param(150, marks=pytest.mark.long)])
def test_it_loses_no_byte_and_misses_no_wake_up(lab, takeover, server, count):
    """Under eager a missed wake-up costs a second, so a common one uses up the test's time."""
    host = host_with(lab, takeover)
    serving = Program(host, LISTEN)
    dial = f"links = [dial(ADDRESS) for _ in range({CONNECTIONS})]"
    clients = [Program(host, dial, *BURSTS) for _ in range(CLIENTS)]
    serving.do(*ECHO, *SERVERS[server])

    def rings_carry_bursts():
        for client in clients:
            client.begin(f"bursts({count})")
        for client in clients:
            client.finish()
        return host.stats()["direct_ring_bytes"]

    wait_for(rings_carry_bursts, "rings to carry some of the bursts")
