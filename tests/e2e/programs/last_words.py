"""The two ends of a direct connection whose writer dies with bytes unread in its ring.

usage: last_words.py write HOST PORT EARLIER_BYTES fin|reset
       last_words.py read PORT exec|spawn|pass
The reader gives its socket away when it is told to, and whoever gets it prints a report.
"""

import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys

LAST_BYTES = 5003
OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.SOL_SOCKET, socket.SO_SNDBUF, 50000),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 77),
)


def stream(length):
    return random.Random(1).randbytes(1 << 20)[:length]


def describe(sock):
    options = [sock.getsockopt(level, name) for level, name, _ in OPTIONS]
    options.append(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
    return [sock.getsockname(), options, os.fstat(sock.fileno()).st_uid]


def greet(sock, first):
    """Both ends have their rings afterwards, and the last read has left the reader a lease."""
    for _ in range(3):
        if first:
            sock.send(b"?")
        sock.recv(1)
        if not first:
            sock.send(b"!")


def write(host, port, earlier, ending):
    data = stream(int(earlier) + LAST_BYTES)
    sock = socket.create_connection((host, port))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0))
    greet(sock, True)
    sys.stdin.readline()
    # More than a ring holds goes through the kernel.
    sock.sendall(data[:-LAST_BYTES])
    sock.sendall(data[-LAST_BYTES:])
    os.kill(os.getpid(), signal.SIGKILL)


def read(port, way):
    listener = socket.create_server(("::", int(port)), family=socket.AF_INET6, dualstack_ipv6=True)
    sock = listener.accept()[0]
    greet(sock, False)
    for option in OPTIONS:
        sock.setsockopt(*option)
    try:
        sock.recv(1, socket.MSG_DONTWAIT)
    except BlockingIOError:
        print(json.dumps(describe(sock)), flush=True)
    sys.stdin.readline()
    command = [sys.executable, "-IS", __file__, "report", str(sock.fileno())]
    if way == "exec":
        sock.set_inheritable(True)
        os.execv(command[0], command)
    elif way == "spawn":
        subprocess.run([*command[:-1], "0"], stdin=sock, check=True)
    else:
        near, far = socket.socketpair()
        socket.send_fds(near, [b"x"], [sock.fileno()])
        report(socket.recv_fds(far, 1, 1)[1][0])


def report(fd):
    sock = socket.socket(fileno=int(fd))
    data, ending = b"", "fin"
    try:
        while more := sock.recv(1 << 20):
            data += more
    except ConnectionResetError:
        ending = "reset"
    print(json.dumps([describe(sock), len(data), data == stream(len(data)), ending]))


{"write": write, "read": read, "report": report}[sys.argv[1]](*sys.argv[2:])
