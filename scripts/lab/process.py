"""A child process whose output is kept in files."""

import os
import select
import shlex
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .waiting import SLOWNESS, TIMEOUT, LabError, wait_for

Command = Sequence[str | int | Path]


class Process:
    """Runs `command` behind `launcher`, a chain of programs that each exec the next."""

    def __init__(self, launcher: Command, command: Command, log_stem: Path) -> None:
        words = [str(word) for word in command]
        self.title = shlex.join(words)
        self._output = log_stem.with_suffix(".out")
        self._errors = log_stem.with_suffix(".err")
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            # A session of its own gives the process a scheduler group of its own (an autogroup),
            # as a service has. And Ctrl-C then reaches only the lab, which stops things in order.
            self._child = subprocess.Popen(
                [str(word) for word in launcher] + words,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def output(self) -> str:
        return self._output.read_text(errors="replace")

    @property
    def errors(self) -> str:
        return self._errors.read_text(errors="replace")

    @property
    def status(self) -> int | None:
        """The exit status, or the negated number of a fatal signal, or None while it runs."""
        return self._child.poll()

    def describe(self) -> str:
        state = "is running" if self.status is None else f"ended with status {self.status}"
        return f"`{self.title}` {state}\n{self.output[-2000:]}{self.errors[-4000:]}".rstrip()

    def tell(self, text: str) -> None:
        """Writes to its standard input, which otherwise stays open and silent."""
        assert self._child.stdin
        self._child.stdin.write(text.encode())

    def end_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def require_running(self) -> None:
        if self.status is not None:
            raise LabError(self.describe())

    def wait_for_text(self, text: str, timeout: float = TIMEOUT) -> None:
        """Waits until it has printed `text` on either stream."""

        def printed() -> bool:
            ended = self.status is not None
            found = text in self.output or text in self.errors
            if ended and not found:
                raise LabError(f"{text!r} was never printed: {self.describe()}")
            return found

        wait_for(printed, f"{text!r} from `{self.title}`", timeout)

    def wait(self, timeout: float = TIMEOUT) -> int:
        if not self._ends_within(timeout):
            raise LabError(f"gave up after {timeout:g} s: {self.describe()}")
        self.end_input()
        return self._child.wait()

    def finish(self, timeout: float = TIMEOUT) -> str:
        """Waits for it to succeed, and returns its output."""
        if self.wait(timeout) != 0:
            raise LabError(self.describe())
        return self.output

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.send_signal(number)
        return self.wait()

    def kill(self) -> int:
        return self.stop(signal.SIGKILL)

    def _ends_within(self, timeout: float) -> bool:
        # Popen.wait polls, which would blur a benchmark's clock and disturb its CPUs.
        if self.status is not None:
            return True
        pidfd = os.pidfd_open(self.pid)
        try:
            poller = select.poll()
            poller.register(pidfd, select.POLLIN)
            return bool(poller.poll(timeout * SLOWNESS * 1000))
        finally:
            os.close(pidfd)
