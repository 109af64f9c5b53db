"""A server under accel, its clients, and checks on the counters of their connections."""

import contextlib
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import MIRROR, LabError, loopback_host, mirrored_host, wait_for
from support.ends import End, fallbacks, make_ends
from support.forcing import forced
from support.links import talker, wait_for_ring_traffic

# Where a server's clients are:
#   loopback      on its host, and preloaded too. Only busy connections become direct.
#   eager         the same with ACCEL_TAKEOVER=eager, for connections that are too short or slow.
#   remote        on another host, with plain Linux. Only busy connections are taken over.
#   remote_eager  the same with ACCEL_TAKEOVER=eager.
#   mirror        on its host and preloaded, but both ends are on the fast path (lab.add_mirror).
#   port, port_mirror  as the last two, on a --port, where acceld makes the handshakes.
everywhere = pytest.mark.parametrize("placement", ("eager", "remote_eager"))
BUSY_PLACEMENTS = ("loopback", "remote", pytest.param("remote_eager", marks=pytest.mark.long))
everywhere_busy = pytest.mark.parametrize("placement", BUSY_PLACEMENTS)

PROGRAMS = Path(__file__).parents[1] / "applications" / "programs"
LOAD_TIMEOUT = 90
# Inside one host these come and go with the timing of a test, and are no fault.
ROUTINE = ("handed_back_idle", "handed_back_peer", "handed_back_shared", "kernel_unsuitable")
# The same on a network, under default settings.
PLACED = ("handed_back_idle", "handed_back_bulk")


def everywhere_and_forced(placement, program, others=("eager", "remote_eager")):
    """Like `everywhere`, plus a run at `placement` in which `program` must elide under force."""
    return pytest.mark.parametrize("placement", (*others, forced(placement, program=program)))


@dataclass(frozen=True, eq=False)
class AtLeast:
    least: int

    def __eq__(self, value):
        return value >= self.least

    def __mul__(self, factor):
        return AtLeast(self.least * factor)


def content(size, seed=0):
    return random.Random(seed).randbytes(size)


class Deployment:
    """A proxy's back end belongs on the clients' host, at `origin_address`."""

    def __init__(self, lab, placement, *options):
        self.placement = placement
        self.local = placement in ("loopback", "eager")
        self.by_default = placement in ("loopback", "remote")
        on_port = placement.startswith("port")
        if self.local:
            self.server = self.client = End(loopback_host(lab, *options), accel=True)
        elif placement.endswith("mirror"):
            host = mirrored_host(lab, *options, on_port=on_port)
            self.server = self.client = End(host, accel=True)
        else:
            netdev = "packet" if on_port else "tc"
            self.server, self.client = make_ends(lab, netdev, "accel-linux", *options)
        self.server.host.takeover = "" if self.by_default else "eager"
        self.address = MIRROR if self.server.host.has_mirror else self.server.host.address
        self.origin_address = self.client.host.address
        self.directory = self.server.host.directory
        self.stats = self.server.host.stats

    def write(self, name, data):
        """Makes a file in the server's working directory, which the clients can read too."""
        path = self.directory / name
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    def serve(self, command, listeners=1, env=None):
        """Starts a server, and waits until there are that many more listeners."""
        wanted = self._listeners() + listeners
        process = self.server.host.start(command, shim=True, env=env)

        def listening():
            process.require_running()
            return self._listeners() >= wanted

        wait_for(listening, f"`{process.title}` to listen")
        return process

    def _listeners(self):
        if self.placement.startswith("port"):
            return self.stats()["listeners"]
        return len(self.server.host.run(["ss", "-Hltn"]).splitlines())

    def _bytes_carried(self):
        return self.stats()["direct_ring_bytes" if self.local else "rx_bytes"]

    def wait_for_carried_traffic(self):
        """Waits until rings or the fast path have carried more of a load that is running."""
        before = self._bytes_carried()
        wait_for(lambda: self._bytes_carried() > before, "accel to carry traffic")

    def run_accelerated(self, load):
        """Calls `load` until accel has carried some of it, and returns its last result.

        On a busy machine a short load can end before its takeover.
        """
        results = []

        def carried():
            before = self._bytes_carried()
            results.append(load())
            return self._bytes_carried() > before

        wait_for(carried, "accel to carry the load", LOAD_TIMEOUT)
        return results[-1]

    def converse(self, direct_ends):
        """Inside one host, talks to an echo service until that many ends carry it on rings."""
        if self.local:
            client = talker(self.client.host)
            if direct_ends:
                wait_for_ring_traffic(self.client.host, direct_ends)
            client.wait_for_progress()
            client.do("link.hush()", "link.sock.shutdown(socket.SHUT_WR)")
            assert client.ask("link.take_rest()") == (0, "end")

    def start_client(self, command):
        return self.client.host.start(command, shim=self.client.accel)

    def run_client(self, command):
        return self.start_client(command).finish(LOAD_TIMEOUT)

    def assert_counters(self, connections, received=0, sent=0, **expected):
        """Checks how many of the server's connections accel took, and the least of their bytes.

        `expected` must name every counter of a hand-back or a fallback to the kernel that is not
        zero on the fast path. Inside one host those counters may have any value. Under default
        settings it is enough that accel carried some of the traffic.
        """
        wanted = self._wanted_inside if self.local else self._wanted_on_the_fast_path
        wanted = wanted(connections, received, sent, expected)
        tolerated = (*ROUTINE, *expected) if self.local else PLACED * self.by_default

        def counters():
            stats = self.stats()
            found = {name: n for name, n in fallbacks(stats).items() if name not in tolerated}
            return found | {name: stats[name] for name in wanted}

        with contextlib.suppress(LabError):
            wait_for(lambda: counters() == wanted, "the counters to settle", timeout=5)
        assert counters() == wanted

    def _wanted_on_the_fast_path(self, connections, received, sent, expected):
        if self.by_default:
            return expected | {"rx_bytes": AtLeast(1), "tx_bytes": AtLeast(1)}
        if self.server.host.has_mirror:
            connections, received, sent = connections * 2, received + sent, received + sent
        counts = {"rx_bytes": AtLeast(received), "tx_bytes": AtLeast(sent)}
        return expected | counts | {"connections_opened": connections}

    def assert_given_away(self, connections, **expected):
        """As assert_counters(), for a program that at once gives its connections to another.

        Inside one host that may happen before the peer has offered its end, so there need be no
        takeover. Either way the kernel carries the bulk.
        """
        if not self.local:
            self.assert_counters(connections, **expected)
            return
        self.assert_counters(0, **expected)
        assert self.stats()["direct_ring_bytes"] < 256 * 1024 * connections

    def _wanted_inside(self, connections, received, sent, _):
        if self.placement == "loopback":
            return {"direct_ring_bytes": AtLeast(1)}
        # A connection can be taken over several times. A client's first bytes may be sent before
        # that, and are then not counted.
        return {
            "connections_opened": AtLeast(2 * getattr(connections, "least", connections)),
            "tx_bytes": AtLeast((received + sent) // 2),
        }
