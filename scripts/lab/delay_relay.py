"""A wire with a delay, for kernels without netem: delay_relay.py LINK LINK LOST LATE

It passes frames from each link to the other. It drops LOST per cent of them, and delays LATE per
cent by up to a further round trip, so that others overtake them. Each line of its input sets the
round trip in milliseconds, and is confirmed on its output. It ends with its input.
"""

import contextlib
import heapq
import itertools
import os
import random
import select
import socket
import sys
import time

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
BUFFER_BYTES = 16 << 20


def open_link(name: str) -> socket.socket:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    link.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    link.bind((name, ETH_P_ALL))
    return link


def main() -> None:
    first, second = map(open_link, sys.argv[1:3])
    lost, late = (float(percent) / 100 for percent in sys.argv[3:])
    chance = random.Random(1)
    other = {first: second, second: first}
    # A heap by time of arrival. The serial number keeps frames with equal times in order.
    on_the_way: list[tuple[float, int, socket.socket, bytes]] = []
    serial = itertools.count()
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
                    if kind == socket.PACKET_OUTGOING or chance.random() < lost:
                        continue
                    due = time.monotonic() + one_way
                    if chance.random() < late:
                        due += chance.uniform(0, 2 * one_way)
                    heapq.heappush(on_the_way, (due, next(serial), other[link], frame))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            _, _, link, frame = heapq.heappop(on_the_way)
            link.send(frame)


if __name__ == "__main__":
    main()
