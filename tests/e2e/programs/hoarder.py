"""Keeps megabytes queued between its own sockets, and checks them, until a line of input comes.

usage: hoarder.py ADDRESS     at which it reaches itself
"""

import select
import socket
import sys

BLOCK = bytes(range(251)) * 2000

listener = socket.create_server(("", 0))
pairs = []
for _ in range(16):
    sender = socket.socket()
    sender.connect((sys.argv[1], listener.getsockname()[1]))
    pairs.append((sender, listener.accept()[0]))

while not select.select([sys.stdin], [], [], 0)[0]:
    for sender, _ in pairs:
        sender.sendall(BLOCK)
    for _, receiver in pairs:
        assert receiver.recv(len(BLOCK), socket.MSG_WAITALL) == BLOCK
print("verified")
