"""acceld's control protocol (common/abi/control.h), for tests that speak it themselves."""

import socket
import struct
from collections import namedtuple

ATTACH, LISTEN, CONNECT, DOORBELL, STATS, HAND_BACK = 1, 3, 4, 5, 10, 11
PROGRAMS, SOCKETS, REJOIN, DRAIN, POOL = 20, 21, 23, 24, 25
INFO, COLLECT, CAPTURE, ACCEPT = 9, 12, 22, 28
TAKE_OVER = 30

Header = namedtuple("Header", "version result op id length")
HEADER = struct.Struct("IiIII4x")
STAT_RECORD = struct.Struct("Q?39s112s")
LONGEST_REPLY = HEADER.size + 65536

# The other requests above have no body.
BODY_BYTES = {LISTEN: 80, CONNECT: 80, TAKE_OVER: 80, HAND_BACK: 4, PROGRAMS: 8, SOCKETS: 8}


def header_of(message):
    return Header._make(HEADER.unpack_from(message))


def message(version, op, body=b"", id=0, serial=0):
    return HEADER.pack(version, 0, op, id, len(body))[:-4] + struct.pack("I", serial) + body


def request(version, op, id=0, serial=0):
    """A well-formed request whose body is zeros."""
    return message(version, op, bytes(BODY_BYTES.get(op, 0)), id, serial)


def connect(path):
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    control.connect(str(path))
    return control


def learn_version(control):
    """Sends version 0, which acceld refuses with its own. That counts as one control error."""
    with control:
        control.send(bytes(8))
        return header_of(control.recv(LONGEST_REPLY)).version
