"""A connection moves only if no thread or process would be left on its muted socket."""

import pytest

from support.links import Program, remote_talker, wait_for_fast_path_traffic
from support.restarts import LISTEN

ECHO = "def echo(sock):\\n    while block := sock.recv(65536): sock.sendall(block)"
WAIT_FOR_WORD = "heard, word = os.pipe()"


@pytest.fixture
def server(pair):
    pair.server.takeover = ""
    return Program(pair.server, LISTEN, ECHO, WAIT_FOR_WORD)


def accept_talker(pair, server):
    client = remote_talker(pair.client, pair.server)
    server.do("sock = listener.accept()[0]")
    return client


def assert_stays_with_the_kernel(pair, client):
    for _ in range(3):
        client.wait_for_progress()
    assert pair.server.stats()["connections_opened"] == 0


def assert_is_taken_over(pair, client):
    wait_for_fast_path_traffic(pair.server)
    client.wait_for_progress()
    client.do("link.hush()")


# What a child does once it has the word, and what its parent then does.
DEPARTURES = {
    "close": ("(sock.close(), poller.close(), time.sleep(600))", "pass"),
    "exec": ("os.execv('/bin/sleep', ['sleep', '600'])", "pass"),
    "death": ("os.kill(os.getpid(), 9)", "os.waitpid(child, 0)"),
}


@pytest.mark.parametrize("departure", DEPARTURES)
def test_a_forked_connection_waits_for_the_other_holder(pair, server, departure):
    in_child, in_parent = DEPARTURES[departure]
    client = accept_talker(pair, server)
    server.do(
        "poller = select.epoll(); poller.register(sock, select.EPOLLIN)",
        f"child = in_child(lambda: (os.read(heard, 1), {in_child}))",
        "def loop():\\n    while poller.poll(): sock.sendall(sock.recv(65536))",
        "start(loop)",
    )
    assert_stays_with_the_kernel(pair, client)

    server.do("os.write(word, b'!')", in_parent)

    assert_is_taken_over(pair, client)


def test_a_child_takes_over_what_its_parent_has_closed(pair, server):
    client = accept_talker(pair, server)

    server.do("in_child(lambda: echo(sock))", "sock.close()")

    assert_is_taken_over(pair, client)


def test_an_epoll_set_that_a_child_still_holds_keeps_later_connections_in_the_kernel(pair, server):
    server.do("poller = select.epoll()", "child = in_child(lambda: os.read(heard, 1))")
    client = accept_talker(pair, server)
    server.do(
        "poller.register(sock, select.EPOLLIN)",
        "def loop():\\n    while poller.poll(): sock.sendall(sock.recv(65536))",
        "start(loop)",
    )
    assert_stays_with_the_kernel(pair, client)

    server.do("os.write(word, b'!')", "join(child)")

    assert_is_taken_over(pair, client)


def test_a_child_does_not_revive_an_entry_that_its_parent_has_deleted(pair, server):
    first = accept_talker(pair, server)
    server.do("start(echo, sock)")
    assert_is_taken_over(pair, first)
    client = accept_talker(pair, server)

    server.do(
        "poller = select.epoll(); poller.register(sock, select.EPOLLIN | select.EPOLLOUT)",
        "in_child(lambda: (os.read(heard, 1), echo(sock)))",
        "poller.unregister(sock); sock.close(); os.write(word, b'!')",
    )

    for _ in range(3):
        client.wait_for_progress()
        assert server.ask("poller.poll(0)") == []


ENDS_OF_POLL = {
    "event": "os.write(word, b'!'); sleeper.join()",
    "cancel": "import ctypes; ctypes.CDLL(None).pthread_cancel(ctypes.c_ulong(sleeper.ident))",
}


@pytest.mark.parametrize("end", ENDS_OF_POLL)
def test_a_thread_that_sleeps_in_poll_holds_the_takeover_up(pair, server, end):
    """It waits only for the peer's FIN, so the traffic does not wake it."""
    client = accept_talker(pair, server)
    server.do(
        "poller = select.poll()",
        "poller.register(sock, select.POLLRDHUP); poller.register(heard, select.POLLIN)",
        "sleeper = start(poller.poll)",
        "wchan = f'/proc/self/task/{sleeper.native_id}/wchan'",
        "while 'poll' not in open(wchan).read(): time.sleep(0.001)",
        "start(echo, sock)",
    )
    assert_stays_with_the_kernel(pair, client)

    server.do(ENDS_OF_POLL[end])

    assert_is_taken_over(pair, client)


def test_a_one_shot_entry_gives_one_event_for_each_arming(pair, server):
    client = accept_talker(pair, server)

    server.do(
        "poller = select.epoll(); armed = select.EPOLLIN | select.EPOLLOUT | select.EPOLLONESHOT",
        "def loop():"
        "\\n    while poller.poll():"
        "\\n        sock.sendall(sock.recv(65536))"
        "\\n        assert not poller.poll(0)"
        "\\n        poller.modify(sock, armed)",
        "poller.register(sock, armed)",
        "start(loop)",
    )

    assert_is_taken_over(pair, client)
    server.process.require_running()


def test_a_reader_and_a_writer_in_threads_of_their_own(pair, server):
    client = accept_talker(pair, server)

    server.do(
        "blocks = __import__('queue').SimpleQueue()",
        "def read():\\n    while block := sock.recv(65536): blocks.put(block)",
        "def write():\\n    while True: sock.sendall(blocks.get())",
        "start(read); start(write)",
    )

    assert_is_taken_over(pair, client)
