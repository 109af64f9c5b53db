"""A socket that is given away keeps the bytes that its dead writer left in the ring."""

import errno
import json
import os
import select
import socket
import struct
import sys

import pytest

from lab import wait_for
from lab.waiting import TIMEOUT
from support.ends import PROGRAMS
from support.members import BEGIN_RESCUE, RESCUE, USER, Broker

PORT = 7001
LAST_BYTES = 5003  # as in programs/last_words.py
RING_BYTES = 256 * 1024
FIN, RESET, FIN_THEN_RESET = range(3)
TCP_REPAIR = 19
STATEFUL = """table inet guard { chain base {
    type filter hook input priority 0; ct state invalid drop; }; }"""


@pytest.mark.parametrize(
    "way, address, earlier, ending",
    (
        ("exec", "127.0.0.1", 0, "fin"),
        ("pass", "::1", 0, "reset"),
        ("spawn", "127.0.0.1", 2 * RING_BYTES, "fin"),
    ),
)
def test_the_next_program_reads_a_dead_writers_bytes(broker, way, address, earlier, ending):
    host = broker.host
    host.takeover = "eager"
    program = [sys.executable, "-IS", PROGRAMS / "last_words.py"]
    reader = host.start([*program, "read", PORT, way], shim=True)
    host.wait_for_listener(PORT)
    writer = host.start([*program, "write", address, PORT, earlier, ending], shim=True)
    wait_for(lambda: reader.output.endswith("\n"), "the reader to poll its ring")
    writer.tell("\n")
    host.daemon.wait_for_stats(connections_opened=2, processes_direct=1)

    reader.tell("\n")

    before, after = map(json.loads, reader.finish().splitlines())
    assert after == [before, earlier + LAST_BYTES, True, ending]
    broker.assert_stats(direct_rescues=1, direct_rescues_failed=0)


def rescue(broker, member, sock, data, ending=FIN, length=None):
    """Returns the new socket, or the refusal."""
    if result := member.ask(BEGIN_RESCUE, sock):
        return result
    with open(*member.fds, "wb", buffering=0) as file:
        file.write(data)
        body = struct.pack("II", length or len(data), ending)
        if result := member.ask(RESCUE, sock, file, body=body):
            return result
    fresh = broker.cleanup.enter_context(socket.socket(fileno=member.fds[0]))
    fresh.settimeout(TIMEOUT)
    return fresh


def orphaned(broker, member, **options):
    """The accepting end of a connection that has had rings, and whose other end is closed."""
    ends = broker.connection(user=USER, **options)
    broker.take_over(member, member, ends)
    ends[0].close()
    assert ends[1].recv(1) == b""
    return ends[1]


def wait_for_hang_up(sock):
    poller = select.poll()
    poller.register(sock, 0)
    assert poller.poll(TIMEOUT * 1000)


@pytest.mark.parametrize("rules", ("", STATEFUL), ids=("open", "stateful"))
def test_the_new_socket_ends_as_the_old_one_would(lab, rules):
    host = lab.host("alone")
    host.start_daemon("--allow-in", f"{PORT} from any")
    host.run(["nft", f"flush ruleset\n{rules}"])
    with Broker(host) as broker:
        member = broker.join()
        old = orphaned(broker, member, port=PORT)
        names = old.getsockname(), old.getpeername()

        fresh = rescue(broker, member, old, b"last")

        assert (fresh.getsockname(), fresh.getpeername()) == names
        assert os.fstat(fresh.fileno()).st_uid == USER
        assert not fresh.getsockopt(socket.IPPROTO_TCP, TCP_REPAIR)
        assert (fresh.recv(9), fresh.recv(9), fresh.send(b"x")) == (b"last", b"", 1)
        wait_for_hang_up(fresh)
        with pytest.raises(BrokenPipeError):
            fresh.send(b"x")

        for ending, error in ((RESET, errno.ECONNRESET), (FIN_THEN_RESET, errno.EPIPE)):
            fresh = rescue(broker, member, orphaned(broker, member, port=PORT), b"last", ending)
            wait_for_hang_up(fresh)
            assert fresh.recv(9) == b"last"
            assert fresh.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == error


def test_a_reader_that_was_reset_long_ago_is_still_rescued(broker):
    member, ends = broker.join(), broker.connection()
    writer, _ = broker.take_over(member, member, ends)
    writer.write_a_byte()
    writer.leave()
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    ends[0].close()
    broker.host.daemon.wait_for_stats(connections_direct=0)

    assert rescue(broker, member, ends[1], b"x", RESET).recv(9) == b"x"
    assert rescue(broker, member, ends[1], b"x", RESET) == -errno.EPERM


def test_a_program_gains_nothing_by_lying(broker):
    member = broker.join(USER)
    never_granted, other_end = broker.connection()
    other_end.close()
    assert rescue(broker, member, never_granted, b"x") == -errno.ENOENT
    alive = broker.connection()
    broker.take_over(member, member, alive)
    alive[0].shutdown(socket.SHUT_WR)
    assert rescue(broker, member, alive[1], b"x") == -errno.EBUSY
    assert alive[1].send(b"x") == 1 and alive[0].recv(1) == b"x"
    # The new socket would be bound to its port, and could be made to listen there.
    assert rescue(broker, member, orphaned(broker, member, port=80), b"x") == -errno.EPERM

    sock = orphaned(broker, member)
    assert rescue(broker, member, sock, b"x", ending=3) == -errno.EINVAL
    assert rescue(broker, member, sock, b"x", length=RING_BYTES + 2) == -errno.EMSGSIZE
    assert member.ask(RESCUE, sock, sock, body=bytes(8)) == -errno.EINVAL
    fresh = rescue(broker, member, sock, b"x")
    assert fresh.recv(9) == b"x"
    assert rescue(broker, member, sock, b"x") < 0 and rescue(broker, member, fresh, b"x") < 0
    broker.assert_stats(direct_rescues=1)
