"""What a fork does to direct connections."""

import contextlib
import os
from pathlib import Path

import pytest

from lab import wait_for
from support import procfs
from support.links import (
    RINGS,
    UNREAD,
    Program,
    connect,
    echo_server,
    has_keeper,
    host_with,
    in_both_modes,
    leave_unread,
    ring_mappings,
    talker,
    wait_for_ring_traffic,
)


def test_a_silent_child_has_no_rings_and_leaves_its_parents_alone(lab):
    host = host_with(lab, "eager")
    echo_server(host)
    parent = talker(host)
    wait_for_ring_traffic(host)

    parent.do(
        "started, say = os.pipe()",
        "child = in_child(lambda: (os.write(say, b'!'), signal.pause()))",
        "os.read(started, 1)",
    )

    child = parent.ask("child")
    wait_for_ring_traffic(host)
    assert ring_mappings(parent.pid) and not ring_mappings(child)
    assert not any(RINGS in target for target in procfs.descriptors(child))
    assert not has_keeper(child)
    parent.do("os.kill(child, signal.SIGKILL); os.wait()", "join(in_child(link.sock.close))")
    wait_for_ring_traffic(host)
    parent.do("link.hush()")
    host.daemon.wait_for_stats(connections_opened=2, connections_handed_back=0)


@pytest.mark.parametrize("parent", ("keeps_it", "closes_it", "exits"))
def test_a_child_reads_what_its_parent_left_in_the_ring(lab, parent):
    host = host_with(lab, "eager")
    reader, writer = Program(host), Program(host)
    connect(reader, writer)
    leave_unread(reader, writer)
    steps = {"keeps_it": "pass", "closes_it": "inlet.sock.close()", "exits": "sys.exit()"}

    reader.begin(
        "go, say = os.pipe()",
        "def read_all():",
        "    os.close(say), os.read(go, 1)",
        "    os.write(1, b'child read %a' % (inlet.take_rest(),))",
        "in_child(read_all)",
        steps[parent],
        "os.close(say)",
    )

    writer.do("outlet.put(1000)", "outlet.sock.close()")
    wait_for(lambda: "child read" in reader.process.output, "the child to read")
    assert f"child read {(UNREAD + 1000, 'end')}" in reader.process.output


@in_both_modes
def test_whichever_holder_keeps_it_busy_takes_it_over(lab, takeover):
    host = host_with(lab, takeover)
    echo_server(host)
    parent = talker(host)
    wait_for_ring_traffic(host)

    parent.do(
        "link.hush()",
        "(done, say), (told, tell) = os.pipe(), os.pipe()",
        "def talk_until_told():",
        "    link.talk(), os.read(done, 1), link.hush()",
        "    os.write(tell, b'%d' % link.sent)",
        "child = in_child(talk_until_told)",
    )
    child = parent.ask("child")
    wait_for(lambda: ring_mappings(child) and not ring_mappings(parent.pid), "the child's turn")
    wait_for_ring_traffic(host)

    parent.do(
        "os.write(say, b'!'), join(child)",
        "link.sent = link.received = int(os.read(told, 99))",
        "link.talk()",
    )
    wait_for(lambda: ring_mappings(parent.pid), "the parent's turn")
    wait_for_ring_traffic(host)
    parent.do("link.hush()")


def shares_memory_with(pid, text):
    """Says whether any of the process's shared mappings holds the text."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, access = line.split()[:2]
            start, end = (int(address, 16) for address in addresses.split("-"))
            # A mapping can go while it is being read.
            with contextlib.suppress(OSError):
                if access.endswith("s") and text in os.pread(memory.fileno(), end - start, start):
                    return True
    return False


@in_both_modes
def test_a_child_without_privilege_sees_no_later_traffic(lab, takeover):
    host = host_with(lab, takeover)
    echo_server(host)
    parent = talker(host)
    wait_for_ring_traffic(host)
    parent.do(
        "started, say = os.pipe()",
        "def withdraw():",
        "    link.sock.close(), become_nobody(), os.write(say, b'!'), signal.pause()",
        "child = in_child(withdraw)",
        "os.read(started, 1)",
    )

    parent.do(
        "link.hush()",
        "def confide(sock):",
        "    while True: sock.sendall(b'password'); sock.recv(8, socket.MSG_WAITALL)",
        "start(confide, link.sock), start(confide, dial(ADDRESS).sock)",
    )

    wait_for_ring_traffic(host, ends=4)
    wait_for(lambda: shares_memory_with(parent.pid, b"password"), "the secret to be in a ring")
    assert not shares_memory_with(parent.ask("child"), b"password")
