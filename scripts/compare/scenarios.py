"""Every scenario: a workload, on a pair of hosts built once for Linux and once for accel."""

from collections.abc import Callable
from dataclasses import dataclass

from lab import Lab, Pair, memif_pair, share_link, veth_pair
from lab.networks import Cpus

from .redis import Redis
from .workload import Workload

PairMaker = Callable[[Lab, Cpus], Pair]


@dataclass(frozen=True)
class Testbed:
    name: str
    description: str
    linux: PairMaker
    accel: PairMaker


def _xdp_server(lab: Lab, cpus: Cpus) -> Pair:
    pair = veth_pair(lab, cpus)
    share_link(pair.server)
    return pair


WIRE = Testbed(
    "wire",
    "accel on both hosts over memif, against Linux with CUBIC over veth",
    linux=veth_pair,
    accel=lambda lab, cpus: memif_pair(lab, cpus=cpus),
)
LINUX_CLIENT = Testbed(
    "linux-client",
    "a plain client over veth; the server on accel with AF_XDP, against Linux",
    linux=veth_pair,
    accel=_xdp_server,
)


@dataclass(frozen=True)
class Scenario:
    testbed: Testbed
    label: str
    workload: Workload

    @property
    def name(self) -> str:
        return f"{self.testbed.name}-{self.label}"


SCENARIOS = [
    Scenario(WIRE, "redis-get-50", Redis("GET", connections=50)),
    Scenario(WIRE, "redis-set-50", Redis("SET", connections=50)),
    Scenario(WIRE, "redis-get-1", Redis("GET", connections=1)),
    Scenario(WIRE, "redis-set-1", Redis("SET", connections=1)),
    Scenario(LINUX_CLIENT, "redis-get-50", Redis("GET", connections=50)),
    Scenario(LINUX_CLIENT, "redis-set-50", Redis("SET", connections=50)),
    Scenario(LINUX_CLIENT, "redis-get-1", Redis("GET", connections=1)),
    Scenario(LINUX_CLIENT, "redis-set-1", Redis("SET", connections=1)),
]
