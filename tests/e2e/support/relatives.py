"""Drives the processes of programs/relatives.py."""

import ast
import os
import re
import sys
from pathlib import Path

from lab import wait_for
from support.ends import PORT, PROGRAMS


class Relative:
    def __init__(self, host, process, name, pid, tell):
        self.host, self.process, self.name, self.pid, self._tell = host, process, name, pid, tell
        self._lines = 0

    @classmethod
    def start(cls, host, env=None):
        command = [sys.executable, "-I", PROGRAMS / "relatives.py", host.address, PORT]
        process = host.start(command, shim=True, env=env)
        return cls(host, process, "first", process.pid, process.tell)

    def begin(self, *lines):
        self._lines += 1
        self._tell("\\n".join(lines) + "\n")

    def answer(self):
        """Returns a match whose group is the last line's result, or None while that line runs."""
        assert "Traceback" not in self.process.errors, self.process.describe()
        return re.search(rf"^{self.name} {self._lines} = (.*)\.$", self.process.output, re.M)

    def finish(self):
        return ast.literal_eval(wait_for(self.answer, f"{self.name} to answer")[1])

    def do(self, *lines):
        self.begin(*lines)
        return self.finish()

    def ask(self, expression):
        return self.do(f"result = {expression}")

    def fork(self, name, call="fork({!r})"):
        path = self.host.directory / name
        os.mkfifo(path)
        path.chmod(0o644)
        fifo = open(path, "r+b", buffering=0)
        pid = self.ask(call.format(name))
        child = Relative(self.host, self.process, name, pid, lambda text: fifo.write(text.encode()))
        child._lines = 1
        child.finish()
        return child


def shared_files(pid):
    """Returns the inodes of the arenas and pool files that a process maps or has open."""
    wanted = re.compile(r"/memfd:accel-arena|/pool")
    entries = [*Path(f"/proc/{pid}/map_files").iterdir(), *Path(f"/proc/{pid}/fd").iterdir()]
    return {entry.stat().st_ino for entry in entries if wanted.search(os.readlink(entry))}
