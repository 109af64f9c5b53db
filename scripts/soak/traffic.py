"""The soak's own programs: clients that check every byte, and a server that forks.

usage: traffic.py KIND ADDRESS PORT EXCHANGES_PER_SECOND SEED

A client prints how many connections it has finished, and ends at the first error or wrong byte.
A line on standard input pauses it, and the next lets it go on.
"""

import os
import random
import select
import signal
import socket
import sys
import time
from collections.abc import Callable

# Longer than a hang of the fast path and the retransmissions that follow it.
TIMEOUT_SECONDS = 60
PAGE_SIZES = (1, 1448, 4096, 20_000)
LONG_CONNECTIONS = 16
KEYS = 64

Address = tuple[str, int]


def page(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def expect(sock: socket.socket, wanted: bytes) -> None:
    done = 0
    while done < len(wanted):
        block = sock.recv(len(wanted) - done)
        if not block or not wanted.startswith(block, done):
            raise ValueError(f"wrong bytes, or none, at {done} of {len(wanted)}: {block[:60]!r}")
        done += len(block)


def bulk(text: bytes) -> bytes:
    return b"$%d\r\n%s\r\n" % (len(text), text)


class Client:
    def __init__(self, address: Address, seed: int) -> None:
        self.address = address
        self.seed = seed
        self.random = random.Random(seed)
        self.noise = self.random.randbytes(1 << 20)
        self.pages = {size: page(size) for size in PAGE_SIZES}
        self.lasting: list[socket.socket] = []
        self.finished = 0

    def connect(self) -> socket.socket:
        sock = socket.socket()
        sock.settimeout(TIMEOUT_SECONDS)
        sock.connect(self.address)
        return sock

    def payload(self, longest: int) -> bytes:
        length = self.random.randrange(1, longest)
        start = self.random.randrange(len(self.noise) - length)
        return self.noise[start:start + length]

    def set_and_get(self, sock: socket.socket, value: bytes, keep: bool) -> None:
        key = bulk(b"%d:%d" % (self.seed, self.random.randrange(KEYS)))
        get = bulk(b"GET" if keep else b"GETDEL")
        sock.sendall(b"*3\r\n" + bulk(b"SET") + key + bulk(value) + b"*2\r\n" + get + key)
        expect(sock, b"+OK\r\n" + bulk(value))

    def redis(self) -> None:
        with self.connect() as sock:
            self.set_and_get(sock, self.payload(3000), keep=True)
        self.finished += 1

    def lasting_redis(self) -> None:
        """Uses one of the long connections. A quarter of them last for the whole soak.

        The others are replaced now and then, so that accel carries some again after a restart.
        """
        while len(self.lasting) < LONG_CONNECTIONS:
            self.lasting.append(self.connect())
            self.finished += 1
        place = self.random.randrange(LONG_CONNECTIONS)
        self.set_and_get(self.lasting[place], self.payload(60_000), keep=False)
        if place >= LONG_CONNECTIONS // 4 and not self.random.randrange(30):
            self.lasting.pop(place).close()

    def http(self) -> None:
        size = self.random.choice(PAGE_SIZES)
        answer = b""
        with self.connect() as sock:
            sock.sendall(b"GET /%d HTTP/1.0\r\n\r\n" % size)
            while block := sock.recv(65536):
                answer += block
        head, _, body = answer.partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200 ") or body != self.pages[size]:
            raise ValueError(f"a wrong page of {len(body)} bytes for {size}: {head!r}")
        self.finished += 1

    def echo(self) -> None:
        with self.connect() as sock:
            for _ in range(4):
                block = self.payload(50_000)
                sock.sendall(block)
                expect(sock, block)
        self.finished += 1


def repeat(client: Client, exchange: Callable[[], None], rate: float) -> None:
    due = told_at = time.monotonic()
    while True:
        exchange()
        now = time.monotonic()
        # After a stall, catch up on the exchanges that were missed, up to 30 s of them.
        due = max(due + 1 / rate, now - 30)
        if select.select([0], [], [], max(due - now, 0))[0]:
            os.read(0, 1)
            print(client.finished, "paused", flush=True)
            if not os.read(0, 1):
                return
        elif now > told_at + 0.5:
            print(client.finished, flush=True)
            told_at = now


def serve_by_forking(address: Address) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address)
    while True:
        with listener.accept()[0] as sock:
            if os.fork():
                continue
            try:
                listener.close()
                while block := sock.recv(65536):
                    sock.sendall(block)
            finally:
                os._exit(0)


def main() -> None:
    kind, host, port, rate, seed = sys.argv[1:]
    if kind == "fork":
        serve_by_forking((host, int(port)))
    client = Client((host, int(port)), int(seed))
    repeat(client, getattr(client, kind), float(rate))


if __name__ == "__main__":
    main()
