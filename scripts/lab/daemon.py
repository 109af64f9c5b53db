"""A running acceld, seen through accelctl."""

import json
import subprocess
from pathlib import Path

from .build import Build
from .process import Process
from .waiting import TIMEOUT, LabError, wait_for

Stats = dict[str, int]


class Daemon:
    def __init__(self, process: Process, build: Build, socket: Path) -> None:
        self.process = process
        self._build = build
        self._socket = socket

    def control(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [str(self._build.accelctl), *arguments],
            env={"ACCEL_SOCKET": str(self._socket)},
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            self.process.require_running()
            return self.control("status").returncode == 0

        wait_for(ready, f"`{self.process.title}` to serve", longest_pause=0.02)

    def stats(self) -> Stats:
        answer = self.control("stats", "--json")
        if answer.returncode != 0:
            raise LabError(f"{answer.stderr}{self.process.describe()}")
        stats: Stats = json.loads(answer.stdout)
        return stats

    def wait_for_stats(self, timeout: float = TIMEOUT, **wanted: int) -> Stats:
        """Waits until the named counters all have the given values, and returns all counters."""
        stats: Stats = {}

        def reached() -> bool:
            stats.update(self.stats())
            return all(stats[name] == value for name, value in wanted.items())

        try:
            wait_for(reached, f"the counters {wanted}", timeout)
        except LabError as error:
            raise LabError(f"{error}; they were last {stats}") from None
        return stats

    def pids(self) -> list[int]:
        """The pid of acceld, then that of the fast path if one runs."""
        return [pid for pid in (self.process.pid, self.stats()["fastpath_pid"]) if pid]

    def stop(self) -> None:
        if self.process.stop() != 0:
            raise LabError(self.process.describe())
