"""The kernel keeps its own record of a direct connection, and programs may go to it unseen."""

import pytest

from lab import wait_for
from support.ends import PORT
from support.links import (
    Program,
    echo_server,
    host_with,
    in_both_modes,
    talker,
    wait_for_ring_traffic,
)
from support.restarts import LISTEN

# Functions that are looked up in libc itself, and not in the whole process, are not the shim's.
UNSEEN = (
    "import ctypes, termios",
    "unseen, hooked = ctypes.CDLL('libc.so.6'), ctypes.CDLL(None)",
    "assert bytes(unseen.close) != bytes(hooked.close)",
)


@pytest.fixture
def host(lab, takeover):
    return host_with(lab, takeover)


@pytest.fixture
def client(host):
    """A program whose `link` is busy and direct."""
    echo_server(host)
    client = talker(host)
    wait_for_ring_traffic(host)
    return client


@in_both_modes
def test_the_kernels_tables_name_the_peer(host, client):
    port = client.ask("link.ports[0]")

    def listed(state):
        return host.run(["ss", "-Htnp", "state", state, f"sport = :{port}"])

    assert f" 127.0.0.1:{PORT} " in listed("established")
    assert f"pid={client.pid}," in listed("established")
    client.do("link.hush()", "link.sock.close()")
    wait_for(lambda: f" 127.0.0.1:{PORT}" in listed("time-wait"), "TIME_WAIT")


@in_both_modes
def test_the_clients_port_is_free_on_other_addresses(client):
    client.do("socket.socket().bind(('127.0.0.2', link.ports[0]))", "link.hush()")


@in_both_modes
@pytest.mark.parametrize("age", ("new", "busy"))
def test_a_number_is_reused_after_an_unseen_close(host, age):
    server = Program(host, LISTEN)
    client = Program(host, *UNSEEN, "link = dial(ADDRESS)")
    server.do(
        "sock = listener.accept()[0]",
        "def echo():",
        "    while block := sock.recv(65536): sock.sendall(block)",
        "echoing = start(echo)",
    )
    if age == "busy":
        client.do("link.talk()")
        wait_for_ring_traffic(host)
        client.do("link.hush()")

    client.do(
        "number = link.sock.detach()",
        "unseen.close(number)",
        "while os.open('file', os.O_WRONLY | os.O_CREAT) != number: pass",
        "os.write(number, b'for the file')",
    )

    assert (host.directory / "file").read_bytes() == b"for the file"
    server.do("echoing.join()")
    assert bool(host.stats()["connections_opened"]) == (age == "busy" or host.takeover == "eager")
    host.daemon.wait_for_stats(connections_direct=0)


@in_both_modes
def test_a_close_is_not_overtaken_by_a_write_on_another_connection(host):
    server = Program(host, LISTEN)
    client = Program(host, "control = dial(ADDRESS)")
    server.do("control = Link(listener.accept()[0])")

    def play_rounds():
        client.begin(
            "for _ in range(100):",
            "    link = dial(ADDRESS)",
            "    for _ in range(10): control.take(1); control.put(1)",
            "    control.take(1); link.sock.close(); control.put(1)",
        )
        server.do(
            "for _ in range(100):",
            "    with listener.accept()[0] as sock:",
            "        for _ in range(11): control.put(1); control.take(1)",
            "        assert sock.recv(1, socket.MSG_DONTWAIT) == b''",
        )
        client.finish()
        return host.stats()["direct_ring_bytes"]

    wait_for(play_rounds, "rings to carry the reports")


def test_a_server_that_waits_past_the_shim_stays_with_the_kernel(lab):
    """It accepts and reads through the shim, but sets O_NONBLOCK and waits unseen, as Bun does."""
    host = host_with(lab, "auto")
    server = Program(
        host,
        *UNSEEN,
        LISTEN,
        "poller, event = unseen.epoll_create1(0), ctypes.create_string_buffer(16)",
        "def watch(fd):",
        "    unseen.ioctl(fd, termios.FIONBIO, struct.pack('i', 1))",
        # The padding of struct epoll_event differs by architecture, and this fits both layouts.
        "    unseen.epoll_ctl(poller, 1, fd, struct.pack('4I', select.EPOLLIN, fd, fd, fd))",
        "def serve_unseen():",
        "    while unseen.epoll_wait(poller, event, 1, -1) == 1:",
        "        fd = struct.unpack('4I', event)[2]",
        "        if fd == listener.fileno(): watch(hooked.accept(fd, None, None))",
        "        else: os.write(fd, os.read(fd, 65536))",
        "watch(listener.fileno()), start(serve_unseen)",
        env=host.counting_shim(),
    )
    client = Program(
        host,
        "idle, link = dial(ADDRESS), dial(ADDRESS)",
        "def converse():",
        "    for _ in range(2000): link.put(100); link.take(100)",
    )

    # The client's other connection shows that there was time for a takeover.
    client.do(
        "own = socket.create_server(('127.0.0.1', 0))",
        "start(serve, own)",
        "converse()",
        "other = dial(own.getsockname())",
        "other.talk()",
    )
    wait_for_ring_traffic(host)
    client.do("converse()", "other.hush()")

    server.process.end_input()
    server.process.finish()
    report = host.shim_counters(server.process)
    assert (report["connections_kernel"], report["connections_accelerated"]) == (2, 0)


def test_writes_past_the_shim_after_a_takeover_end_it(lab):
    host = host_with(lab, "auto")
    echo_server(host)
    client = talker(host)
    # One byte at a time, each echoed before the next, so none can change places. A round in which
    # the connection is not direct only delays its takeover.
    client.do(
        *UNSEEN,
        "def write_unseen():",
        "    link.hush()",
        "    assert unseen.write(link.sock.fileno(), b'x', 1) == 1 and link.sock.recv(1) == b'x'",
        "    link.talk()",
    )

    def has_ended():
        if host.stats()["connections_direct"] == 2:
            client.do("write_unseen()")
        return host.stats()["handed_back_call"]

    wait_for(has_ended, "the shim to notice")
    client.wait_for_progress()
