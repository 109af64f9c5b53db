"""Redis's append-only file, checked against what the client sent.

Redis appends each SET as it came over the wire, and all the load client's SETs have one length.
"""

import os
import re
import time
from pathlib import Path

from lab import LabError

from ..redis import append_only_file
from ..turns import Totals

SELECT = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n"
GET = b"*2\r\n$3\r\nGET\r\n$16\r\nkey:000000000000\r\n"
SET = b"*3\r\n$3\r\nSET\r\n$16\r\nkey:000000000000\r\n$%d\r\n"
END = b"\r\n"

CHECKED_COMMANDS = 1000
WRITE_BACK_SECONDS = 60.0  # the longest wait for write-back
POLL_SECONDS = 0.004  # short, because these waits are part of the measured time


class AppendOnlyFile:
    """This script is not under the shim, so it sees only what has reached the file itself."""

    def __init__(self, directory: Path, value_size: int) -> None:
        self._path = append_only_file(directory)
        self._head = SET % value_size
        self._command_size = len(self._head) + value_size + len(END)

    def size(self) -> int:
        return self._path.stat().st_size

    def _sets(self, totals: Totals) -> int:
        """Derives the number of SETs from the bytes sent. All other requests are GETs."""
        beyond_gets: int = totals["bytes_sent"] - totals["all_requests"] * len(GET)
        return beyond_gets // (self._command_size - len(GET))

    def size_due(self, totals: Totals) -> int:
        return len(SELECT) + self._sets(totals) * self._command_size

    def wait_until_durable(self, totals: Totals) -> None:
        deadline = time.monotonic() + WRITE_BACK_SECONDS
        while self.size() < self.size_due(totals) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        self.require_size(totals)
        with self._path.open("rb") as file:
            os.fdatasync(file)

    def require_size(self, totals: Totals) -> None:
        if (size := self.size()) != (due := self.size_due(totals)):
            raise LabError(f"the append-only file has {size:,} bytes, where {due:,} are due")

    def require_complete(self, totals: Totals) -> None:
        """Checks the size, and both ends of some commands. To read all would outlast the run."""
        self.require_size(totals)
        frame = re.compile(re.escape(self._head + END).replace(b"0" * 12, rb"\d{12}"))
        last = self._sets(totals) - 1
        with self._path.open("rb") as file:
            steps = range(CHECKED_COMMANDS + 1)
            for number in sorted({last * step // CHECKED_COMMANDS for step in steps}):
                start = len(SELECT) + number * self._command_size
                head = os.pread(file.fileno(), len(self._head), start)
                end = os.pread(file.fileno(), len(END), start + self._command_size - len(END))
                if not frame.fullmatch(head + end):
                    raise LabError(f"the append-only file has no SET at byte {start:,}")
