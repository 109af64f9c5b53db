"""Waits in each way on a connection of its own, and tells when and how each wait ends."""

import os
import select
import socket
import sys
import threading
import time

address = (sys.argv[1], int(sys.argv[2]))


def in_recv(sock):
    sock.recv(1, socket.MSG_PEEK)


def in_send(sock):
    while True:
        sock.send(bytes(1 << 20), socket.MSG_NOSIGNAL)


def in_select(sock):
    select.select([sock], [], [])


def in_poll(sock):
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    poller.poll()


def in_epoll(sock):
    poller = select.epoll()
    poller.register(sock, select.EPOLLIN | select.EPOLLET)
    poller.poll()


def report(wait, sock):
    try:
        wait(sock)
        outcome = repr(sock.recv(1))
    except ConnectionError as error:
        outcome = type(error).__name__
    os.write(1, f"{wait.__name__} {time.monotonic()} {outcome}\n".encode())


waits = [in_recv, in_send, in_select, in_poll, in_epoll]
sockets = [socket.create_connection(address) for _ in range(len(waits) + 1)]
if not os.fork():
    report(in_epoll, sockets[-1])
    sys.exit()
threads = [threading.Thread(target=report, args=pair) for pair in zip(waits, sockets)]
for thread in threads:
    thread.start()
os.write(2, b"waiting\n")
for thread in threads:
    thread.join()
os.wait()
