"""File systems of a test's own for the write log's files, which it can fill up or make fail."""

import errno
import fcntl
import os
import shutil
import struct
from pathlib import Path

import pytest

from lab import wait_for
from support.ends import KIB
from support.write_log import blocks

LOOP_MAJOR = 7
EXT4_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSHING = struct.pack("I", 2)
DATA = blocks(5, 10000)


class Mounts:
    """A mount namespace for the store's programs."""

    def __init__(self, store):
        self.store = store
        unshare = ["unshare", "--mount", "--propagation=private"]
        holder = store.host.start([*unshare, "sh", "-c", "echo apart; exec cat"])
        holder.wait_for_text("apart")
        store.launcher = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]
        self._root = f"/proc/{holder.pid}/root"
        self.files = self.inside(store.files)

    def inside(self, path):
        return Path(f"{self._root}{path}")

    def run(self, *command):
        self.store.host.run([*self.store.launcher, *command])

    def tmpfs(self, path, size):
        self.run("mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", path)


class Disk(Mounts):
    """Puts the store's files on an ext4 file system of their own, on a loop device."""

    def __init__(self, store):
        if not (shutil.which("mkfs.ext4") and os.path.exists("/dev/loop-control")):
            pytest.skip("it takes mkfs.ext4 and loop devices")
        super().__init__(store)
        self.image = store.files.with_name("image")
        self.run("mkfs.ext4", "-q", "-I", 256, self.image, "16M")
        self.mount()

    def mount(self):
        self.run("mount", "-o", "loop", self.image, self.store.files)

    def unmount(self):
        self.run("umount", self.store.files)

    def fail(self):
        """Shuts the file system down: unsynced data is lost, and every call gives EIO."""
        fd = os.open(self.files, os.O_RDONLY)
        try:
            device = os.fstat(fd).st_dev
            assert os.major(device) == LOOP_MAJOR and device != self.store.files.stat().st_dev
            fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING)
        finally:
            os.close(fd)

    def remount(self):
        self.unmount()
        self.mount()


class Full(Mounts):
    """A program has appended DATA, and its write-back fails because the file system is full."""

    def __init__(self, store):
        super().__init__(store)
        self.tmpfs(store.files, "256k")
        self.path = self.files / "a.log"
        (self.files / "ballast").write_bytes(bytes(240 * KIB))
        self.actor = store.actor()
        self.actor.do("fd = start()", "append(fd, b''.join(block(n, 10000) for n in range(5)))")
        wait_for(lambda: self.actor.attempt("os.fsync(fd)") == errno.ENOSPC, "ENOSPC from fsync")

    def make_room(self):
        (self.files / "ballast").unlink()
