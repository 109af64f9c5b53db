"""Keeps megabytes queued between its own sockets, and checks them, until a line of input comes."""

import select
import socket
import sys

BLOCK = bytes(range(251)) * 2000

listener = socket.create_server(("127.0.0.1", 0))
pairs = []
for _ in range(16):
    sender = socket.socket()
    sender.connect(listener.getsockname())
    pairs.append((sender, listener.accept()[0]))

while not select.select([sys.stdin], [], [], 0)[0]:
    for sender, _ in pairs:
        sender.sendall(BLOCK)
    for _, receiver in pairs:
        assert receiver.recv(len(BLOCK), socket.MSG_WAITALL) == BLOCK
print("verified")
