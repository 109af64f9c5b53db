"""Finds out how many bytes a connection takes while its peer reads none.

listen ADDRESS PORT          reads a number from each client, and sends it that many bytes and one
connect ADDRESS PORT JOB...  prints a JSON list with the figures of one connection for each job

A job is a list such as size=1000,send_buffer=20000:
    size         fill the connection by writes of this size
    at_least     keep trying until this many bytes are taken, for at most 10 s
    send_buffer  set SO_SNDBUF first
    download     first receive this many bytes
    hand_back    first set an option that only the kernel honours
"""

import contextlib
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

# Longer than a delayed acknowledgement, which may make more room.
PAUSE_S = 0.1
TIMEOUT_S = 10


def listen(address):
    clients = []
    with socket.create_server(address) as listener:
        print("listening", flush=True)
        while True:
            clients.append(listener.accept()[0])
            wanted = int.from_bytes(clients[-1].recv(4, socket.MSG_WAITALL))
            clients[-1].sendall(bytes(1 + wanted))


def fill(sock, size, at_least):
    block, taken, before = bytes(size), 0, -1
    sock.setblocking(False)
    deadline = time.monotonic() + TIMEOUT_S
    while taken > before or (taken < at_least and time.monotonic() < deadline):
        before = taken
        with contextlib.suppress(BlockingIOError):
            while True:
                taken += sock.send(block)
        time.sleep(PAUSE_S)
    return taken


def run(address, size=0, at_least=0, send_buffer=0, download=0, hand_back=0):
    with socket.create_connection(address) as sock:
        if send_buffer:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, send_buffer)
        if hand_back:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 1)
        sock.sendall(download.to_bytes(4))
        download += 1  # so nothing piles up before the listener has accepted
        while download:
            block = sock.recv(1 << 20)
            assert block
            download -= len(block)
        return {
            "taken": fill(sock, size, at_least) if size else 0,
            "send_buffer": sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF),
            "receive_buffer": sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF),
        }


def main(side, host, port, *jobs):
    def run_job(text):
        pairs = (item.split("=") for item in text.split(","))
        return run((host, int(port)), **{name: int(value) for name, value in pairs})

    if side == "listen":
        listen((host, int(port)))
    with ThreadPoolExecutor(len(jobs)) as pool:
        print(json.dumps(list(pool.map(run_job, jobs))))


main(*sys.argv[1:])
