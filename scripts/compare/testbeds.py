"""The testbeds. Each can build its pair of hosts in two ways: for Linux, and for accel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from lab import Lab, Pair, bridged_pair, drop_packets, limit_rate, memif_pair, own_link
from lab import routed_pair, share_link, veth_pair
from lab.networks import MIDDLE_LINKS, Cpus

from .carriers import MOSTLY_ACCEL, NOT_PRELOADED, ONLY_ACCEL, Carrier

PairMaker = Callable[[Lab, Cpus], Pair]

LOSS_PERCENT = 1
MEGABITS = 100
QUEUE_MS = 10


@dataclass(frozen=True)
class Testbed:
    name: str
    description: str
    linux: PairMaker
    accel: PairMaker
    carrier: Carrier = MOSTLY_ACCEL  # between two hosts. Inside one, each load has its own bounds

    @property
    def legend(self) -> str:
        return f"{self.name}: {self.description}."

    def expecting(self, carrier: Carrier) -> "Testbed":
        return replace(self, carrier=carrier)


def _with_interface(name: str, description: str, linux: PairMaker, both: bool = False) -> Testbed:
    """For accel, acceld shares the server's veth with the kernel, and with `both` the client's."""

    def accel(lab: Lab, cpus: Cpus) -> Pair:
        pair = linux(lab, cpus)
        for host in pair.ends if both else [pair.server]:
            share_link(host)
        return pair

    return Testbed(name, description, linux, accel)


def _with_port(name: str, description: str, linux: PairMaker) -> Testbed:
    """For accel, the server's veth is a DPDK port, and the client stays on Linux.

    On a shared interface streams stay with the kernel, so accel's TCP is measured here.
    """

    def accel(lab: Lab, cpus: Cpus) -> Pair:
        pair = linux(lab, cpus)
        own_link(pair.server)
        return pair

    return Testbed(name, description, linux, accel, ONLY_ACCEL)


def _bystanders(lab: Lab, cpus: Cpus) -> Pair:
    pair = LINUX_CLIENT.accel(lab, cpus)
    pair.server.bystander = True
    return pair


def _one_host(lab: Lab, cpus: Cpus, daemon: bool = False, pinned: bool = False) -> Pair:
    host = lab.host("alone", cpus[0] if pinned else None)
    if daemon:
        host.start_daemon()
    return Pair(host, host)


def _lossy_pair(lab: Lab, cpus: Cpus, percent: float = LOSS_PERCENT) -> Pair:
    pair = bridged_pair(lab, cpus)
    drop_packets(pair, percent)
    return pair


def _bottleneck_pair(lab: Lab, cpus: Cpus) -> Pair:
    """The narrow direction is from the server to the client."""
    pair = routed_pair(lab, cpus)
    limit_rate(pair, MIDDLE_LINKS[1], MEGABITS, QUEUE_MS)
    return pair


WIRE = Testbed(
    "wire",
    "accel on both hosts over memif, against Linux with CUBIC over veth",
    linux=veth_pair,
    accel=lambda lab, cpus: memif_pair(lab, cpus=cpus),
)
LINUX_CLIENT = _with_interface(
    "linux-client",
    "a plain client over veth; the server on accel with --interface, against Linux",
    veth_pair,
)
INTERFACE = _with_interface(
    "interface", "--interface on both ends of a veth, against Linux", veth_pair, both=True
)
SAME_HOST = Testbed(
    "same-host",
    "both programs on one host, unpinned: accel against Linux's loopback",
    linux=_one_host,
    accel=partial(_one_host, daemon=True),
)
ONE_CPU = Testbed(
    "same-host-one-cpu",
    "as same-host, with both programs and the daemons on the server's CPU",
    linux=partial(_one_host, pinned=True),
    accel=partial(_one_host, daemon=True, pinned=True),
)
BYSTANDER = Testbed(
    "bystander",
    "as linux-client, but the server is not preloaded: beside acceld, against no acceld",
    linux=veth_pair,
    accel=_bystanders,
    carrier=NOT_PRELOADED,
)
LOSSY = _with_interface(
    "lossy",
    f"as linux-client, with offloads off, through a bridge that drops {LOSS_PERCENT}% each way",
    _lossy_pair,
)
LOSSLESS = _with_interface(
    "lossless",
    "as lossy, with nothing dropped: tells the cost of packets from the cost of loss",
    partial(_lossy_pair, percent=0),
)
PORT_LOSSY = _with_port(
    "port-lossy", "as lossy, with the server's veth as a --port of DPDK's af_packet", LOSSY.linux
)
PORT_LOSSLESS = _with_port("port-lossless", "as port-lossy, with nothing dropped", LOSSLESS.linux)
BOTTLENECK = _with_port(
    "bottleneck",
    f"as port-lossless, through a router's tbf of {MEGABITS} Mbit/s that queues {QUEUE_MS} ms",
    _bottleneck_pair,
)
DELAYED = _with_port(
    "delayed", "as port-lossless, through a relay that delays every frame", LOSSLESS.linux
)
UNSERVED = Testbed(
    "unserved",
    "a preloaded program with no daemon and default settings, against the same without the shim",
    linux=veth_pair,
    accel=veth_pair,
)
FASTPATH = Testbed(
    "fastpath",
    "two fast paths back to back in one process, on an in-memory port with no offloads",
    linux=_one_host,
    accel=_one_host,
)
