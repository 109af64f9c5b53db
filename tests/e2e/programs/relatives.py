"""A family of forked processes, each of which runs the lines of Python that a test sends it.

The first reads standard input, and each child the FIFO that fork() names. Every line is answered
with "NAME NUMBER = VALUE.", where the value is what the line has assigned to `result`.
"""

import contextlib
import ctypes
import mmap
import os
import re
import select
import signal
import socket
import struct
import sys
import threading

ADDRESS = (sys.argv[1], int(sys.argv[2]))
NOBODY = 65534
PAGE = mmap.PAGESIZE
CLONE_NEWIPC, PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 0x08000000, 22, 2
# The pattern does not match itself, so a process finds a secret only in another's traffic.
SECRET = re.compile(rb"secre[t] of ([a-z]+)\.")

libc = ctypes.CDLL(None, use_errno=True)
# A process that changes its root keeps its view of /proc this way.
proc = os.open("/proc", os.O_RDONLY)
name, number, commands = "first", 0, sys.stdin


def become(child_name):
    global name, number, commands
    name, number, commands = child_name, 1, open(child_name)


def fork(child_name):
    if child := os.fork():
        return child
    become(child_name)


def drop_capabilities():
    assert libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)) == 0


def clone(child_name, flags):
    """As fork(), by libc's clone(). The child runs its commands on a stack of its own."""

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def run(_):
        become(child_name)
        os.write(1, f"{name} 1 = None.\n".encode())
        serve()
        return 0

    stack = ctypes.create_string_buffer(1 << 20)
    top = ctypes.c_void_p(ctypes.addressof(stack) + len(stack) & -16)
    return ctypes.PyDLL(None).clone(run, top, flags | signal.SIGCHLD, None)


def install_filter(forbidden=-1):
    """Installs a seccomp filter that fails one system call with EPERM."""
    load_number, if_forbidden = (0x20, 0, 0, 0), (0x15, 0, 1, forbidden % 2**32)
    steps = [load_number, if_forbidden, (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0


def shared_memory():
    """Yields the resident pages of every shared mapping."""
    with open(os.open("self/maps", os.O_RDONLY, dir_fd=proc)) as maps:
        ranges = re.findall(r"^(\w+)-(\w+) r..s ", maps.read(), re.M)
    for start, end in ((int(start, 16), int(end, 16)) for start, end in ranges):
        resident = ctypes.create_string_buffer((end - start) // PAGE)
        assert libc.mincore(ctypes.c_void_p(start), ctypes.c_size_t(end - start), resident) == 0
        for page in re.finditer(b"\1", resident.raw):
            yield ctypes.string_at(start + page.start() * PAGE, PAGE)


def open_files():
    """Yields the contents of every open memfd. The system calls go past the shim."""
    directory = os.open("self/fd", os.O_RDONLY, dir_fd=proc)
    for entry in os.listdir(directory):
        with contextlib.suppress(OSError):
            if os.readlink(entry, dir_fd=directory).startswith("/memfd:"):
                yield from contents(int(entry))
    os.close(directory)


def contents(fd):
    position = 0
    while True:  # until lseek() fails at the end
        start = os.lseek(fd, position, os.SEEK_DATA)
        position = os.lseek(fd, start, os.SEEK_HOLE)
        with mmap.mmap(fd, position - start, offset=start, prot=mmap.PROT_READ) as part:
            yield part[:]


def secrets():
    """Returns the owners of the secrets that this process can find."""
    blocks = [*shared_memory(), *open_files()]
    return sorted({owner.decode() for block in blocks for owner in SECRET.findall(block)})


def take(sock):
    """Reads a client's message without leaving a copy, so that no later child inherits one."""
    return sock.recv(100, socket.MSG_TRUNC)


def start_thread(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def readable(sock, timeout=20):
    return bool(select.select([sock], [], [], timeout)[0])


def accept_nobody(listener):
    """Waits in accept() for a moment, while there is no client."""
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 10_000))
    with contextlib.suppress(BlockingIOError):
        raise AssertionError(listener.accept())
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 0))


def serve():
    global number, result
    while line := commands.readline():
        number, result = number + 1, None
        exec(line.replace("\\n", "\n"), globals())
        os.write(1, f"{name} {number} = {result!r}.\n".encode())


serve()
