"""The descriptors of another process, which may open and close some while they are read."""

import contextlib
import ctypes
import errno
import os
from pathlib import Path

from .waiting import LabError

SYS_PIDFD_GETFD = 438


def targets(pid: int) -> dict[int, str]:
    """Maps each descriptor to what it refers to, such as "pipe:[1234]"."""
    found = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[int(path.name)] = os.readlink(path)
    return found


def copies(pid: int, prefix: str) -> list[int]:
    """Duplicates each descriptor whose target starts with `prefix`. The caller closes them."""
    libc, found = ctypes.CDLL(None, use_errno=True), []
    with open(os.pidfd_open(pid)) as process:
        for number, target in targets(pid).items():
            if not target.startswith(prefix):
                continue
            copy = libc.syscall(SYS_PIDFD_GETFD, process.fileno(), number, 0)
            if copy < 0:
                if ctypes.get_errno() != errno.EBADF:
                    raise LabError(f"pidfd_getfd: {os.strerror(ctypes.get_errno())}")
            elif os.readlink(f"/proc/self/fd/{copy}") == target:
                found.append(copy)
            else:
                os.close(copy)  # the process has reused the number for another file
    return found
