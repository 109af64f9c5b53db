"""Programs on one host that a test steers line by line, and checks on their direct connections."""

import ast
import os
import re
import signal
import struct
from pathlib import Path

import pytest

from lab import loopback_host, wait_for
from support import procfs
from support.ends import PORT, PROGRAMS
from support.restarts import LISTEN, Actor

RINGS = "/memfd:accel-rings"
KEEPER = "accel-keeper"
UNREAD = 20_000
SIDE = struct.Struct("I28xQ216x")  # struct direct_side, as in common/abi/layout.txt

in_both_modes = pytest.mark.parametrize("takeover", ("auto", "eager"))


class Program(Actor):
    """An Actor that has the names of programs/links.py."""

    def __init__(self, host, *lines, env=None):
        super().__init__(host, env)
        self.pid = self.process.pid
        self.do(
            f"import signal, sys; sys.dont_write_bytecode = True; sys.path += ['{PROGRAMS}']",
            "from links import *",
            *lines,
        )

    def ask(self, expression):
        self.do(f"os.write(1, b'answer %a\\x0a' % ({expression},))")
        return ast.literal_eval(re.findall(r"^answer (.*)", self.process.output, re.M)[-1])

    def wait_for_progress(self, link="link"):
        """Waits until the link's talker has checked some more echoes."""
        goal = self.ask(f"{link}.received") + 200_000
        wait_for(lambda: self.ask(f"{link}.received") > goal, "the talker to go on")


def host_with(lab, takeover, *options):
    host = loopback_host(lab, *options)
    host.takeover = takeover
    return host


def echo_server(host):
    return Program(host, LISTEN, "start(serve, listener)")


def talker(host):
    """A client whose `link` keeps the echo server busy."""
    return Program(host, "link = dial(ADDRESS)", "link.talk()")


def remote_talker(host, server, port=PORT, sizes="SMALL_SIZES"):
    """The same on plain Linux, for a server on another host."""
    lines = f"link = dial(('{server.address}', {port}))", f"link.talk({sizes})"
    return Program(host, *lines, env={"LD_PRELOAD": ""})


def wait_for_fast_path_traffic(host, connections=1):
    """Waits until the fast path has that many connections, and has carried more bytes."""
    before = host.stats()["rx_bytes"]

    def carried():
        stats = host.stats()
        live = stats["connections"] - stats["connections_time_wait"]
        return live == connections and stats["rx_bytes"] > before

    try:
        wait_for(carried, f"traffic on {connections} connections of the fast path")
    finally:
        print({name: value for name, value in host.stats().items() if value})


def wait_for_ring_traffic(host, ends=2):
    """Waits until that many ends are direct, and rings have carried more bytes."""
    before = host.stats()["direct_ring_bytes"]

    def carried():
        stats = host.stats()
        return stats["connections_direct"] == ends and stats["direct_ring_bytes"] > before

    try:
        wait_for(carried, f"traffic on the rings of {ends} ends")
    finally:
        print({name: value for name, value in host.stats().items() if value})


def ring_mappings(pid):
    """Returns the address and inode of each mapping of rings in the process."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [(int(line.split("-")[0], 16), line.split()[4]) for line in lines if RINGS in line]


def ring_sides(pid):
    """Returns the flags and lease of both sides of all rings (common/abi/direct_rings.h)."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return [
            SIDE.unpack(os.pread(memory.fileno(), SIDE.size, start + side * SIDE.size))
            for start, _ in ring_mappings(pid)
            for side in (0, 1)
        ]


def has_keeper(pid):
    return any(thread["Name"] == KEEPER for thread in procfs.threads(pid))


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until_frozen(pid)


def wait_until_frozen(pid):
    wait_for(
        lambda: all(thread["State"].startswith("T") for thread in procfs.threads(pid)),
        f"process {pid} to stop",
    )


def connect(reader, writer):
    """Joins `inlet` in the reader to `outlet` in the writer. They may be one program."""
    reader.do(LISTEN)
    writer.do("outlet = dial(ADDRESS)")
    reader.do("inlet = Link(listener.accept()[0])", "listener.close()")


def leave_unread(reader, writer, length=UNREAD):
    """Leaves bytes in the ring from `outlet` to `inlet`. It needs ACCEL_TAKEOVER=eager.

    The writer's keeper flushes them after a second, unless the writer is stopped or killed first.
    """

    def in_ring():
        reader.do("inlet.find_nothing()")
        if writer.ask(f"outlet.put_in_ring({length})"):
            return True
        # One end had not yet taken up its grant.
        reader.do(f"inlet.take({length})")
        return False

    wait_for(in_ring, "a write to go into the ring")
