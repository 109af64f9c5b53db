"""Runs one command for each line of its input, and prints its number and "ok" or an errno's name.

Between commands it sleeps in a read of its input, which the shim does not see.

listen ADDRESS PORT
accept COUNT
connect ADDRESS PORT COUNT
pairs COUNT ADDRESS     connects to its own listener there; the accepted ends come second
send SIZE [SLICE]       sends that much on each socket, or on those of a slice such as 0:5
receive SIZE [SLICE]    receives and checks that much on each
stuff [SLICE]           sends on each until it would block
exchange SIZE           each first end of a pair sends that much to the second, and gets it back
close
poll                    waits for a second in a call that the shim sees
watch EVENTS SLICE      adds those sockets to its epoll set, which it opens if need be
idle                    waits in that set for half a second, and prints the CPU time that it took
unwatch                 closes that set
limit NAME MIB [HOW]    sets RLIMIT_NAME to that much above its present size; HOW may be `syscall`
allocate MIB            maps that much and unmaps it
lock FLAGS              mlockall
fork                    the child takes over, and the parent waits for it
aside COMMAND;...       a child runs these commands and ends
"""

import ctypes
import errno
import mmap
import os
import random
import resource
import select
import socket
import sys
import time

MIB = 1 << 20
# A prime, so that no lost or repeated block of a round size can hide.
PERIOD = 65521
BLOCK = 4 * PERIOD
PATTERN = memoryview(random.Random(1).randbytes(PERIOD) * 5)
PRLIMIT64 = {"x86_64": 302, "aarch64": 261}[os.uname().machine]

libc = ctypes.CDLL(None, use_errno=True)
buffer = bytearray(BLOCK)
sockets = []
listener = epoll = None


class Stream(socket.socket):
    __slots__ = ("sent", "received")

    def __init__(self, sock):
        super().__init__(fileno=sock.detach())
        self.sent = self.received = 0

    def send_some(self, most, flags=0):
        self.sent += self.send(PATTERN[self.sent % PERIOD:][:min(most, BLOCK)], flags)

    def put(self, size):
        end = self.sent + size
        while self.sent < end:
            self.send_some(end - self.sent)

    def get(self, size):
        end = self.received + size
        while self.received < end:
            got = self.recv_into(buffer, min(end - self.received, BLOCK))
            assert got and buffer.startswith(PATTERN[self.received % PERIOD:][:got])
            self.received += got


def chosen(text):
    return sockets[slice(*(int(bound) if bound else None for bound in text.split(":")))]


def checked(result):
    if result:
        raise OSError(ctypes.get_errno(), "")


def do_listen(address, port):
    global listener
    listener = socket.create_server((address, int(port)), backlog=4096)


def do_accept(count):
    sockets.extend(Stream(listener.accept()[0]) for _ in range(int(count)))


def do_connect(address, port, count):
    sockets.extend(Stream(socket.create_connection((address, port))) for _ in range(int(count)))


def do_pairs(count, address):
    for _ in range(int(count)):
        sock = socket.socket()
        sock.connect((address, listener.getsockname()[1]))
        sockets.append(Stream(sock))
        do_accept(1)


def do_send(size, among=":"):
    for sock in chosen(among):
        sock.put(int(size))


def do_receive(size, among=":"):
    for sock in chosen(among):
        sock.get(int(size))


def do_stuff(among=":"):
    for sock in chosen(among):
        try:
            while True:
                sock.send_some(BLOCK, socket.MSG_DONTWAIT)
        except BlockingIOError:
            pass
    print("least", min(sock.sent for sock in chosen(among)), flush=True)


def do_exchange(size):
    for here, there in (("0::2", "1::2"), ("1::2", "0::2")):
        do_send(size, here)
        do_receive(size, there)


def do_close():
    while sockets:
        sockets.pop().close()


def do_poll():
    select.select([listener, *sockets[:1]], [], [], 1)


def do_watch(events, among):
    global epoll
    if not epoll or epoll.closed:
        epoll = select.epoll()
    for sock in chosen(among):
        epoll.register(sock, int(events))


def do_idle():
    start = time.process_time()
    assert not epoll.poll(0.5)
    print(f"cpu {time.process_time() - start:.3f}", flush=True)


def do_unwatch():
    epoll.close()


def do_limit(name, mib, how="libc"):
    """Sets the limit, after making room in Python's heaps so that they need no new mapping."""
    global anchors
    spare = [bytes(size) for size in (*range(16, 512, 16), 4096) for _ in range(400)]
    anchors = [*spare[::50], spare[-1]]
    del spare
    with open("/proc/self/status") as status:
        label = "VmData:" if name == "DATA" else "VmSize:"
        size = next(int(line.split()[1]) * 1024 for line in status if line.startswith(label))
    which, limit = getattr(resource, f"RLIMIT_{name}"), max(size + int(mib) * MIB, 0)
    if how == "syscall":
        checked(libc.syscall(PRLIMIT64, 0, which, (ctypes.c_uint64 * 2)(limit, limit), None))
    else:
        resource.setrlimit(which, (limit, limit))


def do_allocate(mib):
    mmap.mmap(-1, int(mib) * MIB, mmap.MAP_PRIVATE).close()


def do_lock(flags):
    checked(libc.mlockall(int(flags)))


def do_fork():
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def do_aside(*words):
    if not (child := os.fork()):
        for command in " ".join(words).split(";"):
            run(*command.split())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def run(command, *words):
    globals()[f"do_{command}"](*words)


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for number, line in enumerate(sys.stdin):
    try:
        run(*line.split())
        print(f"#{number} ok", flush=True)
    except OSError as error:
        print(f"#{number}", errno.errorcode[error.errno], flush=True)
