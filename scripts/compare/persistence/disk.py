"""The disk that takes the append-only file: its file system, free space and speed."""

import contextlib
import ctypes
import errno
import mmap
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from lab import LabError

from ..workload import MIB

LARGEST_FILE = 16 << 30
BLOCK = 32 * MIB


def file_system(directory: Path) -> str:
    command = ["findmnt", "--noheadings", "--output", "FSTYPE", "--target", str(directory)]
    # Of several mounts on one place, the last is on top.
    return subprocess.check_output(command, text=True).split()[-1]


def require_disk(directory: Path) -> None:
    if not directory.is_dir():
        raise LabError(f"{directory} is not a directory; name one with --disk")
    if (kind := file_system(directory)) in ("tmpfs", "ramfs", "devtmpfs"):
        raise LabError(f"{directory} is on {kind}, where a sync is free; name another with --disk")


def room(directory: Path) -> int:
    """The most bytes that a file there may take."""
    return min(LARGEST_FILE, shutil.disk_usage(directory).free // 2)


def _sync_all(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise LabError(f"cannot sync {directory}: {os.strerror(ctypes.get_errno())}")
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch(disk: Path) -> Iterator[Path]:
    """Makes a directory. Earlier writes and removals are synced first, so no run pays for them."""
    with tempfile.TemporaryDirectory(prefix=f"lab{os.getpid()}-", dir=disk) as directory:
        _sync_all(disk)
        yield Path(directory)


def _append_rate(disk: Path, seconds: float, flags: int) -> float:
    # mmap gives the alignment that O_DIRECT needs. The bytes are random, as some disks skip zeros.
    with scratch(disk) as directory, mmap.mmap(-1, BLOCK, mmap.MAP_PRIVATE) as block:
        # Huge pages give the disk fewer and larger requests, like those of the log's write-back.
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
        block.write(os.urandom(MIB) * (BLOCK // MIB))
        most, written = room(disk), 0
        descriptor = os.open(directory / "blocks", os.O_WRONLY | os.O_CREAT | flags, 0o600)
        with open(descriptor, "wb", buffering=0) as file:
            start = time.monotonic()
            while not written or (time.monotonic() < start + seconds and written + BLOCK <= most):
                written += file.write(block)
                os.fdatasync(file)
            return written / (time.monotonic() - start)


def ceilings(disk: Path, seconds: float) -> dict[str, float]:
    """The MB/s of large appends that are each synced: buffered, and with O_DIRECT if possible."""
    rates = {"buffered": _append_rate(disk, seconds, 0) / 1e6}
    try:
        rates["direct"] = _append_rate(disk, seconds, os.O_DIRECT) / 1e6
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return rates
