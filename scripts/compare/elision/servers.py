"""The servers, and what the load client asks of each."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from lab import Host, Lab, LabError, Process

from .. import redis
from ..columns import Column
from ..workload import size_text


@dataclass(frozen=True)
class Started:
    process: Process
    tidy: Callable[[], None] = lambda: None  # called between turns, and not timed


@dataclass(frozen=True)
class Launch:
    """Where and how one server is to run."""

    lab: Lab
    host: Host
    port: int
    column: Column
    env: Mapping[str, str]


class Server(Protocol):
    @property
    def size(self) -> int:
        """The bytes of one request's payload."""

    @property
    def connections(self) -> int:
        ...

    @property
    def description(self) -> str:
        ...

    @property
    def uses_jemalloc(self) -> bool:
        ...

    def avoidable_copies(self, column: Column) -> int | None:
        """How often the server and the shim copy each payload without elision, if known."""

    def client_options(self) -> list[str]:
        ...

    def start(self, launch: Launch) -> Started:
        ...


@dataclass(frozen=True)
class Echo:
    size: int
    copies: int
    touched_percent: int = 0
    connections: int = 8
    uses_jemalloc = False

    @property
    def description(self) -> str:
        copies = "1 copy" if self.copies == 1 else f"{self.copies} copies"
        touched = f", {self.touched_percent}% read" if self.touched_percent else ""
        return f"echo, {size_text(self.size)}, {copies}{touched}, {self.connections} connections"

    def avoidable_copies(self, column: Column) -> int | None:
        # On accel the shim adds two copies: out of the receive chunks, and into the send chunks.
        return self.copies + 2 * column.on_accel

    def client_options(self) -> list[str]:
        return ["--size", str(self.size)]

    def start(self, launch: Launch) -> Started:
        program = launch.host.build.bench_program("echo-server")
        options = f"--size {self.size} --copies {self.copies} --touch {self.touched_percent}"
        options += f" {launch.host.address} {launch.port}"
        command = [str(program), *options.split()]
        process = launch.host.start(command, shim=launch.column.shim, env=launch.env)
        process.wait_for_text("listening")
        return Started(process)


@dataclass(frozen=True)
class RedisValues:
    size: int
    get_percent: int = 0
    append_only: bool = False
    connections: int = 8
    keys: int = 4  # for each connection
    uses_jemalloc = True

    @property
    def description(self) -> str:
        mix = f"{self.get_percent}% GET and the rest SET"
        commands = {0: "SET", 100: "GET"}.get(self.get_percent, mix)
        file = ", append-only file on tmpfs" if self.append_only else ""
        return (
            f"Redis {commands}, {size_text(self.size)}{file}, "
            f"{self.connections * self.keys} keys, {self.connections} connections"
        )

    def avoidable_copies(self, column: Column) -> int | None:
        return None

    def client_options(self) -> list[str]:
        return f"--size {self.size} --keys {self.keys} --gets {self.get_percent}".split()

    def start(self, launch: Launch) -> Started:
        directory = launch.lab.memory_directory()
        options = ["--dir", str(directory), *(redis.APPEND_ONLY if self.append_only else ())]
        process = redis.start_server(
            launch.host, *options, shim=launch.column.shim, port=launch.port, env=launch.env
        )
        _require_malloc_options(launch)
        if self.append_only:
            # The file grows by a gigabyte a second. Redis only appends, so it can be emptied.
            return Started(process, lambda: os.truncate(redis.append_only_file(directory), 0))
        return Started(process)


def _require_malloc_options(launch: Launch) -> None:
    """Checks that jemalloc took the options. A Redis with another allocator would ignore them."""
    for name, value in launch.column.malloc_options.items():
        report = launch.host.run(["redis-cli", "-p", launch.port, "MEMORY", "MALLOC-STATS"])
        if f"opt.{name}: {value}" not in report:
            raise LabError(f"Redis's allocator did not take the option {name}:{value}")
