"""Connects in quick succession to a server that names each client's port.

usage: series.py serve|connect|connect-by-acceld|hold ADDRESS PORT [PORT...]
"""

import ctypes
import errno
import fcntl
import os
import select
import socket
import sys

SERIES = 40
HELD = 140
CLONE_NEWNET = 0x40000000

mode, address, *ports = sys.argv[1:]
servers = [(address, int(port)) for port in ports]
family = socket.AF_INET6 if ":" in address else socket.AF_INET


def serve():
    listeners = [socket.create_server(name, family=family, backlog=1024) for name in servers]
    print("listening", flush=True)
    kept = []
    while True:
        for listener in select.select(listeners, [], [])[0]:
            client, name = listener.accept()
            kept.append(client)
            client.send(b"%5d" % name[1])


def port_of(sock):
    return sock.getsockname()[1]


def checked(sock):
    """Checks that the peer sees the socket's local port, and that no other socket can bind it."""
    assert int(sock.recv(5)) == port_of(sock)
    with socket.socket(family) as rival:
        try:
            rival.bind(sock.getsockname())
        except OSError as error:
            assert error.errno == errno.EADDRINUSE
        else:
            raise AssertionError(f"port {port_of(sock)} is not reserved")
    return sock


def connected(server, sock=None):
    sock = sock or socket.socket(family)
    sock.connect(server)
    return checked(sock)


def series():
    for _ in range(SERIES):
        connected(servers[0]).close()


def hand_back(sock):
    fcntl.fcntl(sock, fcntl.F_SETOWN, os.getpid())


def a_bound_socket_keeps_its_port():
    sock = socket.socket(family)
    sock.bind(("", 0))
    port = port_of(sock)
    series()
    assert port_of(connected(servers[0], sock)) == port


def a_port_that_is_meant_to_be_shared_can_be():
    first, second = socket.socket(family), socket.socket(family)
    for sock in (first, second):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    series()
    first.connect(servers[0])
    second.bind(first.getsockname())


def a_socket_of_another_namespace_has_no_route():
    libc = ctypes.CDLL(None)
    with open("/proc/self/ns/net") as home:
        assert libc.unshare(CLONE_NEWNET) == 0
        foreign = socket.socket(family)
        assert libc.setns(home.fileno(), CLONE_NEWNET) == 0
    series()
    assert foreign.connect_ex(servers[0]) in (errno.ENETUNREACH, errno.EADDRNOTAVAIL)


def a_child_has_connections_of_its_own():
    series()
    child = os.fork()
    series()
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def hand_back_keeps_the_port():
    for blocking in (True, False):
        series()
        sock = socket.socket(family)
        sock.setblocking(blocking)
        assert sock.connect_ex(servers[0]) in (0, errno.EINPROGRESS)
        port = port_of(sock)
        hand_back(sock)
        sock.setblocking(True)
        # A handshake of acceld's on a shared port cannot move, and starts again from another.
        assert port_of(checked(sock)) == port or (mode == "connect-by-acceld" and not blocking)


def each_refusal_is_told():
    for _ in range(SERIES):
        with socket.socket(family) as sock:
            assert sock.connect_ex((address, 1)) == errno.ECONNREFUSED


def connect():
    a_port_that_is_meant_to_be_shared_can_be()
    a_bound_socket_keeps_its_port()
    a_socket_of_another_namespace_has_no_route()
    a_child_has_connections_of_its_own()
    hand_back_keeps_the_port()
    each_refusal_is_told()


def hold():
    kept = [connected(server) for server in servers for _ in range(HELD)]
    print(len(kept))


{"serve": serve, "connect": connect, "connect-by-acceld": connect, "hold": hold}[mode]()
