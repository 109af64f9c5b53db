"""A program's own copies of large messages are elided, also of those that came through a ring."""

from lab import wait_for
from support.ends import KIB, PORT
from support.forcing import FORCE
from support.links import Program, host_with

BLOCKS = 4
BLOCK_BYTES = 60 * KIB
COPIES = 6


def test_an_echo_server_that_copies_each_message(lab):
    host = host_with(lab, "eager")
    options = ["--size", BLOCKS * BLOCK_BYTES, "--copies", COPIES, host.address, PORT]
    server = host.start(
        [host.build.bench_program("echo-server"), *options],
        shim=True,
        env=FORCE | host.counting_shim(),
    )
    server.wait_for_text("listening")
    client = Program(host, "link = dial(ADDRESS)")

    def echo_more():
        client.do(
            "for _ in range(50):",
            f"    for _ in range({BLOCKS}): link.put({BLOCK_BYTES})",
            f"    link.take({BLOCKS * BLOCK_BYTES})",
        )
        stats = host.stats()
        # Even if all the client's reads were from its ring, a fifth of the server's were too.
        return stats["direct_ring_bytes"] > 0.6 * stats["rx_bytes"]

    wait_for(echo_more, "rings to carry most of the messages")

    assert server.stop() == 0
    report = host.shim_counters(server)
    assert report["direct_ring_bytes"], report
    assert report["bytes_elided"] > 0.9 * COPIES * report["rx_bytes"], report
    # The peer can change a ring's bytes at any time, so no buffer may be a view of them.
    assert report["bytes_borrowed"] == 0, report
