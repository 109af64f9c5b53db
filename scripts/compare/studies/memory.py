"""The memory that processes really hold, in bytes."""

import os
from collections.abc import Collection
from pathlib import Path

BLOCK_BYTES = 512


def _sum_of(path: Path, *names: str) -> int:
    rows = (line.split() for line in path.read_text().splitlines())
    return sum(1024 * int(row[1]) for row in rows if row[0].rstrip(":") in names)


def private(pids: Collection[int]) -> int:
    """Their anonymous pages, and their page tables."""
    names = ("RssAnon", "VmSwap", "VmPTE")
    return sum(_sum_of(Path(f"/proc/{pid}/status"), *names) for pid in pids)


def shared(pids: Collection[int]) -> int:
    """Each page of the shared memory that they map counts once, whoever touched it."""
    sizes = {}
    for pid in pids:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if "/memfd:" in line or "/dev/zero" in line:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                status = os.stat(f"/proc/{pid}/map_files/{start:x}-{end:x}")
                sizes[status.st_dev, status.st_ino] = status.st_blocks * BLOCK_BYTES
    return sum(sizes.values())


def kernel_objects() -> int:
    """Of the whole machine: sockets, files and epoll entries among them."""
    return _sum_of(Path("/proc/meminfo"), "Slab")
