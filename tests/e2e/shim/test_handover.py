"""A program and its fast path on one CPU, each in a scheduler group of its own."""

import os

from lab import memif_pair, wait_for

PORT = 7000
REQUESTS = 2000

# Each request takes the server far more CPU than it takes the fast path. With `blocks`, the
# server then waits for something that the shim does not see, until the client has the reply.
SERVER = f"""
import os, socket, sys, time
connection = socket.create_server(("", {PORT})).accept()[0]
fifo = os.open(sys.argv[2], os.O_RDWR)
while request := connection.recv(8, socket.MSG_WAITALL):
    end = time.thread_time() + 100e-6
    while time.thread_time() < end:
        pass
    connection.sendall(request)
    if sys.argv[1] == "blocks" and request.endswith(b"00"):
        os.read(fifo, 1)
"""
CLIENT = f"""
import os, socket, sys
connection = socket.create_connection((sys.argv[1], {PORT}))
fifo = os.open(sys.argv[2], os.O_RDWR)
for number in range({REQUESTS}):
    request = b"%8d" % number
    connection.sendall(request)
    assert connection.recv(8, socket.MSG_WAITALL) == request
    if request.endswith(b"00"):
        os.write(fifo, b"x")
"""


def exchange(lab, habit):
    """Returns the counters of the server's host."""
    cpus = sorted(os.sched_getaffinity(0))
    server, client = memif_pair(lab, cpus=(cpus[0], cpus[-1])).ends
    fifo = lab.directory / "fifo"
    os.mkfifo(fifo)
    process = server.start(["/usr/bin/python3", "-c", SERVER, habit, fifo], shim=True)
    server.wait_for_listener(PORT)

    client.run(["/usr/bin/python3", "-c", CLIENT, server.address, fifo], shim=True, timeout=60)

    process.finish()
    wait_for(lambda: server.stats()["tx_bytes"] == 8 * REQUESTS, "the replies to be counted")
    return server.stats()


def test_the_fast_path_parks_for_a_program_that_needs_more_of_the_cpu(lab):
    assert exchange(lab, "computes")["fastpath_parks"] > 0


def test_a_reply_leaves_although_the_program_blocks_in_its_turn(lab):
    assert exchange(lab, "blocks")["fastpath_parks"] > 0
