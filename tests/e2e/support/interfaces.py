"""Interfaces other than one veth between two test hosts, and the frames that they carry."""

import contextlib
import fcntl
import os
import select
import socket
import struct
import threading

from lab import IPV4, veth_pair, wait_for
from lab.addresses import family_of
from lab.networks import LINK
from support import frames

UPPER = "upper0"
ETH_P_IPV6 = 0x86DD
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def _wait_until_running(host, link):
    # The kernel notices a carrier up to a second late, and drops what is sent before.
    wait_for(lambda: "NO-CARRIER" not in host.ip(f"link show {link}"), f"{link} to come up")


def _add_tun(host):
    with host.entered():
        descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", UPPER.encode(), IFF_TUN | IFF_NO_PI))
    return descriptor


@contextlib.contextmanager
def _tunnel(pair):
    """Joins the hosts by tun devices, which have no Ethernet header, as a VPN does."""
    first, second = map(_add_tun, pair.ends)
    stopped, stop = os.pipe()

    def relay():
        while stopped not in (ready := select.select([first, second, stopped], [], [])[0]):
            for source in ready:
                # A write fails until the other device is up.
                with contextlib.suppress(OSError):
                    os.write(first + second - source, os.read(source, 65536))

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield
    finally:
        os.close(stop)
        thread.join()
        for descriptor in (first, second, stopped):
            os.close(descriptor)


@contextlib.contextmanager
def stacked_pair(lab, kind):
    """Two hosts whose addresses are on UPPER: a bridge, macvlan or VXLAN on a veth, or a tun."""
    pair = veth_pair(lab)
    for number, host in enumerate(pair.ends, start=1):
        host.ip(f"route flush dev {LINK}")
        host.ip(f"address flush dev {LINK} scope global")
        host.ip(f"-6 route flush dev {LINK} proto boot")
        if kind == "bridge":
            host.ip(f"link add {UPPER} type bridge")
            host.ip(f"link set {LINK} master {UPPER}")
        elif kind == "macvlan":
            host.ip(f"link add {UPPER} link {LINK} type macvlan")
            # Otherwise the veth too would answer for the address, and draw its traffic.
            host.sysctl(f"net.ipv4.conf.{LINK}.arp_ignore", 1)
        elif kind == "vxlan":
            host.add_address(IPV4.address(9, number), LINK)
            far_end = IPV4.address(9, 3 - number)
            host.ip(f"link add {UPPER} type vxlan id 1 remote {far_end} dstport 4789 dev {LINK}")
    with _tunnel(pair) if kind == "tun" else contextlib.nullcontext():
        for host in pair.ends:
            host.put_address_on(UPPER)
        for host in pair.ends:
            _wait_until_running(host, UPPER)
        yield pair


def cable(host, link, other, mtu=1500):
    """Joins `link` of the host to `other`, in a subnet of their own. Returns the host's address."""
    family = family_of(host.address)
    address, other.address = family.address(7, 1), family.address(7, 2)
    host.ip(f"link add {link} up mtu {mtu} type veth peer {LINK} mtu {mtu} netns {other.namespace}")
    host.add_address(address, link, "noprefixroute")
    host.ip(f"route add {family.subnet_of(address)} dev {link} congctl cubic")
    other.put_address_on(LINK)
    _wait_until_running(host, link)
    _wait_until_running(other, LINK)
    return address


class Sniffer:
    """Keeps the frames that arrive on a link."""

    def __init__(self, host, link):
        with host.entered():
            self._raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            self._raw.setsockopt(socket.SOL_SOCKET, frames.SO_RCVBUFFORCE, 32 << 20)
            self._raw.bind((link, ETH_P_IPV6))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._raw.close()

    def ipv6_segments(self):
        """Those so far, with their Ethernet headers."""
        found = []
        with contextlib.suppress(BlockingIOError):
            while True:
                found.append(self._raw.recv(65536, socket.MSG_DONTWAIT))
        return [frame for frame in found if frame[frames.IP + 6] == socket.IPPROTO_TCP]
