"""The lab owns the test hosts, and removes them however its `with` block ends."""

import contextlib
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path
from types import FrameType

from .addresses import IPV4, IPV6
from .build import Build
from .host import Host

_serial = itertools.count()


class Lab:
    """A context manager for the main thread. Inside it, SIGTERM acts like Ctrl-C."""

    directory: Path

    def __init__(self, build: Build | None = None, takeover: str = "") -> None:
        self.build = build or Build.default()
        self.family = IPV4  # the address family of networks that are made from now on
        self.takeover = takeover  # Host.takeover for both ends of those networks
        self.sysctls: dict[str, str] = {}  # set on each host that is made from now on
        self.hosts: list[Host] = []
        self._cleanup = contextlib.ExitStack()
        self._closing = False
        self._interrupted_while_closing = False

    def __enter__(self) -> "Lab":
        for number in (signal.SIGINT, signal.SIGTERM):
            self._cleanup.callback(signal.signal, number, signal.signal(number, self._interrupt))
        self.directory = Path(tempfile.mkdtemp(prefix=f"lab{os.getpid()}-"))
        self._cleanup.callback(shutil.rmtree, self.directory)
        self.directory.chmod(0o755)  # for programs that drop root
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        self._cleanup.close()
        if self._interrupted_while_closing:
            raise KeyboardInterrupt

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if not self._closing:
            raise KeyboardInterrupt
        self._interrupted_while_closing = True

    def host(self, name: str, cpu: int | None = None) -> Host:
        """Makes a host that has only its loopback interface."""
        name = f"{name}{next(_serial)}"
        host = Host(f"lab{os.getpid()}-{name}", self.directory / name, self.build, cpu)
        self._cleanup.callback(host.destroy)
        self.hosts.append(host)
        host.create()
        for setting, value in self.sysctls.items():
            host.sysctl(setting, value)
        if self.family is IPV6:
            # A router cannot solicit neighbours during duplicate address detection, so skip it.
            host.sysctl("net.ipv6.conf.default.accept_dad", 0)
        return host

    def memory_directory(self) -> Path:
        """Makes a directory on tmpfs, for files whose cost must not be a disk's."""
        directory = tempfile.mkdtemp(prefix=f"lab{os.getpid()}-", dir="/dev/shm")
        self._cleanup.callback(shutil.rmtree, directory)
        return Path(directory)

    def report(self) -> str:
        """What ran on each host, and what it printed."""
        return "\n".join(
            f"[{host.namespace}] {process.describe()}"
            for host in self.hosts
            for process in host.processes
        )
