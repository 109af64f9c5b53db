"""Connects from a local port that another socket owns, and prints the error or the port used."""

import errno
import socket
import sys

way, address, port, number = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])

with socket.socket() as sock:
    if way == "shared":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("", number))
    else:
        print("made", flush=True)
        sys.stdin.readline()
    error = sock.connect_ex((address, port))
    print(errno.errorcode[error] if error else sock.getsockname()[1])
