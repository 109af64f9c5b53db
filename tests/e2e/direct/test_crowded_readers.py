"""A reader with many busy connections has long leases, and one write wakes it for all of them."""

import errno
import os
import signal

import pytest

from lab import wait_for
from support.links import Program, freeze, host_with, in_both_modes, ring_sides, wait_until_frozen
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
# Each of these writes 100 bytes of a link's stream.
WRITES = (
    "file = os.memfd_create('stream')",
    "os.write(file, STREAM)",
    "def plain(link): link.put(100)",
    "def with_more(link):",
    "    link.sent += link.sock.send(STREAM[link.sent % PERIOD:][:40], socket.MSG_MORE)",
    "    link.put(60)",
    "def from_file(link):",
    "    assert os.sendfile(link.sock.fileno(), file, link.sent % PERIOD, 70) == 70",
    "    link.sent += 70",
    "    link.put(30)",
    "def corked(link):",
    "    link.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)",
    "    from_file(link)",
    "    link.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)",
    "writes = plain, with_more, from_file, corked",
)
# Each burst makes the server crowded. It may fall asleep in the pause, and must then wake for any
# few of its connections.
BURSTS = (
    *WRITES,
    "def exchange(links, chance=random.Random(2)):",
    "    for link in links: chance.choice(writes)(link)",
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


DIRECT_ASLEEP = 1 << 63
# The reader reports the same unread bytes for a few of the periods over which crowding is judged.
# It then reads them, and sleeps until its last link is readable.
FALL_ASLEEP = (
    "def fall_asleep():",
    "    end = time.monotonic() + 0.03",
    "    while time.monotonic() < end:",
    "        for link in links: link.sock.recv(1, socket.MSG_PEEK)",
    "        poller.poll(0)",
    "    for link in links: link.take(1)",
    "    has_read.set()",
    "    while links[-1].sock.fileno() not in dict(poller.poll()): pass",
)


class Sleeper:
    """A crowded reader that can be put into a named sleep, and its one writer."""

    def __init__(self, lab, wait="epoll", first_events="select.POLLIN", *listener_lines):
        self.host = host_with(lab, "eager")
        self.reader = Program(self.host, LISTEN, *listener_lines, *FALL_ASLEEP)
        self.writer = Program(
            self.host, f"links = [dial(ADDRESS) for _ in range({CONNECTIONS})]", *WRITES
        )
        self.reader.do(
            f"links = [Link(listener.accept()[0]) for _ in range({CONNECTIONS})]",
            f"poller = select.{wait}()",
            f"poller.register(links[0].sock, {first_events})",
            "for link in links[1:]: poller.register(link.sock, select.POLLIN)",
        )

    def named_rings(self):
        return sum(lease >> 32 == DIRECT_ASLEEP >> 32 for _, lease in ring_sides(self.reader.pid))

    def fall_asleep(self):
        def try_once():
            self.writer.do("for link in links: link.put(1)")
            self.reader.do(
                "has_read = threading.Event()",
                "sleeper = start(fall_asleep)",
                "has_read.wait(); sleeper.join(0.02)",
            )
            if self.named_rings() == CONNECTIONS:
                return True
            self.writer.do("links[-1].put(100)")
            self.wake()
            return False

        wait_for(try_once, "the reader to name its sleep in every ring")

    def wake(self):
        self.reader.do("sleeper.join()", "links[-1].take(100)")


def test_a_write_behind_a_closed_window_is_no_wake_up(lab):
    small_buffer = "listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)"
    scene = Sleeper(lab, "epoll", "select.EPOLLIN | select.EPOLLET", small_buffer)
    # The empty write flushes any of these bytes that have gone to the ring.
    scene.writer.do("links[0].put(30000)", "links[0].sock.send(b'')")
    scene.fall_asleep()

    # The writer stops itself, so that its keeper cannot make up for a lost wake-up.
    scene.writer.begin("links[0].put(1); links[-1].put(100); signal.raise_signal(signal.SIGSTOP)")

    wait_until_frozen(scene.writer.pid)
    scene.wake()


def test_a_connection_that_another_thread_reads_does_not_wake_poll_for_the_others(lab):
    scene = Sleeper(lab, "poll")
    scene.fall_asleep()

    scene.reader.do("links[0].find_nothing()")

    assert scene.named_rings() == CONNECTIONS - 1
    scene.writer.do("links[-1].put(100)")
    scene.wake()


@pytest.mark.parametrize("wait", ("epoll", "poll"))
def test_after_one_wake_up_corked_writes_and_files_use_the_rings(lab, wait):
    scene = Sleeper(lab, wait)
    scene.writer.do(
        "import ctypes; libc = ctypes.CDLL(None, use_errno=True)",
        "def send_file(file, start, count):",
        "    offset, link = ctypes.c_long(start), links[0]",
        "    sent = libc.sendfile(link.sock.fileno(), file, ctypes.byref(offset), count)",
        "    link.sent += max(sent, 0)",
        "    return sent if sent >= 0 else -ctypes.get_errno(), offset.value - start",
    )

    def use_rings():
        scene.fall_asleep()
        freeze(scene.reader.pid)
        scene.writer.do("links[-1].put(100)", "for write in writes: write(links[0])")
        assert scene.writer.ask("send_file(file, links[0].sent % PERIOD, 500)") == (500, 500)
        in_ring = scene.writer.ask("links[0].put_in_ring(100)")
        assert scene.writer.ask("send_file(file, len(STREAM), 500)") == (0, 0)
        assert scene.writer.ask("send_file(file, -1, 500)") == (-errno.EINVAL, 0)
        assert scene.writer.ask("send_file(999, 0, 500)") == (-errno.EBADF, 0)
        assert scene.writer.ask("os.lseek(file, 0, os.SEEK_CUR) == len(STREAM)")
        os.kill(scene.reader.pid, signal.SIGCONT)
        scene.wake()
        scene.reader.do("links[0].take(1000)")
        return in_ring

    wait_for(use_rings, "the rings to carry those writes")
    wait_for(lambda: scene.host.stats()["direct_ring_bytes"], "acceld to count the rings' bytes")
