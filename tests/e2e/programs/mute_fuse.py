"""A FUSE file system that answers one process and no other. usage: mute_fuse.py DIRECTORY PID

It has "file" and "fifo". Run it in a mount namespace of its own. Killing it unblocks the others.
"""

import contextlib
import ctypes
import errno
import os
import signal
import stat
import struct
import sys

LONGEST_LIFE_S = 120
LOOKUP, FORGET, OPEN, RELEASE, FLUSH, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 14, 18, 25, 26, 36, 42
REQUEST = struct.Struct("IIQQIII4x")
NODES = {b"file\0": (2, stat.S_IFREG), b"fifo\0": (3, stat.S_IFIFO)}


def answer(operation, body):
    """Returns the reply's error number and its body."""
    if operation == INIT:
        return 0, struct.pack("II56x", 7, 31)
    if operation == LOOKUP and body in NODES:
        node, kind = NODES[body]
        return 0, struct.pack("Q32xQ52xII20x", node, node, kind | 0o666, 1)
    if operation == OPEN:
        return 0, bytes(16)
    return (0 if operation in (FLUSH, RELEASE) else errno.ENOSYS), b""


directory, served_pid = sys.argv[1], int(sys.argv[2])
signal.alarm(LONGEST_LIFE_S)
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
libc = ctypes.CDLL(None, use_errno=True)
if libc.mount(b"mute", directory.encode(), b"fuse", 0, options.encode()):
    sys.exit(f"cannot mount: {os.strerror(ctypes.get_errno())}")
print("mounted", flush=True)

while True:
    request = os.read(device, 1 << 20)
    _, operation, unique, _, _, _, pid = REQUEST.unpack_from(request)
    if operation in (FORGET, BATCH_FORGET, INTERRUPT):
        continue
    if pid != served_pid and operation not in (INIT, RELEASE):
        print("ignored", operation, flush=True)
        continue
    error, body = answer(operation, request[REQUEST.size:])
    with contextlib.suppress(FileNotFoundError):
        os.write(device, struct.pack("IiQ", 16 + len(body), -error, unique) + body)
