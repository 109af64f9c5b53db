"""One end of some TCP connections, with a thread and blocking calls for each.

It knows nothing of accel. It prints its progress, and fails at the first wrong byte.
"""

import argparse
import itertools
import os
import random
import select
import socket
import sys
import threading
import time

# Prime, so that no lost or repeated block of a usual size leaves the stream looking right.
PERIOD = 65521
BACKLOG = 4096
WRITE_SIZES = (1, 1447, 65521, 100, 32768, 4096, 60000)


def say(text):
    os.write(1, f"{text}\n".encode())


def two_periods(seed):
    return random.Random(seed).randbytes(PERIOD) * 2


def send(sock, seed, size):
    stream = memoryview(two_periods(seed))
    sizes = itertools.cycle(WRITE_SIZES)
    sent = 0
    while sent < size:
        start, length = sent % PERIOD, min(next(sizes), size - sent)
        sock.sendall(stream[start:start + length])
        sent += length
    sock.shutdown(socket.SHUT_WR)


def receive(sock, seed, size):
    stream = two_periods(seed)
    received = 0
    while block := sock.recv(PERIOD):
        if not stream.startswith(block, received % PERIOD):
            raise ValueError(f"wrong bytes among the {len(block)} at offset {received}")
        received += len(block)
    if received != size:
        raise ValueError(f"the stream ended after {received} bytes of {size}")
    say(f"verified {received}")


def receive_when_told(sock, seed, size):
    sys.stdin.readline()
    receive(sock, seed, size)


def exchange(sock, seed, size, receiver=receive):
    sender = threading.Thread(target=send, args=(sock, seed, size))
    sender.start()
    receiver(sock, seed, size)
    sender.join()


def exchange_when_told(sock, seed, size):
    exchange(sock, seed, size, receive_when_told)


def converse(sock, seed, size):
    """Sends blocks to an echo server and checks each, until a line comes on standard input."""
    stream = two_periods(seed)
    done = 0
    for length in itertools.cycle(WRITE_SIZES):
        block = stream[done % PERIOD:][:length]
        sock.sendall(block)
        if sock.recv(length, socket.MSG_WAITALL) != block:
            raise ValueError(f"wrong bytes among the {length} at offset {done}")
        done += length
        if select.select([sys.stdin], [], [], 0)[0]:
            return say(f"verified {done}")


def echo(sock, seed, size):
    while block := sock.recv(65536):
        sock.sendall(block)


def echo_until_gone(sock, seed, size):
    try:
        echo(sock, seed, size)
    except ConnectionError:
        pass


def echo_and_pass_on(sock, seed, size):
    """Halfway, sends the socket to itself through a Unix socket, and goes on with the copy."""
    for _ in range(size // 2 // 4096):
        sock.sendall(sock.recv(4096, socket.MSG_WAITALL))
    here, there = socket.socketpair()
    socket.send_fds(here, [b"!"], [sock.fileno()])
    with here, there, socket.socket(fileno=socket.recv_fds(there, 1, 1)[1][0]) as copy:
        echo(copy, seed, size)


def watch(sock, seed, size):
    """Sends `size` bytes, then tells how the connection ends."""
    sock.sendall(bytes(size))
    try:
        say("saw data" if sock.recv(1) else "saw end of file")
    except ConnectionResetError:
        say("saw reset")


def ignore(sock, seed, size):
    """Never reads, and never closes."""
    if size:
        select.select([sock], [], [])
    say("ignoring")
    threading.Event().wait()


ROLES = (
    send,
    receive,
    receive_when_told,
    exchange,
    exchange_when_told,
    converse,
    echo,
    echo_until_gone,
    echo_and_pass_on,
    watch,
    ignore,
)


def meet(side, marks, client_port):
    """A listener leaves a file for each client that it has accepted, and the client awaits it."""
    mark = f"{marks}/{client_port}"
    if side == "listen":
        os.close(os.open(mark, os.O_CREAT))
        return
    while not os.path.exists(mark):
        time.sleep(0.002)
    os.unlink(mark)


def play(role, sock, client_port, args):
    if args.marks:
        meet(args.side, args.marks, client_port)
    # Each connection has a stream of its own, so bytes that stray into another are caught.
    with sock:
        role(sock, client_port, args.size)


def new_socket(address, congestion):
    sock = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    if congestion:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion.encode())
    return sock


def congestion_of(sock):
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()


def connections(side, address, count, congestion):
    """Yields each socket, with its client's port."""
    if side == "connect":
        for _ in range(count):
            sock = new_socket(address, congestion)
            sock.connect(address)
            yield sock, sock.getsockname()[1]
        return
    with new_socket(address, congestion) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(BACKLOG)
        say("listening")
        for _ in range(count) if count else itertools.count():
            sock, (_, port, *_) = listener.accept()
            yield sock, port


def fail(failure):
    threading.__excepthook__(failure)
    os._exit(1)


def main():
    roles = {role.__name__: role for role in ROLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=("listen", "connect"))
    parser.add_argument("address")
    parser.add_argument("port", type=int)
    parser.add_argument("role", choices=roles)
    parser.add_argument("size", type=int)
    parser.add_argument("flows", type=int, help="0 listens for ever")
    parser.add_argument("--congestion", help="asks for it, unless empty, and tells which is in use")
    parser.add_argument("--marks", help="a directory, by which clients wait to be accepted")
    args = parser.parse_args()

    threading.excepthook = fail
    address = (args.address, args.port)
    for sock, port in connections(args.side, address, args.flows, args.congestion):
        say("connected")
        if args.congestion is not None:
            say(f"using {congestion_of(sock)}")
        threading.Thread(target=play, args=(roles[args.role], sock, port, args)).start()


if __name__ == "__main__":
    main()
