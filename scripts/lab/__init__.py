"""Test hosts in network namespaces, for the end-to-end tests and the benchmarks.

    with Lab() as lab:
        pair = veth_pair(lab)
        daemon = share_link(pair.server)
        pair.server.takeover = "eager"
        pair.server.start(["redis-server", "--protected-mode", "no"], shim=True)
        pair.server.wait_for_listener(6379)
        pair.client.run(["redis-cli", "-h", pair.server.address, "ping"])
        assert daemon.stats()["connections_opened"] == 1

It needs root. The programs under test come from $ACCEL_BUILD, by default build/.
"""

from .addresses import IPV4, IPV6
from .build import REPOSITORY, Build
from .daemon import Daemon, Stats
from .host import Host
from .impairments import drop_packets, limit_rate, mark_packets, packets_dropped, packets_marked
from .lab import Lab
from .netdevs import loopback_host, memif_pair, mirrored_host, own_link, share_link
from .networks import MIRROR, Pair, add_mirror, bridged_pair, routed_pair, veth_pair
from .process import Process
from .waiting import LabError, wait_for

__all__ = [
    "IPV4",
    "IPV6",
    "MIRROR",
    "REPOSITORY",
    "Build",
    "Daemon",
    "Host",
    "Lab",
    "LabError",
    "Pair",
    "Process",
    "Stats",
    "add_mirror",
    "bridged_pair",
    "drop_packets",
    "limit_rate",
    "loopback_host",
    "mark_packets",
    "memif_pair",
    "mirrored_host",
    "own_link",
    "packets_dropped",
    "packets_marked",
    "routed_pair",
    "share_link",
    "veth_pair",
    "wait_for",
]
