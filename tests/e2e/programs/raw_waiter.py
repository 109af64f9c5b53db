"""An echo server that accepts, reads and writes as usual, but waits by a handle on LIBRARY.

With libc.so.6, its waits and its O_NONBLOCK go past the shim, as those of Bun and smol do. With an
empty name the shim sees them.

usage: raw_waiter.py ADDRESS PORT LIBRARY
"""

import ctypes
import os
import platform
import select
import socket
import struct
import sys
import termios

EPOLL_CTL_ADD = 1
EVENT = struct.Struct("=IQ" if platform.machine() == "x86_64" else "IQ")

address, port, library = sys.argv[1:]
raw = ctypes.CDLL(library or None)
listener = socket.create_server((address, int(port)))
poller, event = raw.epoll_create1(0), ctypes.create_string_buffer(EVENT.size)


def watch(fd):
    assert raw.ioctl(fd, termios.FIONBIO, struct.pack("i", 1)) == 0
    assert raw.epoll_ctl(poller, EPOLL_CTL_ADD, fd, EVENT.pack(select.EPOLLIN, fd)) == 0


watch(listener.fileno())
print("listening", flush=True)
while raw.epoll_wait(poller, event, 1, -1) == 1:
    _, fd = EVENT.unpack(event.raw)
    if fd == listener.fileno():
        watch(ctypes.CDLL(None).accept(fd, None, None))
    elif block := os.read(fd, 65536):
        assert os.write(fd, block) == len(block)
    else:
        os.close(fd)
