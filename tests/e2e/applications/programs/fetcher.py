"""Fetches the files of a directory over HTTP, again and again, each on a new connection.

usage: fetcher.py ADDRESS PORT DIRECTORY
It prints a line for each answer: the body's size, and the X-Generation header. It ends on a line
of input, and fails at the first request that does not return the file.
"""

import http.client
import itertools
import os
import sys
import threading
import traceback
from pathlib import Path

THREADS = 4
MOST_REQUESTS = 100_000

address, port, directory = sys.argv[1:]
files = {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}
stopping = threading.Event()


def fetch():
    for name in itertools.islice(itertools.cycle(files), MOST_REQUESTS):
        connection = http.client.HTTPConnection(address, int(port), timeout=15)
        connection.request("GET", f"/{name}", headers={"Connection": "close"})
        answer = connection.getresponse()
        body = answer.read()
        assert (answer.status, len(body)) == (200, len(files[name])), (answer.status, body[:200])
        assert body == files[name], f"{name} came with wrong bytes"
        connection.close()
        os.write(1, f"{len(body)} {answer.getheader('X-Generation')}\n".encode())
        if stopping.is_set():
            return


def fail(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


threading.excepthook = fail
for _ in range(THREADS):
    threading.Thread(target=fetch).start()
sys.stdin.readline()
stopping.set()
