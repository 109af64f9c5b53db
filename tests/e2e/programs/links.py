"""Connections whose every byte is checked, for the lines that tests send to actor.py.

As a program it takes over one end of such a connection, reads it to its end, and says how it ended.

usage: links.py inherited FD OFFSET    FD is the connection
       links.py passed FD OFFSET       the connection arrives through the Unix socket FD
"""

import contextlib
import itertools
import os
import random
import select
import socket
import sys
import threading

# Prime, so that no lost or repeated block of a usual size leaves the stream looking right.
PERIOD = 65521
STREAM = random.Random(1).randbytes(PERIOD) * 2
SIZES = (1, 1447, 100, 16384, 17, 4096, 30000)
SMALL_SIZES = (1, 1447, 100, 17)


def start(function, *arguments):
    """Runs the function in a thread. An exception there ends the process."""

    def fail(failure):
        threading.__excepthook__(failure)
        os._exit(1)

    threading.excepthook = fail
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Link:
    """One end. Both directions carry the same stream, so the peer is a Link or an echo server."""

    def __init__(self, sock, offset=None):
        self.sock = sock
        if offset is None:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.ports = sock.getsockname()[1], sock.getpeername()[1]
            # Each connection starts elsewhere, so bytes that stray into another are caught.
            offset = sum(self.ports)
        self.sent = self.received = offset

    def put(self, length):
        self.sock.sendall(STREAM[self.sent % PERIOD:][:length])
        self.sent += length

    def _receive(self, most):
        block = self.sock.recv(min(most, PERIOD))
        assert STREAM.startswith(block, self.received % PERIOD), f"wrong bytes at {self.received}"
        self.received += len(block)
        return len(block)

    def take(self, length):
        while length:
            count = self._receive(length)
            assert count, f"the stream ended {length} bytes early"
            length -= count

    def take_rest(self):
        """Returns the number of bytes that were left, and "end" or "reset"."""
        before = self.received
        try:
            while self._receive(PERIOD):
                pass
        except ConnectionResetError:
            return self.received - before, "reset"
        return self.received - before, "end"

    def find_nothing(self):
        """Reads without waiting. That takes a lease, so the peer's next write uses the ring."""
        with contextlib.suppress(BlockingIOError):
            raise AssertionError(f"found {self.sock.recv(1, socket.MSG_DONTWAIT)}")

    def put_in_ring(self, length):
        """Writes to a peer that has read all else. Says whether the kernel saw none of it."""
        self.put(length)
        ours, theirs = self.ports
        return not (kernel_queues(ours, theirs)[0] or kernel_queues(theirs, ours)[1])

    def talk(self, sizes=SIZES):
        """Keeps an echo server busy from a thread, until hush()."""

        def converse():
            for size in itertools.cycle(sizes):
                if self._hushed:
                    return
                self.put(size)
                self.take(size)

        self._hushed = False
        self._talker = start(converse)

    def hush(self):
        self._hushed = True
        self._talker.join()


def dial(address):
    return Link(socket.create_connection(address))


def kernel_queues(port, peer_port):
    """Returns the bytes in the send and receive queues of an established kernel socket."""
    with open("/proc/net/tcp") as table:
        for _, local, remote, state, queues, *_ in map(str.split, table):
            if (local[-4:], remote[-4:], state) == (f"{port:04X}", f"{peer_port:04X}", "01"):
                return [int(queue, 16) for queue in queues.split(":")]
    return None


def serve(listener):
    """Echoes for all clients in one thread, which therefore must never wait for any one of them."""
    poller = select.epoll()
    poller.register(listener, select.EPOLLIN)
    clients = {}

    def echo(sock, unsent):
        was_stuck = bool(unsent)
        with contextlib.suppress(BlockingIOError):
            if not unsent:
                unsent += sock.recv(65536)
                if not unsent:
                    raise ConnectionAbortedError
            del unsent[:sock.send(unsent)]
        if bool(unsent) != was_stuck:
            poller.modify(sock, select.EPOLLOUT if unsent else select.EPOLLIN)

    while True:
        for fd, _ in poller.poll():
            if fd == listener.fileno():
                sock = listener.accept()[0]
                sock.setblocking(False)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                poller.register(sock, select.EPOLLIN)
                clients[sock.fileno()] = sock, bytearray()
                continue
            try:
                echo(*clients[fd])
            except ConnectionError:
                clients.pop(fd)[0].close()


def in_child(function):
    """Forks a child that runs the function, and returns its pid."""
    if pid := os.fork():
        return pid
    try:
        function()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def join(pid):
    assert os.waitpid(pid, 0)[1] == 0


def become_nobody():
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)


def main(how, fd, offset):
    sock = socket.socket(fileno=int(fd))
    if how == "passed":
        sock = socket.socket(fileno=socket.recv_fds(sock, 1, 1)[1][0])
    os.write(1, b"heir has it\n")
    count, ending = Link(sock, int(offset)).take_rest()
    os.write(1, f"heir read {count}, then {ending}.\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
