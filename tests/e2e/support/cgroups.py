"""A cgroup of the test's own, with filters such as systemd attaches for IPAddressDeny=."""

import contextlib
import ctypes
import os
import platform
import struct
import tempfile
from pathlib import Path

import pytest

from lab import wait_for

SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
PROG_LOAD, PROG_ATTACH, PROG_DETACH = 5, 8, 9
ALLOW_MULTI = 2
# Each is a BPF program type and an attach type.
INGRESS, CONNECT4 = (8, 0), (18, 10)


def hierarchy():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)


def bpf(command, attributes):
    libc = ctypes.CDLL(None, use_errno=True)
    result = libc.syscall(SYS_BPF, command, ctypes.create_string_buffer(attributes, 128), 128)
    if result < 0:
        raise OSError(ctypes.get_errno(), "bpf")
    return result


@contextlib.contextmanager
def filtered(cgroup, kind, *, passes):
    program_type, hook = kind
    # r0 = passes; exit
    code = ctypes.create_string_buffer(struct.pack("BBhiBBhi", 0xB7, 0, 0, passes, 0x95, 0, 0, 0))
    licence = ctypes.create_string_buffer(b"MIT")
    addresses = map(ctypes.addressof, (code, licence))
    with contextlib.ExitStack() as cleanup:
        program = bpf(PROG_LOAD, struct.pack("IIQQ44xI", program_type, 2, *addresses, hook))
        cleanup.callback(os.close, program)
        directory = os.open(cgroup, os.O_RDONLY)
        cleanup.callback(os.close, directory)
        bpf(PROG_ATTACH, struct.pack("4I", directory, program, hook, ALLOW_MULTI))
        cleanup.callback(bpf, PROG_DETACH, struct.pack("3I", directory, program, hook))
        yield


@contextlib.contextmanager
def new_cgroup(parent):
    """Yields a new cgroup. At the end, kills the processes still in it and removes it."""
    cgroup = Path(tempfile.mkdtemp(prefix=f"lab{os.getpid()}-", dir=parent))
    try:
        yield cgroup
    finally:
        (cgroup / "cgroup.kill").write_text("1")
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "an empty cgroup")
        cgroup.rmdir()


def own_cgroup():
    line = next(x for x in Path("/proc/self/cgroup").read_text().split("\n") if x.startswith("0::"))
    return hierarchy() / line.removeprefix("0::/")


@pytest.fixture(name="cgroup")
def cgroup_fixture(build):
    if not hierarchy() or not os.access(own_cgroup(), os.W_OK):
        pytest.skip("this machine has no cgroup2 hierarchy that we may add to")
    with new_cgroup(own_cgroup()) as new:
        yield new


def in_root_of_cpu_controller():
    """Whether this process is in the machine's root cgroup of the CPU controller.

    A container also sees its cgroup as /, so this checks files that differ in the true root.
    """
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "cpu" in controllers.split(","):
            return path == "/" and Path("/sys/fs/cgroup/cpu/release_agent").exists()
    if not (root := hierarchy()):
        return True
    is_true_root = not (root / "cgroup.type").exists()
    has_groups = "cpu" in (root / "cgroup.subtree_control").read_text().split()
    return is_true_root and (own_cgroup() == root or not has_groups)
