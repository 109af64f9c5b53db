"""Prints the CPUs of its threads and children as they use sockets.

usage: pinned.py SCENARIO ADDRESS     at which it reaches itself
"""

import contextlib
import ctypes
import os
import select
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

ALL = os.sched_getaffinity(0)
REPORT = ["grep", "Cpus_allowed_list", "/proc/self/status"]

listener = socket.create_server(("", 0))
# These two calls wait in the kernel. A wait in the shim would pin this thread.
connection = socket.socket()
connection.connect((sys.argv[2], listener.getsockname()[1]))
accepted, _ = listener.accept()


def cpus():
    """Returns the thread's affinity from /proc, which the shim does not intercept."""
    status = Path("/proc/thread-self/status").read_text()
    return status.partition("Cpus_allowed_list:")[2].split()[0]


def serve():
    select.select([connection], [], [], 0.002)
    return cpus()


def say(what, value):
    print(f"{what}={value}", flush=True)


@contextlib.contextmanager
def thread(name, work):
    """Runs `work` in a thread that lives until the block ends, and waits for its exit."""
    worked, released = threading.Event(), threading.Event()
    runner = threading.Thread(target=lambda: (say(name, work()), worked.set(), released.wait()))
    runner.start()
    worked.wait()
    yield runner
    released.set()
    while os.path.exists(f"/proc/self/task/{runner.native_id}"):
        time.sleep(0.001)


def in_child(name, work):
    child = os.fork()
    if not child:
        say(name, work())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def once():
    say("main", serve())


def stay():
    once()
    sys.stdin.readline()


def until_moved():
    first = serve()
    say("first", first)
    while serve() == first:
        pass
    stay()


def round_robin():
    with thread("first", serve):
        with thread("second", serve):
            pass
        with thread("in_its_place", serve), thread("third", serve):
            pass


def inheritance():
    once()
    with thread("thread", cpus):
        say("main_again", serve())
    in_child("fork", cpus)
    in_child("worker", serve)
    say("after_forks", cpus())
    say("vfork", subprocess.check_output(REPORT, text=True).split()[1])
    say("after_vfork", cpus())
    for name, start in {
        "spawn": lambda: os.waitpid(os.posix_spawnp("grep", REPORT, os.environ), 0),
        "system": lambda: os.system(" ".join(REPORT)),
    }.items():
        serve()
        print(name, end="=", flush=True)
        start()
    serve()
    say("counted", len(os.sched_getaffinity(0)))
    say("at_last", serve())
    print("exec", end="=", flush=True)
    os.execvp("grep", REPORT)


def own_before():
    os.sched_setaffinity(0, {min(ALL)})
    once()
    with thread("thread", serve):
        in_child("worker", serve)


def own_all():
    os.sched_setaffinity(0, ALL)
    own = serve()
    with thread("thread", serve):
        say("main", own)


def own_same():
    """Sets its affinity to the CPU that the shim pinned it to. Children must inherit that."""
    os.sched_setaffinity(0, {int(serve())})
    with thread("thread", cpus):
        in_child("fork", cpus)


def own_same_by_handle():
    mask = (ctypes.c_uint8 * 128).from_buffer_copy((1 << int(serve())).to_bytes(128, "little"))
    handle = ctypes.c_ulong(threading.get_ident())
    assert ctypes.CDLL(None).pthread_setaffinity_np(handle, ctypes.c_size_t(128), mask) == 0
    with thread("thread", cpus):
        in_child("fork", cpus)


def moved():
    """Another process sets this one's affinity."""
    serve()
    command = ["taskset", "--cpu-list", "--pid", str(min(ALL)), str(os.getpid())]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with thread("thread", cpus):
        once()


globals()[sys.argv[1]]()
