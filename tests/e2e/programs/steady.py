"""Keeps an echo server busy with long and short connections, and checks every byte.

It knows nothing of accel, and fails at the first error. For a line "N" it opens N more long
connections, and says "round K" once all have been answered. An empty line ends it.
"""

import itertools
import queue
import socket
import sys
import threading

from peer import PERIOD, WRITE_SIZES, fail, say, two_periods

STREAM = two_periods(1)
ADDRESS = (sys.argv[1], int(sys.argv[2]))
sizes = itertools.cycle(WRITE_SIZES)
offsets = itertools.count(0, 7919)
finished = threading.Event()


def converse(socks):
    """Sends a block on every socket, and then checks each echo."""
    blocks = [STREAM[next(offsets) % PERIOD:][:next(sizes)] for _ in socks]
    for sock, block in zip(socks, blocks):
        sock.sendall(block)
    for sock, block in zip(socks, blocks):
        if sock.recv(len(block), socket.MSG_WAITALL) != block:
            raise ValueError(f"wrong or missing bytes on {sock}")


def close_cleanly(sock):
    with sock:
        sock.shutdown(socket.SHUT_WR)
        if sock.recv(1):
            raise ValueError(f"a byte too many on {sock}")


def run_short_connections():
    for count in itertools.count():
        if finished.wait(0.002):
            return say(f"short connections {count}")
        sock = socket.create_connection(ADDRESS)
        converse([sock])
        close_cleanly(sock)


def run_long_connections(orders):
    socks = []
    for number in itertools.count(1):
        while orders.empty() and not finished.wait(0.002):
            converse(socks)
        if finished.is_set():
            break
        socks += [socket.create_connection(ADDRESS) for _ in range(orders.get())]
        converse(socks)
        say(f"round {number}.")
    converse(socks)
    for sock in socks:
        close_cleanly(sock)
    say(f"kept {len(socks)}")


def main():
    orders = queue.Queue()
    threading.excepthook = fail
    threading.Thread(target=run_short_connections).start()
    threading.Thread(target=run_long_connections, args=(orders,)).start()
    while line := sys.stdin.readline().strip():
        orders.put(int(line))
    finished.set()


main()
