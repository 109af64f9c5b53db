"""Debian's redis-server under redis-benchmark, or under the load client of tests/bench/."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lab import Host, LabError, Pair, Process

from .load_client import checked_load
from .workload import Load, accelerated, plural, request_count, size_text, warm_up

PORT = 6379
SOCKET = "redis.sock"
APPEND_ONLY = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", "0")
APPEND_ONLY_FILES = "*.incr.aof"
# redis-benchmark's one key, and a value of its default size.
KEY, VALUE = "key:__rand_int__", "abc"


def _bulk(word: str) -> str:
    return f"${len(word)}\r\n{word}\r\n"


# The request and the reply, as they cross the wire.
EXCHANGES = {
    "GET": ("*2\r\n" + _bulk("GET") + _bulk(KEY), _bulk(VALUE)),
    "SET": ("*3\r\n" + _bulk("SET") + _bulk(KEY) + _bulk(VALUE), "+OK\r\n"),
}


def start_server(
    host: Host, *options: str, shim: bool, port: int = PORT, env: Mapping[str, str] | None = None
) -> Process:
    command = ["redis-server", "--port", str(port), "--protected-mode", "no", "--save", ""]
    process = host.start([*command, *options], shim=shim, env=env)
    process.wait_for_text("eady to accept connections")  # the message has "Ready" or "ready"
    return process


def append_only_file(directory: Path) -> Path:
    found = list(directory.glob(f"*/{APPEND_ONLY_FILES}"))
    if len(found) != 1:
        raise LabError(f"Redis wrote {len(found)} append-only files in {directory}, not one")
    return found[0]


@dataclass(frozen=True)
class Redis:
    command: str
    connections: int
    unix_socket: bool = False  # in place of TCP, where the two ends are one host

    @property
    def description(self) -> str:
        return f"Redis {self.command}, {plural(self.connections, 'connection')}"

    @property
    def caveat(self) -> str:
        return "redis-benchmark rounds latencies up to a step of 8 us."

    def prepare(self, pair: Pair) -> float:
        server, client = pair.ends
        options = ["--unixsocket", SOCKET] if self.unix_socket else []
        start_server(server, *options, shim=accelerated(server))
        client.run(
            ["redis-cli", "-e", *self._destination(pair), "SET", KEY, VALUE],
            shim=accelerated(client),
        )
        return warm_up(self, pair)

    def _destination(self, pair: Pair) -> list[str]:
        return ["-s", SOCKET] if self.unix_socket else ["-h", pair.server.address, "-p", str(PORT)]

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        requests = request_count(self.connections, seconds, rate)
        # With one thread, redis-benchmark stops its millisecond clock at the last reply. With
        # --threads it would notice the end only on a 250 ms timer, and understate the faster side.
        load = f"-t {self.command} -c {self.connections} -n {requests} -d {len(VALUE)}"
        output = pair.client.run(
            ["redis-benchmark", "--csv", *self._destination(pair), *load.split()],
            shim=accelerated(pair.client),
            timeout=30 + 10 * seconds,
        )
        rows = list(csv.DictReader(output.splitlines()))
        if len(rows) != 1:
            raise LabError(f"redis-benchmark printed no result:\n{output}")
        request, reply = EXCHANGES[self.command]
        return Load(
            requests=requests,
            # redis-benchmark gives the rate "inf" for a run of less than a millisecond.
            seconds=max(requests / float(rows[0]["rps"]), 0.001),
            p50_us=round(1000 * float(rows[0]["p50_latency_ms"])),
            p99_us=round(1000 * float(rows[0]["p99_latency_ms"])),
            connections=self.connections,
            bytes_to_server=requests * len(request),
            bytes_to_client=requests * len(reply),
        )


@dataclass(frozen=True)
class CheckedRedis:
    """Redis under the load client, which checks every answer, as redis-benchmark does not."""

    command: str
    size: int
    connections: int
    pipeline: int = 1  # GETs in one write, each of another key

    @property
    def description(self) -> str:
        piped = f", pipelined by {self.pipeline}" if self.pipeline > 1 else ""
        connections = plural(self.connections, "connection")
        return f"Redis {self.command} of {size_text(self.size)}{piped}, {connections}"

    @property
    def caveat(self) -> str:
        if self.pipeline > 1:
            return "In a pipeline each command is a request, and latency is the whole batch's."
        return "Where a value's size is given, every reply is compared, and each key is read back."

    def prepare(self, pair: Pair) -> float:
        start_server(pair.server, shim=accelerated(pair.server))
        return 0.0  # drive() warms up, and needs no rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        options = f"--size {self.size} --keys {self.pipeline} --pipeline {int(self.pipeline > 1)}"
        options += f" --gets {100 if self.command == 'GET' else 0}"
        load = checked_load(pair, PORT, seconds, self.connections, options)
        requests, untimed = (self.pipeline * n for n in (load.requests, load.untimed_requests))
        return replace(load, requests=requests, untimed_requests=untimed)
