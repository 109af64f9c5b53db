"""A process's AF_XDP sockets, as the kernel sees them. The layouts are from linux/if_xdp.h."""

import mmap
import socket
import struct
from dataclasses import dataclass

from . import descriptors

SO_DOMAIN, AF_XDP, SOL_XDP = 39, 44, 283
XDP_MMAP_OFFSETS, XDP_STATISTICS, XDP_OPTIONS = 1, 7, 8
XDP_OPTIONS_ZEROCOPY = 1
XDP_PGOFF_RX_RING, XDP_UMEM_PGOFF_FILL_RING = 0, 0x100000000
FILL_RING_ENTRIES = 4096  # as DPDK's driver asks


@dataclass(frozen=True)
class XdpSocket:
    buffers: set[int]  # UMEM offsets of the buffers that were most recently put in the fill ring
    unreturned: int  # buffers that the kernel took from the fill ring, and did not hand back
    invalid_descriptors: int
    zero_copy: bool


def _option(sock: socket.socket, name: int, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, sock.getsockopt(SOL_XDP, name, struct.calcsize(layout)))


def _read(sock: socket.socket) -> XdpSocket:
    offsets = _option(sock, XDP_MMAP_OFFSETS, "16Q")
    rx_producer, (producer, consumer, entries) = offsets[0], offsets[8:11]
    length = entries + 8 * FILL_RING_ENTRIES
    with mmap.mmap(sock.fileno(), length, offset=XDP_UMEM_PGOFF_FILL_RING) as ring:
        filled, taken = (struct.unpack_from("I", ring, at)[0] for at in (producer, consumer))
        buffers = set(struct.unpack_from(f"{min(filled, FILL_RING_ENTRIES)}Q", ring, entries))
    with mmap.mmap(sock.fileno(), mmap.PAGESIZE, offset=XDP_PGOFF_RX_RING) as ring:
        (received,) = struct.unpack_from("I", ring, rx_producer)
    _, rx_invalid, tx_invalid, *_ = _option(sock, XDP_STATISTICS, "6Q")
    zero_copy = bool(_option(sock, XDP_OPTIONS, "I")[0] & XDP_OPTIONS_ZEROCOPY)
    return XdpSocket(buffers, taken - received, rx_invalid + tx_invalid, zero_copy)


def of(pid: int) -> list[XdpSocket]:
    found = []
    for copy in descriptors.copies(pid, "socket:"):
        # AF_UNIX is a dummy. Without a family, Python calls getsockname(), which AF_XDP lacks.
        with socket.socket(socket.AF_UNIX, socket.SOCK_RAW, 0, copy) as sock:
            if sock.getsockopt(socket.SOL_SOCKET, SO_DOMAIN) == AF_XDP:
                found.append(_read(sock))
    return found
