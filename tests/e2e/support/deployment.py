"""A server under accel, its clients, and checks on the counters of their connections."""

import contextlib
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import LabError, loopback_host, wait_for
from support.ends import End, fallbacks, make_ends
from support.forcing import forced

# Where a server's clients are:
#   loopback  on its host, and preloaded too. Only busy connections become direct.
#   eager     the same with ACCEL_TAKEOVER=eager, for connections that are too short or too slow.
#   xdp       on another host, with plain Linux. Connections inside the server's host are eager.
PLACEMENTS = ("eager", "xdp")
everywhere = pytest.mark.parametrize("placement", PLACEMENTS)
everywhere_busy = pytest.mark.parametrize("placement", ("loopback", "xdp"))

PROGRAMS = Path(__file__).parents[1] / "applications" / "programs"
LOAD_TIMEOUT = 90


def everywhere_and_forced(placement, program):
    """Like `everywhere`, plus a run at `placement` in which `program` must elide under force."""
    return pytest.mark.parametrize("placement", (*PLACEMENTS, forced(placement, program=program)))


@dataclass(frozen=True, eq=False)
class AtLeast:
    least: int

    def __eq__(self, value):
        return value >= self.least


def content(size, seed=0):
    return random.Random(seed).randbytes(size)


class Deployment:
    def __init__(self, lab, placement, *options):
        self.local = placement != "xdp"
        if self.local:
            self.server = self.client = End(loopback_host(lab, *options), accel=True)
        else:
            self.server, self.client = make_ends(lab, placement, "accel-linux", *options)
        self.exact = placement != "loopback"  # whether it is known which connections accel takes
        self.server.host.takeover = "eager" if self.exact else ""
        self.address = self.server.host.address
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
        """Counts the fast path's listeners, and the kernel's that only this host can reach."""
        kernels = self.server.host.run(["ss", "-Hltn"]).splitlines()
        if self.local:
            return len(kernels)
        return self.stats()["listeners"] + sum(" 127.0.0.1:" in line for line in kernels)

    def wait_for_ring_traffic(self):
        before = self.stats()["direct_ring_bytes"]
        wait_for(lambda: self.stats()["direct_ring_bytes"] > before, "rings to carry traffic")

    def start_client(self, command):
        return self.client.host.start(command, shim=self.client.accel)

    def run_client(self, command):
        return self.start_client(command).finish(LOAD_TIMEOUT)

    def ends(self, clients, inner=0):
        """Returns the value that the counter connections_opened should have.

        acceld counts both ends of a connection inside its host. `inner` is the number of
        connections that are inside the host at every placement, such as those from a proxy to its
        origin.
        """
        return clients * (2 if self.local else 1) + 2 * inner

    def handed_back(self, reason, connections):
        """Returns the counters after the server's connections were handed back for `reason`.

        A client on the same host is handed back with its server.
        """
        peers = connections if self.local else 0
        return {f"handed_back_{reason}": connections, "handed_back_peer": peers}

    def assert_counters(self, opened, received=0, sent=0, inner=0, **expected):
        """Checks connections_opened, and lower bounds on the bytes that accel carried.

        `received` and `sent` are the server's bytes from and to its clients. `inner` is the bytes
        of other connections inside the host. `expected` must name every counter of a hand-back or
        a fallback to the kernel that is not zero.
        """
        if self.local:
            received = sent = received + sent
        wanted = expected | {
            "connections_opened": opened,
            "rx_bytes": AtLeast(received + inner),
            "tx_bytes": AtLeast(sent + inner),
        }

        def counters():
            stats = self.stats()
            return dict(fallbacks(stats), **{name: stats[name] for name in wanted})

        with contextlib.suppress(LabError):
            wait_for(lambda: counters() == wanted, "the counters to settle", timeout=5)
        assert counters() == wanted
