"""The echo server of tests/bench/ under its load client."""

from dataclasses import dataclass, replace

from lab import Host, Pair, Process

from .load_client import checked_load, load_of, run_load_client
from .turns import Totals
from .workload import ALL_KERNEL, MOSTLY_KERNEL, WARM_UP_SECONDS, Load, accelerated, plural
from .workload import size_text

PORT = 7000
MESSAGE_BYTES = 64
# The client times one request in this many. To time all would be a tenth of its work on accel.
TIME_EVERY = 7
CLIENT_OPTIONS = f"--size {MESSAGE_BYTES} --time-every {TIME_EVERY}"
# The usual sysctls of a busy client. Without them, TIME_WAIT takes all ephemeral ports in seconds.
PORT_REUSE = {"net.ipv4.tcp_tw_reuse": "1", "net.ipv4.ip_local_port_range": "1024 65535"}
PORT_REUSE_NOTE = "on both stacks the hosts have {}.".format(
    " and ".join(f"{name}={value}" for name, value in PORT_REUSE.items())
)


def start_server(host: Host, port: int = PORT, size: int = MESSAGE_BYTES) -> Process:
    program = host.build.bench_program("echo-server")
    options = f"--size {size} {host.address} {port}"
    process = host.start([program, *options.split()], shim=accelerated(host))
    process.wait_for_text("listening")
    return process


@dataclass(frozen=True)
class SmallEcho:
    connections: int

    @property
    def description(self) -> str:
        return f"echo, {MESSAGE_BYTES} bytes, {plural(self.connections, 'connection')}"

    @property
    def caveat(self) -> str:
        return f"The echo's client compares every byte, and times one request in {TIME_EVERY}."

    def prepare(self, pair: Pair) -> float:
        start_server(pair.server)
        return self.drive(pair, WARM_UP_SECONDS, 0).rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        return load_of(self.run_client(pair, seconds))

    def run_client(
        self, pair: Pair, seconds: float, more: str = "", counting: bool = False
    ) -> Totals:
        options = f"{CLIENT_OPTIONS} --connections {self.connections} --warm-up-ms 0 {more}"
        return run_load_client(pair, PORT, seconds, options, counting)


@dataclass(frozen=True)
class Connect(SmallEcho):
    """Short connections. The client closes first, so it has the TIME_WAIT."""

    requests_each: int = 1

    @property
    def description(self) -> str:
        times = f" {self.requests_each} times" if self.requests_each > 1 else ""
        return f"connect, echo {MESSAGE_BYTES} bytes{times} and close, {self.connections} at a time"

    @property
    def caveat(self) -> str:
        return f"connect: {PORT_REUSE_NOTE}"

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        totals = self.run_client(pair, seconds, f"--reconnect {self.requests_each}", counting=True)
        direct = ALL_KERNEL if self.requests_each == 1 else MOSTLY_KERNEL
        return replace(load_of(totals), direct=direct)


@dataclass(frozen=True)
class LargeEcho:
    size: int
    connections: int
    caveat = "The client of large echoes compares every byte."

    @property
    def description(self) -> str:
        return f"echo, {size_text(self.size)}, {plural(self.connections, 'connection')}"

    def prepare(self, pair: Pair) -> float:
        start_server(pair.server, size=self.size)
        return 0.0  # drive() warms up, and needs no rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        return checked_load(pair, PORT, seconds, self.connections, f"--size {self.size}")
