"""Descriptors that are slow to close, and a bare client of acceld to send them with."""

import contextlib
import os
import socket
import struct
import sys

from lab.waiting import TIMEOUT
from support.ends import PROGRAMS
from support.procfs import NOBODY

AN_HOUR = struct.pack("ii", 1, 3600)
ATTACH, LISTEN, CONNECT, DOORBELL, STATS, HAND_BACK, REJOIN, POOL = 1, 3, 4, 5, 10, 11, 23, 25


def lingering_connection(listener):
    """Its last close waits for an hour, since nobody reads what it has queued."""
    connection = socket.create_connection(listener.getsockname())
    connection.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            connection.send(bytes(65536))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, AN_HOUR)
    return connection


class MuteFuse:
    """Any process but this one waits in close() of its files, until the server is killed."""

    def __init__(self, host):
        directory = host.directory / "fuse"
        directory.mkdir()
        program = [sys.executable, "-I", PROGRAMS / "mute_fuse.py", directory, os.getpid()]
        self.server = host.start(["unshare", "--mount", "--propagation", "private", *program])
        self.server.wait_for_text("mounted")
        self._path = f"/proc/{self.server.pid}/root{directory}"

    def open(self, name="file"):
        """Start no program while it is open: that would have to close it too."""
        return open(f"{self._path}/{name}", "r+b", buffering=0)


class Caller:
    """Speaks common/abi/control.h as `user`."""

    def __init__(self, host, user):
        self._host, self._user = host, user
        # The answer to another version shows this one's, and the size of a message.
        with self.dial() as control:
            control.send(bytes(8))
            self._refusal = control.recv(65536)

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
        return (self._refusal[:4] + struct.pack("iII", 0, op, 1)).ljust(len(self._refusal), b"\0")

    def ask(self, control, op, *files):
        """The reply's result, or None if acceld hangs up."""
        send(control, self.message(op), *files)
        with contextlib.suppress(ConnectionResetError):
            if reply := control.recv(65536):
                return struct.unpack_from("i", reply, 4)[0]
        return None


def send(control, message, *files):
    socket.send_fds(control, [message], [file.fileno() for file in files])
