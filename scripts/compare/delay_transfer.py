"""One end of a timed transfer: delay_transfer.py server|client ADDRESS PORT send|receive BYTES

The two ends first keep two connections busy. On a port, accel then opens their next one itself,
which at its long round trip would never be busy enough for a takeover. The client prints "led in",
and waits for a line of input.

On the third connection they exchange single bytes, so that both know the round trip. The client
prints "ready" and waits for another line. It times the transfer until it knows all has arrived.
"""

import random
import socket
import sys
import time

LEAD_IN_CONNECTIONS = 2
LEAD_IN_EXCHANGES = 200
EXCHANGES = 10


def expect(sock: socket.socket, wanted: bytes) -> None:
    if sock.recv(len(wanted), socket.MSG_WAITALL) != wanted:
        sys.exit("the stream is wrong")


def answer(sock: socket.socket, times: int) -> None:
    for _ in range(times):
        expect(sock, b"?")
        sock.sendall(b"!")


def ask(sock: socket.socket, times: int) -> None:
    for _ in range(times):
        sock.sendall(b"?")
        expect(sock, b"!")


def pause(message: str) -> None:
    time.sleep(0.1)  # for the acknowledgement of the last answer
    print(message, flush=True)
    sys.stdin.readline()


def serve(name: tuple[str, int], sends: bool, payload: bytes) -> None:
    with socket.create_server(name) as listener:
        print("listening", flush=True)
        kept_open = []
        for _ in range(LEAD_IN_CONNECTIONS):
            kept_open.append(listener.accept()[0])
            answer(kept_open[-1], LEAD_IN_EXCHANGES)
        sock = listener.accept()[0]
    answer(sock, EXCHANGES)
    expect(sock, b"?" if sends else payload)
    sock.sendall(payload if sends else b"!")
    expect(sock, b".")


def call(name: tuple[str, int], sends: bool, payload: bytes) -> None:
    kept_open = []
    for _ in range(LEAD_IN_CONNECTIONS):
        kept_open.append(socket.create_connection(name))
        ask(kept_open[-1], LEAD_IN_EXCHANGES)
    pause("led in")
    sock = socket.create_connection(name)
    ask(sock, EXCHANGES)
    pause("ready")
    start = time.monotonic()
    sock.sendall(payload if sends else b"?")
    expect(sock, b"!" if sends else payload)
    print(time.monotonic() - start, flush=True)
    sock.sendall(b".")


if __name__ == "__main__":
    side, address, port, role, size = sys.argv[1:]
    run = serve if side == "server" else call
    run((address, int(port)), role == "send", random.Random(1).randbytes(int(size)))
