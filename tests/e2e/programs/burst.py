"""Connects to itself at ADDRESS, and idles. With `send`, all sockets first exchange a message.

When another client connects, all sockets exchange a message and the program ends.

usage: burst.py CONNECTIONS ADDRESS [send]
"""

import resource
import select
import socket
import sys

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
listener = socket.create_server(("", 0))
port = listener.getsockname()[1]
sockets = []
for _ in range(int(sys.argv[1])):
    sockets += [socket.create_connection((sys.argv[2], port)), listener.accept()[0]]


def exchange(text):
    for index, sock in enumerate(sockets):
        sock.sendall(b"%s %5d" % (text, index))
        # Let the segments arrive now and then, or they would overflow the link.
        if index % 200 == 0:
            sockets[index ^ 1].recv(1, socket.MSG_PEEK)
    for index, sock in enumerate(sockets):
        assert sock.recv(100) == b"%s %5d" % (text, index ^ 1)


if "send" in sys.argv:
    exchange(b"first")
with select.epoll() as waiting:
    waiting.register(listener, select.EPOLLIN)
    print("idle on", port, flush=True)
    waiting.poll()
exchange(b"again")
