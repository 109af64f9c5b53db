"""Speaks to acceld's broker of direct connections as the shim does, or as a hostile program may."""

import contextlib
import errno
import grp
import mmap
import os
import select
import socket
import struct

import pytest

from lab.waiting import TIMEOUT
from support import protocol
from support.users import OPEN_TO_USERS

USER, OTHER_USER = 61001, 61002

JOIN_DIRECT, PING, OFFER, GRANT, BEGIN_RESCUE, RESCUE = range(32, 38)
USE_KERNEL, NOT_NOW = -errno.EXDEV, -errno.EAGAIN
SO_COOKIE = 57

# As in common/abi/direct_rings.h and reasons.h.
LEAVING, GONE, REVOKED = 4, 8, 16
SIDE_BYTES, REPORT_OFFSET, REPORT = 256, 128, struct.Struct("QQQI")
WRITTEN_OFFSET = 16
REASON_EXEC = 2


@contextlib.contextmanager
def acting_as(user):
    """Control connections and sockets that are made meanwhile belong to `user`."""
    os.setegid(grp.getgrnam("nogroup").gr_gid if user else 0)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def cookie_of(sock):
    return struct.unpack("Q", sock.getsockopt(socket.SOL_SOCKET, SO_COOKIE, 8))[0]


class Grant:
    """One side's view of the rings."""

    def __init__(self, message, fd):
        self.id = protocol.header_of(message).id
        self.cookie, self.side = struct.unpack_from("QI", message, protocol.HEADER.size)
        self.inode = os.fstat(fd).st_ino
        self.memory = mmap.mmap(fd, 0)
        os.close(fd)

    @property
    def is_revoked(self):
        return bool(self.flags & REVOKED)

    @property
    def flags(self):
        return struct.unpack_from("I", self.memory, self.side * SIDE_BYTES)[0]

    @flags.setter
    def flags(self, value):
        struct.pack_into("I", self.memory, self.side * SIDE_BYTES, value)

    def report(self, sent=0, received=0, by_ring=0, reason=-1):
        start = self.side * SIDE_BYTES + REPORT_OFFSET
        self.memory[start:start + REPORT.size] = REPORT.pack(sent, received, by_ring, reason + 1)

    def write_a_byte(self):
        struct.pack_into("Q", self.memory, self.side * SIDE_BYTES + WRITTEN_OFFSET, 1)

    def leave(self):
        self.flags |= LEAVING | GONE


class Member:
    """A control connection for direct connections."""

    def __init__(self, control, version):
        control.settimeout(TIMEOUT)
        self.control, self.version = control, version
        self.grants = []
        self.fds = []  # of the last reply

    def receive(self):
        """Returns the next message's header, or None at the end. Keeps any grant."""
        message, fds, _, _ = socket.recv_fds(self.control, protocol.LONGEST_REPLY, 1)
        header = protocol.header_of(message) if message else None
        if header and header.op == GRANT:
            self.grants.append(Grant(message, fds[0]))
        else:
            self.fds = fds
        return header

    def ask(self, op, *files, id=0, body=None):
        """Returns the result, or None if acceld has hung up."""
        fds = [file if isinstance(file, int) else file.fileno() for file in files]
        body = body or bytes(protocol.BODY_BYTES.get(op, 0))
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            socket.send_fds(self.control, [protocol.message(self.version, op, body, id)], fds)
            while header := self.receive():
                if header.op == op:
                    return header.result
        return None

    def offer(self, sock, id=0):
        return self.ask(OFFER, sock, id=id)

    def take_grants(self):
        """The grants that acceld has sent since the last call."""
        assert self.ask(PING) == 0
        grants, self.grants = self.grants, []
        return grants

    def has_ended(self):
        poller = select.poll()
        poller.register(self.control, select.POLLRDHUP)
        return bool(poller.poll(0))


class Broker:
    """Makes members and connections on one host, and closes them at the end of a `with` block."""

    def __init__(self, host):
        self.host = host
        self.version = protocol.learn_version(protocol.connect(host.socket))
        self.cleanup = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def socket(self, *arguments, user=0):
        with self.host.entered(), acting_as(user):
            return self.cleanup.enter_context(socket.socket(*arguments))

    def dial(self, user=0, rejoin_socket=False):
        control = self.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with acting_as(user):
            control.connect(("\0accel:" if rejoin_socket else "") + str(self.host.socket))
        return Member(control, self.version)

    def join(self, user=0):
        member = self.dial(user)
        assert member.ask(JOIN_DIRECT) == 0
        (member.ticket,) = member.fds
        self.cleanup.callback(os.close, member.ticket)
        return member

    def connection(self, address="127.0.0.1", port=0, listen_on=None, client_port=0, user=0):
        """Returns the end that connected and the end that accepted. The listener is closed."""
        def family(text):
            return socket.AF_INET6 if ":" in text else socket.AF_INET

        def name(text, port):
            with self.host.entered():
                return socket.getaddrinfo(text, port, flags=socket.AI_NUMERICHOST)[0][4]

        listen_on = listen_on or address
        client = self.socket(family(address), user=user)
        if client_port:
            client.bind(name(address, client_port))
        with self.socket(family(listen_on)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(name(listen_on, port))
            listener.listen()
            client.connect(name(address, listener.getsockname()[1]))
            with acting_as(user):
                server = self.cleanup.enter_context(listener.accept()[0])
        for end in (client, server):
            end.settimeout(TIMEOUT)
        return client, server

    def take_over(self, first, second, ends=None):
        """Has each member offer one end. Returns the two grants."""
        ends = ends or self.connection()
        assert (first.offer(ends[0]), second.offer(ends[1])) == (0, 0)
        one, other = first.take_grants() + second.take_grants()
        return one, other

    def assert_stats(self, **wanted):
        stats = self.host.stats()
        assert {name: stats[name] for name in wanted} == wanted


@pytest.fixture(name="broker")
def broker_fixture(lab):
    """A host with no device, whose acceld is open to users and reads accel.conf."""
    host = lab.host("alone")
    (host.directory / "accel.conf").touch()
    host.start_daemon("--config", "accel.conf", *OPEN_TO_USERS)
    with Broker(host) as broker:
        yield broker
