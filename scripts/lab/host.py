"""A test host: a network namespace, and the programs in it."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .addresses import IPV6, family_of
from .build import Build
from .daemon import Daemon, Stats
from .process import Command, Process
from .waiting import TIMEOUT, LabError, wait_for

CLONE_NEWNET = 0x40000000


def _ip(*arguments: str) -> str:
    done = subprocess.run(
        ["ip", *arguments], capture_output=True, text=True, timeout=TIMEOUT, process_group=0
    )
    if done.returncode != 0:
        raise LabError(f"ip {' '.join(arguments)}: {done.stderr.strip()}")
    return done.stdout


def _join_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET) != 0:
        raise LabError(f"setns: {os.strerror(ctypes.get_errno())}")


class Host:
    """Made by Lab.host. If `cpu` is given, all its programs and daemons are pinned to that CPU."""

    def __init__(self, namespace: str, directory: Path, build: Build, cpu: int | None) -> None:
        self.namespace = namespace
        self.directory = directory
        self.build = build
        self.cpu = cpu
        self.socket = directory / "accel.sock"
        self.address = "127.0.0.1"
        self.gateway: str | None = None
        self.link = "lo"  # the interface that holds the address
        self.has_mirror = False  # see add_mirror()
        self.daemon: Daemon | None = None
        self.bystander = False  # if true, benchmarks run without the shim, despite a daemon
        self.takeover = ""  # ACCEL_TAKEOVER for the preloaded programs that start from now on
        self.daemon_launcher: list[str] = []  # such as prlimit, for the daemons that start later
        self.counts_shims = False  # if true, those programs also get counting_shim()
        self.processes: list[Process] = []
        self._daemon_options: tuple[str, ...] = ()
        self._shim_stats = directory / "shim-counters.json"
        self._handle = Path("/run/netns", namespace)

    def create(self) -> None:
        self.directory.mkdir()
        _ip("netns", "add", self.namespace)
        self.ip("link set lo up")

    def destroy(self) -> None:
        for process in reversed(self.processes):
            process.kill()
        if self._handle.exists():
            try:
                wait_for(lambda: not self._kill_strays(), f"{self.namespace} to empty")
            finally:
                _ip("netns", "delete", self.namespace)

    def pids(self) -> set[int]:
        """The processes that are in the host's namespace now."""
        return {int(pid) for pid in _ip("netns", "pids", self.namespace).split()} - {os.getpid()}

    def _kill_strays(self) -> bool:
        """Kills the processes that our programs forked. Returns whether there were any."""
        strays = self.pids()
        for pid in strays:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(strays)

    def ip(self, arguments: str) -> str:
        return _ip("-n", self.namespace, *arguments.split())

    def add_address(self, address: str, link: str, flags: str = "") -> None:
        family = family_of(address)
        if family is IPV6:
            flags += " nodad"  # duplicate address detection would take a second or two
        self.ip(f"address replace {address}/{family.prefix_length} dev {link} {flags}")

    def put_address_on(self, link: str) -> None:
        """Sets up the address and routes. The routes ask for CUBIC, whatever the default is."""
        self.link = link
        subnet = family_of(self.address).subnet_of(self.address)
        self.add_address(self.address, link, "noprefixroute")
        self.ip(f"link set {link} up")
        self.ip(f"route replace {subnet} dev {link} src {self.address} congctl cubic")
        if self.gateway:
            self.ip(f"route replace default via {self.gateway} dev {link} congctl cubic")

    def disable_offloads(self, link: str) -> None:
        """Makes `link` send what a real wire carries: frames within the MTU, checksummed."""
        self.run(["ethtool", "--offload", link, "tx", "off", "tso", "off", "gso", "off"])

    def sysctl(self, name: str, value: str | int) -> None:
        if not name.startswith("net."):
            raise LabError(f"{name} belongs to the whole machine")
        with self.entered():
            Path("/proc/sys", *name.split(".")).write_text(str(value))

    def kernel_counter(self, name: str) -> int:
        """Reads one of the counters that nstat lists, such as TcpRetransSegs."""
        return int(self.run(["nstat", "--ignore", "--noupdate", "--zeros", name]).split()[-2])

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread into the namespace. Kernel sockets made meanwhile stay in it."""
        with open("/proc/thread-self/ns/net") as home, self._handle.open() as there:
            try:
                _join_namespace(there.fileno())
                yield
            finally:
                _join_namespace(home.fileno())

    def start(
        self, command: Command, *, shim: bool = False, env: Mapping[str, str] | None = None
    ) -> Process:
        """Starts a program. An empty value in `env` removes that variable.

        With `shim`, the program is preloaded, and ACCEL_REQUIRE makes it fail without a daemon.
        """
        settings = {"ACCEL_SOCKET": str(self.socket)}
        if shim:
            settings |= {"LD_PRELOAD": str(self.build.shim), "ACCEL_REQUIRE": "1"}
            settings["ACCEL_TAKEOVER"] = self.takeover
            settings |= self.counting_shim() if self.counts_shims else {}
        settings |= env or {}

        # The parent-death signal ends the program if the lab itself dies of SIGKILL.
        launcher = ["setpriv", "--pdeathsig", "KILL", "ip", "netns", "exec", self.namespace]
        if self.cpu is not None:
            launcher += ["taskset", "--cpu-list", str(self.cpu)]
        # A shell that runs the lab in the background leaves SIGINT and SIGQUIT ignored.
        launcher += ["env", "--default-signal", f"--chdir={self.directory}"]
        launcher += ["--unset=NOTIFY_SOCKET"]
        launcher += [f"--unset={name}" for name in os.environ if name.startswith("ACCEL_")]
        launcher += [f"{name}={value}" for name, value in settings.items() if value]

        process = Process(launcher, command, self.directory / str(len(self.processes)))
        self.processes.append(process)
        return process

    def run(
        self,
        command: Command,
        *,
        shim: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> str:
        """Runs a program that must succeed, and returns its output."""
        return self.start(command, shim=shim, env=env).finish(timeout)

    def daemon_command(self, *options: str) -> list[str]:
        # An empty file shields the test from the machine's own configuration.
        config = self.directory / "empty.conf"
        config.touch()
        command = [str(self.build.acceld), "--socket", str(self.socket)]
        if "--config" not in options:
            command += ["--config", str(config)]
        if self.cpu is not None:
            command += ["--cpus", str(self.cpu)]
        return command + list(options)

    def start_daemon(self, *options: str) -> Daemon:
        """Starts acceld and waits until it serves."""
        self._daemon_options = options
        process = self.start(self.daemon_launcher + self.daemon_command(*options))
        self.daemon = Daemon(process, self.build, self.socket)
        self.daemon.wait_until_ready()
        return self.daemon

    def start_daemon_again(self) -> Daemon:
        """Replaces a daemon that has ended, with the same options."""
        return self.start_daemon(*self._daemon_options)

    def stats(self) -> Stats:
        if not self.daemon:
            raise LabError(f"{self.namespace} has no daemon")
        return self.daemon.stats()

    def daemon_pids(self) -> list[int]:
        return self.daemon.pids() if self.daemon else []

    def counting_shim(self) -> dict[str, str]:
        """The environment that `shim_counters` needs a program to have."""
        return {"ACCEL_STATS": str(self._shim_stats)}

    def _shim_reports(self) -> list[dict[str, Any]]:
        lines = self._shim_stats.read_text().splitlines() if self._shim_stats.exists() else []
        return [json.loads(line) for line in lines]

    def shim_programs(self) -> set[str]:
        """The names of the programs that ran under the shim and have exited."""
        return {line["program"] for line in self._shim_reports()}

    def shim_counters(self, process: Process) -> Stats:
        """The shim's counters of a program that has exited. Empty if it had no shim."""
        for line in self._shim_reports():
            if line.pop("pid") == process.pid:
                return {name: value for name, value in line.items() if isinstance(value, int)}
        return {}

    def wait_for_listener(self, port: int) -> None:
        """Waits, without connecting, until the kernel listens."""
        wait_for(
            lambda: _ip("netns", "exec", self.namespace, "ss", "-Hltn", f"sport = :{port}"),
            f"a listener on port {port} of {self.namespace}",
        )
