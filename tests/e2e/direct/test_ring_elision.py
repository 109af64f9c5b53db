"""A program's own copies of large messages are elided, also of those that came through a ring."""

from support.ends import KIB
from support.forcing import FORCE
from support.links import Program, connect, host_with, leave_unread

MESSAGES = 10
SIZE = 60 * KIB
COPIES = 6


def test_copies_are_elided_and_outlast_later_bytes_in_the_ring(lab):
    host = host_with(lab, "eager")
    reader, writer = Program(host, "kept = {}", env=FORCE | host.counting_shim()), Program(host)
    connect(reader, writer)

    for _ in range(MESSAGES):
        leave_unread(reader, writer, SIZE)
        reader.do(
            f"message = inlet.sock.recv({SIZE}, socket.MSG_WAITALL)",
            f"kept[inlet.received] = [bytearray(message) for _ in range({COPIES})]",
            f"inlet.received += {SIZE}",
        )

    reader.do(
        "for offset, copies in kept.items():",
        f"    assert copies == [STREAM[offset % PERIOD:][:{SIZE}]] * {COPIES}",
    )
    reader.process.end_input()
    reader.process.finish()
    report = host.shim_counters(reader.process)
    assert report["direct_ring_bytes"] > MESSAGES * SIZE / 2, report
    # The pages at the two ends of each copy are not elided.
    assert report["bytes_elided"] > 0.75 * COPIES * MESSAGES * SIZE, report
    # The peer can change a ring's bytes at any time, so no buffer may be a view of them.
    assert report["bytes_borrowed"] == 0, report
