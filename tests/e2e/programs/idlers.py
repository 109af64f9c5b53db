"""Threads that each wait for one byte, in every way that a program can wait."""

import ctypes
import os
import resource
import select
import threading

threading.stack_size(256 * 1024)
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
PIPE = os.pipe()
shared_set = select.epoll()
shared_socks = {}


def in_recv(sock):
    return sock


def in_poll(sock, *others):
    watched = select.poll()
    for fd in (sock, *others):
        watched.register(fd, select.POLLIN)
    watched.poll()
    return sock


def in_poll_beside_a_pipe(sock):
    return in_poll(sock, PIPE[0])


def in_ppoll_with_a_mask(sock):
    entry = (ctypes.c_int * 2)(sock.fileno(), select.POLLIN)
    assert ctypes.CDLL(None).ppoll(entry, 1, None, bytes(128)) == 1
    return sock


def in_select(sock):
    select.select([sock], [], [])
    return sock


def in_own_epoll_set(sock):
    with select.epoll() as events:
        events.register(sock, select.EPOLLIN)
        events.poll()
    return sock


def in_shared_epoll_set(sock):
    shared_socks[sock.fileno()] = sock
    shared_set.register(sock, select.EPOLLIN | select.EPOLLONESHOT)
    return shared_socks[shared_set.poll(maxevents=1)[0][0]]


WAYS = (
    in_recv,
    in_poll,
    in_poll_beside_a_pipe,
    in_ppoll_with_a_mask,
    in_select,
    in_own_epoll_set,
    in_shared_epoll_set,
)


def echo(way, sock):
    sock = way(sock)
    try:
        sock.sendall(sock.recv(1))
    except ConnectionResetError:
        pass


def start(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def start_on_connection(listener, way):
    return start(echo, way, listener.accept()[0])


def start_in_accept(listener):
    return start(lambda: listener.accept()[0].sendall(b"a"))
