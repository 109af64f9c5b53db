"""The hosts and programs of the soak, and what can be done to them."""

import collections
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from compare import nginx
from lab import (
    MIRROR,
    Daemon,
    Host,
    Lab,
    LabError,
    Process,
    add_mirror,
    share_link,
    veth_pair,
    wait_for,
)

from . import traffic

REDIS_PORT, HTTP_PORT, ECHO_PORT, VICTIM_PORT = 6379, 80, 7000, 7001
REDIS = ["/usr/bin/redis-server", "--protected-mode", "no", "--save", "", "--loglevel", "warning"]
# acceld closes its unused stock of sockets within this time (slowpath/net/socket_stock.c).
STOCK_SECONDS = 1.5


@dataclass
class Load:
    """A client. On the server's host it runs under accel, and connects through the mirror."""

    kind: str
    host: Host
    port: int
    rate: float
    process: Process
    pauses: int = 0

    def finished(self) -> int:
        lines = self.process.output.split("\n")[:-1]
        return int(lines[-1].split()[0]) if lines else 0


class Site:
    def __init__(self, lab: Lab, rate: float) -> None:
        self.server, self.client = add_mirror(veth_pair(lab)).ends
        self.client.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
        self.daemon: Daemon = share_link(self.server, "--time-wait", "1")
        self._seeds = iter(range(1, sys.maxsize))
        self._earlier: collections.Counter[str] = collections.Counter()
        self._retired: list[Load] = []
        self._caused: collections.Counter[str] = collections.Counter()

        for size in traffic.PAGE_SIZES:
            (self.server.directory / str(size)).write_bytes(traffic.page(size))
        web = nginx.configure(self.server.directory, f"server {{ listen {HTTP_PORT}; root .; }}", 2)
        self.servers = {
            "redis": self.server.start([*REDIS, "--bind", self.server.address], shim=True),
            "nginx": self.server.start(web, shim=True),
            "forking server": self._start("fork", self.server, ECHO_PORT),
        }
        # kill_programs() kills this server, and its client, which must be the last of `loads`.
        self._victim_server = self._start("fork", self.server, VICTIM_PORT)
        for port in (REDIS_PORT, HTTP_PORT, ECHO_PORT, VICTIM_PORT):
            self.server.wait_for_listener(port)
        self.loads = [
            self._load("redis", self.server, REDIS_PORT, 0.3 * rate),
            self._load("redis", self.client, REDIS_PORT, 0.35 * rate),
            self._load("http", self.client, HTTP_PORT, 0.35 * rate),
            self._load("lasting_redis", self.client, REDIS_PORT, 40),
            self._load("echo", self.client, ECHO_PORT, 10),
            self._load("echo", self.server, VICTIM_PORT, 10),
        ]

    def _start(self, kind: str, host: Host, port: int, rate: float = 0) -> Process:
        address = MIRROR if host is self.server and kind != "fork" else self.server.address
        arguments = [kind, address, str(port), str(rate), str(next(self._seeds))]
        command = [sys.executable, "-I", traffic.__file__, *arguments]
        return host.start(command, shim=host is self.server)

    def _load(self, kind: str, host: Host, port: int, rate: float) -> Load:
        return Load(kind, host, port, rate, self._start(kind, host, port, rate))

    def require_health(self) -> None:
        processes = [*self.servers.values(), self._victim_server, self.daemon.process]
        for process in processes + [load.process for load in self.loads]:
            process.require_running()

    def require_no_other_faults(self) -> None:
        stats = self.totals()
        for name in (
            "fastpath_restarts",
            "fastpath_hangs",
            "connections_faulted",
            "connections_timed_out",
            "hand_back_failures",
        ):
            if stats[name] != self._caused[name]:
                raise LabError(f"{name} is {stats[name]}, and the soak caused {self._caused[name]}")

    def totals(self) -> collections.Counter[str]:
        """The counters, added up over every acceld so far."""
        return self._earlier + collections.Counter(self.daemon.stats())

    def connections(self) -> tuple[int, int]:
        """How many connections the clients checked, and at least how many accel carried."""
        counts = [(load, load.finished()) for load in self.loads + self._retired]
        checked = sum(count for _, count in counts)
        ends = checked + sum(count for load, count in counts if load.host is self.server)
        return checked, checked - max(ends - self.totals()["connections_opened"], 0)

    def pause(self) -> None:
        """Pauses the clients, and waits until short connections and forked children are gone."""
        for load in self.loads:
            load.process.tell("\n")
            load.pauses += 1

        def is_quiet() -> bool:
            self.require_health()
            if any(load.process.output.count("paused") < load.pauses for load in self.loads):
                return False
            stats = self.daemon.stats()
            return (
                stats["connections"] <= traffic.LONG_CONNECTIONS
                and not stats["ports_reserved"]
                # nginx's master waits for no socket, and so does not rejoin after a restart.
                and stats["processes"] <= stats["programs"] + len(self._nginx_workers())
            )

        try:
            what = "closed connections and ended processes to go"
            wait_for(is_quiet, what, traffic.TIMEOUT_SECONDS)
        except LabError as error:
            counters = {name: value for name, value in self.daemon.stats().items() if value}
            raise LabError(f"{error}; the counters are {counters}") from None
        time.sleep(STOCK_SECONDS)
        # Redis's allocator would otherwise keep megabytes of freed pages for a while.
        self._tell_redis("MEMORY", "PURGE")

    def _tell_redis(self, *words: str) -> None:
        self.client.run(["/usr/bin/redis-cli", "-h", self.server.address, *words])

    def resume(self) -> None:
        for load in self.loads:
            load.process.tell("\n")

    def _nginx_workers(self) -> list[int]:
        pid = self.servers["nginx"].pid
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def lasting_programs(self) -> dict[str, list[int]]:
        pids = {name: [process.pid] for name, process in self.servers.items()}
        pids["nginx"] += self._nginx_workers()
        return pids | {"client": [self.loads[0].process.pid]}

    def _replace_fast_path(self, number: int) -> None:
        before = self.daemon.stats()
        os.kill(before["fastpath_pid"], number)
        self._caused["fastpath_restarts"] += 1
        restarts = before["fastpath_restarts"] + 1
        self.daemon.wait_for_stats(traffic.TIMEOUT_SECONDS, fastpath_restarts=restarts, link_up=1)
        self.daemon.wait_until_ready()

    def kill_fast_path(self) -> None:
        self._replace_fast_path(signal.SIGKILL)

    def hang_fast_path(self) -> None:
        self._caused["fastpath_hangs"] += 1
        self._replace_fast_path(signal.SIGSTOP)

    def restart_acceld(self) -> None:
        self._earlier = self.totals()
        self.daemon.stop()
        self.daemon = self.server.start_daemon_again()
        self.daemon.wait_for_stats(link_up=1)

    def reload_acceld(self) -> None:
        reloads = self.daemon.stats()["reloads"] + 1
        self.daemon.process.send_signal(signal.SIGHUP)
        self.daemon.wait_for_stats(reloads=reloads)

    def kill_programs(self) -> None:
        """Kills a server and its client, both under accel, in mid-work, and starts new ones."""
        victim = self.loads.pop()
        victim.process.require_running()
        victim.process.kill()
        self._victim_server.kill()
        self._retired.append(victim)
        listing = ["ss", "-Hltn", f"sport = :{VICTIM_PORT}"]
        wait_for(lambda: not self.server.run(listing), "its children to close the listener")
        self._victim_server = self._start("fork", self.server, VICTIM_PORT)
        self.server.wait_for_listener(VICTIM_PORT)
        self.loads.append(self._load(victim.kind, victim.host, victim.port, victim.rate))

    def fork_redis(self) -> None:
        self._tell_redis("BGSAVE")
