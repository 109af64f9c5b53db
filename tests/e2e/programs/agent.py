"""Runs one command for each line of its input, and prints its number and "ok" or an errno's name.

listen PORT                 echoes on every address
probe ADDRESS PORT          connects, checks one echo, and closes
open NAME ADDRESS PORT      connects, checks one echo, and keeps the connection
use NAME                    checks another echo on that connection
pass NAME                   sends that socket through a Unix socket, which hands it back
"""

import contextlib
import errno
import socket
import sys
import threading

MESSAGE = bytes(range(251)) * 8
kept = {}


def start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def echo(sock):
    with sock, contextlib.suppress(ConnectionError):
        while block := sock.recv(65536):
            sock.sendall(block)


def serve(listener):
    while True:
        start(echo, listener.accept()[0])


def check_echo(sock):
    sock.sendall(MESSAGE)
    assert sock.recv(len(MESSAGE), socket.MSG_WAITALL) == MESSAGE


def connect(address, port):
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    sock.connect((address, int(port)))
    check_echo(sock)
    return sock


def run(command, *words):
    if command == "listen":
        name = ("::", int(words[0]))
        start(serve, socket.create_server(name, family=socket.AF_INET6, dualstack_ipv6=True))
    elif command == "probe":
        connect(*words).close()
    elif command == "open":
        kept[words[0]] = connect(*words[1:])
    elif command == "use":
        check_echo(kept[words[0]])
    else:
        here, there = socket.socketpair()
        with here, there:
            socket.send_fds(here, [b"!"], [kept[words[0]].fileno()])


for number, line in enumerate(sys.stdin):
    try:
        run(*line.split())
        print(number, "ok", flush=True)
    except OSError as error:
        print(number, errno.errorcode[error.errno], flush=True)
