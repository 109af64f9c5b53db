"""Descriptors that are slow to close, and a bare client of acceld to send them with."""

import contextlib
import os
import socket
import struct
import sys

from lab.waiting import TIMEOUT
from support import protocol
from support.ends import PROGRAMS
from support.procfs import NOBODY

AN_HOUR = struct.pack("ii", 1, 3600)


def lingering_connection(listener):
    """Returns a socket whose last close() blocks for an hour: it lingers with unread data."""
    connection = socket.create_connection(listener.getsockname())
    connection.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            connection.send(bytes(65536))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, AN_HOUR)
    return connection


class MuteFuse:
    """A FUSE file system that answers only the test's process.

    Any other process blocks in close() of its files, until the FUSE server is killed.
    """

    def __init__(self, host):
        directory = host.directory / "fuse"
        directory.mkdir()
        program = [sys.executable, "-I", PROGRAMS / "mute_fuse.py", directory, os.getpid()]
        self.server = host.start(["unshare", "--mount", "--propagation", "private", *program])
        self.server.wait_for_text("mounted")
        self._path = f"/proc/{self.server.pid}/root{directory}"

    def open(self, name="file"):
        """Opens a file. Start no program while it is open: the child would block closing it."""
        return open(f"{self._path}/{name}", "r+b", buffering=0)


class Caller:
    """Speaks common/abi/control.h as `user`."""

    def __init__(self, host, user):
        self._host, self._user = host, user
        self._version = protocol.learn_version(self.dial())

    def dial(self, abstract=False):
        with self._host.entered():
            control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            os.setegid(NOBODY)
            os.seteuid(self._user)
            control.connect(("\0accel:" if abstract else "") + str(self._host.socket))
        finally:
            os.seteuid(0)
            os.setegid(0)
        control.settimeout(TIMEOUT)
        return control

    def message(self, op):
        return protocol.request(self._version, op, id=1)

    def ask(self, control, op, *files):
        """The reply's result, or None if acceld hangs up."""
        send(control, self.message(op), *files)
        with contextlib.suppress(ConnectionResetError):
            if reply := control.recv(65536):
                return protocol.header_of(reply).result
        return None


def send(control, message, *files):
    socket.send_fds(control, [message], [file.fileno() for file in files])
