"""Two hosts joined by kernel links. They run plain Linux until netdevs.py attaches accel."""

import json
import os
from dataclasses import dataclass

from .addresses import IPV4, ROUTER
from .host import Host
from .lab import Lab
from .waiting import wait_for

LINK = "eth0"
MIDDLE_LINKS = ("to-server", "to-client")

MIRROR = IPV4.address(0, 3)  # see add_mirror()

# The server's CPU, then the client's.
Cpus = tuple[int | None, int | None]
ANY_CPUS: Cpus = (None, None)


@dataclass(frozen=True)
class Pair:
    server: Host
    client: Host
    middle: Host | None = None  # the bridge or the router

    @property
    def ends(self) -> tuple[Host, Host]:
        return self.server, self.client

    @property
    def cpus(self) -> set[int]:
        """The CPUs that the server and the client may use."""
        pinned = {host.cpu for host in self.ends if host.cpu is not None}
        return os.sched_getaffinity(0) if any(host.cpu is None for host in self.ends) else pinned


def unwired_pair(lab: Lab, cpus: Cpus, middle: Host | None = None) -> Pair:
    pair = Pair(lab.host("server", cpus[0]), lab.host("client", cpus[1]), middle)
    pair.server.address = lab.family.address(0, 1)
    pair.client.address = lab.family.address(0, 2)
    pair.server.takeover = pair.client.takeover = lab.takeover
    return pair


def _cable(host: Host, other: Host, other_link: str, queues: int = 1) -> None:
    size = f"numrxqueues {queues} numtxqueues {queues}"
    host.ip(f"link add {LINK} {size} type veth peer {other_link} {size} netns {other.namespace}")
    other.ip(f"link set {other_link} up")


def _wait_until_up(host: Host, link: str) -> None:
    # The kernel notices a carrier up to a second late, and drops what is sent before.
    wait_for(lambda: "state UP" in host.ip(f"link show {link}"), f"{link} to come up")


def _bring_up(pair: Pair) -> Pair:
    for host in pair.ends:
        host.put_address_on(LINK)
    for host in pair.ends:
        _wait_until_up(host, LINK)
    if pair.middle:
        for link in MIDDLE_LINKS:
            _wait_until_up(pair.middle, link)
    return pair


def veth_pair(lab: Lab, cpus: Cpus = ANY_CPUS, queues: int = 1) -> Pair:
    """server --- client, with the default offloads."""
    pair = unwired_pair(lab, cpus)
    _cable(pair.server, pair.client, LINK, queues)
    return _bring_up(pair)


def add_mirror(pair: Pair) -> Pair:
    """Has the client of an IPv4 veth pair send TCP segments for MIRROR back, addresses swapped.

    The server then reaches its own listeners at MIRROR, and both ends of such a connection cross
    its link. This gives the client a firewall rule, so the client should run plain Linux.
    """
    server_mac, client_mac = (
        json.loads(host.ip(f"-json link show {LINK}"))[0]["address"] for host in pair.ends
    )
    rules = f"""
        table netdev mirror {{
            chain reflect {{
                type filter hook ingress device {LINK} priority 0
                ip daddr {MIRROR} ip protocol tcp jump turn_round
            }}
            chain turn_round {{
                ether daddr set {server_mac} ether saddr set {client_mac}
                ip daddr set {pair.server.address} ip saddr set {MIRROR} fwd to {LINK}
            }}
        }}
    """
    pair.client.add_address(MIRROR, LINK, "noprefixroute")
    pair.client.run(["nft", rules])
    pair.server.has_mirror = True
    return pair


def bridged_pair(lab: Lab, cpus: Cpus = ANY_CPUS) -> Pair:
    """server --- bridge --- client, with offloads off: the bridge sees each packet alone."""
    bridge = lab.host("bridge")
    pair = unwired_pair(lab, cpus, bridge)
    bridge.ip("link add br0 up type bridge")
    for host, link in zip(pair.ends, MIDDLE_LINKS):
        _cable(host, bridge, link)
        bridge.ip(f"link set {link} master br0")
        host.disable_offloads(LINK)
    return _bring_up(pair)


def routed_pair(lab: Lab, cpus: Cpus = ANY_CPUS) -> Pair:
    """server --- router --- client, in two subnets, with offloads off."""
    router = lab.host("router")
    router.sysctl(f"net.{lab.family.name}.conf.all.forwarding", 1)
    pair = unwired_pair(lab, cpus, router)
    for subnet, (host, link) in enumerate(zip(pair.ends, MIDDLE_LINKS), start=1):
        host.address = lab.family.address(subnet, 1)
        host.gateway = lab.family.address(subnet, ROUTER)
        _cable(host, router, link)
        router.add_address(host.gateway, link)
        host.disable_offloads(LINK)
    return _bring_up(pair)
