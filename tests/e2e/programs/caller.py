"""Connects with the given options, and prints the name of the error that ends the connection.

It sends each line of its input, and otherwise waits to read.
usage: caller.py ADDRESS PORT [OPTION=VALUE]...
"""

import errno
import select
import socket
import sys

address, port, *options = sys.argv[1:]
sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
for name, value in (option.split("=") for option in options):
    level = socket.SOL_SOCKET if name.startswith("SO_") else socket.IPPROTO_TCP
    sock.setsockopt(level, getattr(socket, name), int(value))

try:
    sock.connect((address, int(port)))
    print("connected", flush=True)
    while sock not in select.select([sock, sys.stdin], [], [])[0]:
        sock.sendall(sys.stdin.readline().encode())
    print("data" if sock.recv(1) else "end of file")
except OSError as error:
    print(errno.errorcode[error.errno])
