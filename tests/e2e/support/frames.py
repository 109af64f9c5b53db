"""Hand-made Ethernet frames that belong to a live connection between two test hosts."""

import socket
import struct

from lab.waiting import TIMEOUT
from support.ends import PORT

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
# Offsets in a frame with no IP options.
IP = 14
IP_LENGTH = IP + 2
IP_CHECKSUM = IP + 10
IP_ADDRESSES = IP + 12
TCP = IP + 20
TCP_SEQ = TCP + 4
TCP_DATA_OFFSET = TCP + 12
TCP_FLAGS = TCP + 13
TCP_CHECKSUM = TCP + 16
SYN, ACK = 0x02, 0x10


def ones_complement_sum(data):
    data = bytes(data) + bytes(len(data) % 2)
    return sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF or 0xFFFF


def with_bytes(frame, offset, value):
    return frame[:offset] + value + frame[offset + len(value):]


def with_u16(frame, offset, value):
    return with_bytes(frame, offset, struct.pack("!H", value))


def pseudo_header(frame):
    return frame[IP_ADDRESSES:TCP] + struct.pack("!HH", socket.IPPROTO_TCP, len(frame) - TCP)


def checksummed(frame):
    frame = with_u16(with_u16(frame, IP_CHECKSUM, 0), TCP_CHECKSUM, 0)
    frame = with_u16(frame, IP_CHECKSUM, 0xFFFF - ones_complement_sum(frame[IP:TCP]))
    total = ones_complement_sum(pseudo_header(frame) + frame[TCP:])
    return with_u16(frame, TCP_CHECKSUM, 0xFFFF - total)


class Forger:
    """A kernel connection from `client` to `server`, and a raw socket on the client's link."""

    def __init__(self, server, client):
        with client.entered():
            self._raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
            # Other connections' frames would fill the usual buffer, and our ACK be dropped.
            self._raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
            self._raw.bind((client.link, ETH_P_ALL))
            self.connection = socket.create_connection((server.address, PORT), TIMEOUT)
        self._raw.settimeout(TIMEOUT)
        self._last_ack = self._sniff_ack()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._raw.close()
        self.connection.close()

    def _sniff_ack(self):
        ports = struct.pack("!HH", self.connection.getsockname()[1], PORT)
        while True:
            frame = self._raw.recv(2048)
            if frame[TCP:TCP_SEQ] == ports and frame[TCP_FLAGS] == ACK:
                return frame

    def first_segment(self, payload):
        """A valid frame that carries `payload` as the start of the client's stream."""
        frame = self._last_ack + payload
        return checksummed(with_u16(frame, IP_LENGTH, len(frame) - IP))

    def syn(self):
        """A valid SYN with the connection's tuple, and an unrelated sequence number."""
        frame = with_bytes(self._last_ack, TCP_FLAGS, bytes([SYN]))
        return checksummed(with_bytes(frame, TCP_SEQ, bytes([frame[TCP_SEQ] ^ 0x40])))

    def send(self, frame):
        self._raw.send(frame)
