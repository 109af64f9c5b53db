"""What the shim costs a program that accel does not serve.

The effect is a few percent. The machine's speed drifts by more within a second, and two starts of
one program differ by as much, because of their memory layout. So there are many samples, and each
pair of them comes from a short match: two new processes that take alternating turns.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab import LabError, Pair, Process, Stats

from .. import redis
from ..columns import LINUX, Column
from ..cpu import seconds_used
from ..load_client import LoadClient
from ..measure import THROUGHPUT, Round, Sample
from ..scenario import Figure
from ..turns import TurnTaker, balanced, take_turn
from .study import Study

TURN_SECONDS = 0.01
TURNS = 6
CONNECTIONS = 50
AIM = "0.98x or more"


@dataclass(frozen=True)
class _Side:
    program: Process  # the process that is measured, with or without the shim
    driver: TurnTaker  # the process that takes the turns: the program itself, or its client


class _Unserved(Study):
    caveat = (
        f"unserved: a sample is two new processes that take {TURNS} turns each, "
        f"of {1000 * TURN_SECONDS:g} ms, in the order A B B A."
    )
    preloads = True

    @abstractmethod
    def _start(self, pair: Pair, number: int, shim: bool, env: dict[str, str]) -> _Side:
        ...

    def _finish(self, side: _Side) -> None:
        side.driver.end()

    def _require_unserved(self, pair: Pair, side: _Side) -> Stats:
        counted = pair.server.shim_counters(side.program)
        if not counted:
            raise LabError(f"`{side.program.title}` did not run under the shim")
        if any(counted[name] for name in ("connections_accelerated", "rx_bytes", "tx_bytes")):
            raise LabError(f"accel served `{side.program.title}`: the shim counted {counted}")
        return counted

    def samples(self, this: Round) -> Iterator[Sample]:
        matches = 2 * max(round(this.settings.seconds / (2 * TURNS * TURN_SECONDS)), 1)
        with this.hosts(LINUX) as hosts:
            for match in range(matches):
                yield from self._match(hosts.pair, self.order(this.columns, match), 2 * match)

    def _match(self, pair: Pair, columns: Sequence[Column], first_number: int) -> Iterator[Sample]:
        preloaded = [column.shim and self.preloads for column in columns]
        sides = []
        for number, (column, shim) in enumerate(zip(columns, preloaded), start=first_number):
            env = pair.server.counting_shim() | {"ACCEL_REQUIRE": ""}
            if shim and column.build:
                env["LD_PRELOAD"] = str(column.build.shim)
            sides.append(self._start(pair, number, shim, env))
            sides[-1].driver.totals()
        before = [seconds_used([side.program.pid]) for side in sides]
        for side in balanced(sides, TURNS):
            take_turn([side.driver], TURN_SECONDS)
        for column, shim, side, used in zip(columns, preloaded, sides, before):
            totals = side.driver.totals()
            values = {
                THROUGHPUT: totals["requests"] / totals["seconds"],
                "cpu_us": 1e6 * (seconds_used([side.program.pid]) - used) / totals["requests"],
            }
            self._finish(side)
            counted = {"shim": self._require_unserved(pair, side)} if shim else {}
            yield Sample(column, values, counted)


class UnservedRedis(_Unserved):
    description = f"Redis on kernel sockets, GET and SET, {CONNECTIONS} connections"
    figures = (
        Figure(THROUGHPUT, "requests/s", aim=AIM),
        Figure("cpu_us", "Redis's CPU us/request", ".2f"),
    )

    def _start(self, pair: Pair, number: int, shim: bool, env: dict[str, str]) -> _Side:
        port = redis.PORT + number
        server = redis.start_server(pair.server, shim=shim, port=port, env=env)
        options = "--keys 1 --gets 50 --warm-up-ms 20".split()
        return _Side(server, LoadClient(pair, port, CONNECTIONS, options))

    def _finish(self, side: _Side) -> None:
        super()._finish(side)
        side.program.stop()


@dataclass(frozen=True)
class Chores(_Unserved):
    """The program tests/bench/chores.c, which uses no sockets."""

    work: str
    options: str
    preloads: bool = True

    @property
    def description(self) -> str:
        return self.work

    @property
    def figures(self) -> Sequence[Figure]:
        return (Figure(THROUGHPUT, "jobs/s", aim=AIM if self.preloads else "1x"),)

    def _start(self, pair: Pair, number: int, shim: bool, env: dict[str, str]) -> _Side:
        program = pair.server.build.bench_program("chores")
        process = pair.server.start([program, *self.options.split()], shim=shim, env=env)
        return _Side(process, TurnTaker(process))


@dataclass(frozen=True)
class Starts(Chores):
    def _require_unserved(self, pair: Pair, side: _Side) -> Stats:
        if "true" not in pair.server.shim_programs():
            raise LabError("the programs that were started did not run under the shim")
        return super()._require_unserved(pair, side)
