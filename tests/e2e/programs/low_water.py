"""Reads a stream from itself, each time waiting for more bytes than a small buffer can hold.

usage: low_water.py MARK ADDRESS
"""

import select
import socket
import sys
import threading

MARK = int(sys.argv[1])
SIZE = 2 * MARK

listener = socket.create_server(("", 0))
sender = socket.create_connection((sys.argv[2], listener.getsockname()[1]))
receiver, _ = listener.accept()
receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, MARK)


def send():
    with sender:
        sender.sendall(bytes(SIZE))


threading.Thread(target=send).start()
received = 0
while select.select([receiver], [], []) and (block := receiver.recv(SIZE, socket.MSG_DONTWAIT)):
    received += len(block)
print(received)
