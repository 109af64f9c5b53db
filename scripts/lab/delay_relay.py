"""A wire with a delay, for kernels without netem: delay_relay.py LINK LINK

It passes every frame from each link to the other, in order. Each line of its input sets the round
trip in milliseconds, and is confirmed on its output. It ends with its input.
"""

import contextlib
import os
import select
import socket
import sys
import time
from collections import deque

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
BUFFER_BYTES = 16 << 20


def open_link(name: str) -> socket.socket:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    link.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    link.bind((name, ETH_P_ALL))
    return link


def main() -> None:
    first, second = map(open_link, sys.argv[1:])
    other = {first: second, second: first}
    on_the_way: deque[tuple[float, socket.socket, bytes]] = deque()
    one_way = 0.0
    while True:
        wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        if sys.stdin in select.select([first, second, sys.stdin], [], [], wait)[0]:
            if not (line := os.read(sys.stdin.fileno(), 64)):
                return
            one_way = float(line) / 2000
            print(f"round trip {float(line):g} ms", flush=True)
        for link in other:
            with contextlib.suppress(BlockingIOError):
                while True:
                    frame, (_, _, kind, *_) = link.recvfrom(2048, socket.MSG_DONTWAIT)
                    if kind != socket.PACKET_OUTGOING:
                        on_the_way.append((time.monotonic() + one_way, other[link], frame))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            _, link, frame = on_the_way.popleft()
            link.send(frame)


if __name__ == "__main__":
    main()
