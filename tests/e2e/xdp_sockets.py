"""A process's AF_XDP sockets, as the kernel sees them. The layouts are from linux/if_xdp.h."""

import ctypes
import mmap
import os
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

SYS_PIDFD_GETFD = 438
AF_XDP = 44
SOL_XDP, XDP_MMAP_OFFSETS, XDP_STATISTICS, XDP_OPTIONS = 283, 1, 7, 8
XDP_OPTIONS_ZEROCOPY = 1
XDP_UMEM_PGOFF_FILL_RING = 0x100000000
FILL_RING_ENTRIES = 4096  # as DPDK's driver asks


@dataclass
class XdpSocket:
    buffers: set  # offsets in the UMEM of those that were last put in the fill ring
    invalid_descriptors: int
    zero_copy: bool


def _option(sock, name, layout):
    return struct.unpack(layout, sock.getsockopt(SOL_XDP, name, struct.calcsize(layout)))


def _read(sock):
    producer, _, entries, _ = _option(sock, XDP_MMAP_OFFSETS, "16Q")[8:12]
    length = entries + 8 * FILL_RING_ENTRIES
    with mmap.mmap(sock.fileno(), length, offset=XDP_UMEM_PGOFF_FILL_RING) as ring:
        (filled,) = struct.unpack_from("I", ring, producer)
        buffers = set(struct.unpack_from(f"{min(filled, FILL_RING_ENTRIES)}Q", ring, entries))
    _, rx_invalid, tx_invalid, *_ = _option(sock, XDP_STATISTICS, "6Q")
    (flags,) = _option(sock, XDP_OPTIONS, "I")
    return XdpSocket(buffers, rx_invalid + tx_invalid, bool(flags & XDP_OPTIONS_ZEROCOPY))


def of(pid):
    paths = Path(f"/proc/{pid}/fd").iterdir()
    numbers = [int(path.name) for path in paths if os.readlink(path).startswith("socket:")]
    found = []
    with open(os.pidfd_open(pid)) as process:
        for number in numbers:
            copy = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process.fileno(), number, 0)
            assert copy >= 0, "pidfd_getfd failed"
            # Told no family, Python would ask for the socket's name, which AF_XDP lacks.
            with socket.socket(socket.AF_UNIX, socket.SOCK_RAW, 0, copy) as sock:
                if sock.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == AF_XDP:
                    found.append(_read(sock))
    return found
