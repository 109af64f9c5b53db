"""One end of a timed transfer: delay_transfer.py server|client ADDRESS PORT send|receive BYTES

The two ends first exchange single bytes, so that both know the round trip. The client then prints
"ready" and waits for a line of input. It times the transfer until it knows that all has arrived.
"""

import random
import socket
import sys
import time

EXCHANGES = 10


def expect(sock: socket.socket, wanted: bytes) -> None:
    if sock.recv(len(wanted), socket.MSG_WAITALL) != wanted:
        sys.exit("the stream is wrong")


def serve(name: tuple[str, int], sends: bool, payload: bytes) -> None:
    with socket.create_server(name) as listener:
        print("listening", flush=True)
        sock = listener.accept()[0]
    for _ in range(EXCHANGES):
        expect(sock, b"?")
        sock.sendall(b"!")
    expect(sock, b"?" if sends else payload)
    sock.sendall(payload if sends else b"!")
    expect(sock, b".")


def call(name: tuple[str, int], sends: bool, payload: bytes) -> None:
    sock = socket.create_connection(name)
    for _ in range(EXCHANGES):
        sock.sendall(b"?")
        expect(sock, b"!")
    time.sleep(0.1)  # for the acknowledgement of the last answer
    print("ready", flush=True)
    sys.stdin.readline()
    start = time.monotonic()
    sock.sendall(payload if sends else b"?")
    expect(sock, b"!" if sends else payload)
    print(time.monotonic() - start, flush=True)
    sock.sendall(b".")


if __name__ == "__main__":
    side, address, port, role, size = sys.argv[1:]
    run = serve if side == "server" else call
    run((address, int(port)), role == "send", random.Random(1).randbytes(int(size)))
