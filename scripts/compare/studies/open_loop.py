"""Latency at a fixed rate, where a slow reply does not hold back the next request."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..echo import MESSAGE_BYTES, SmallEcho
from ..load_client import load_of
from ..measure import counters, growth, hosts_for_run, require_carried
from .study import ACCEL, Figure, Round, Sample

CONNECTIONS = 50


@dataclass(frozen=True)
class OpenLoop:
    rate: int
    caveat = (
        "Open loop: requests fall due at random times, and latency counts from then. "
        "Below 1x, accel's is the shorter."
    )
    figures = (
        Figure("answered_per_second", "requests/s answered", compared=False),
        Figure("p50_us", "p50 us", ",.1f"),
        Figure("p99_us", "p99 us", ",.1f"),
        Figure("p999_us", "p99.9 us", ",.1f"),
    )

    @property
    def description(self) -> str:
        return f"echo, {MESSAGE_BYTES} bytes, {self.rate:,} requests/s, {CONNECTIONS} connections"

    def samples(self, this: Round) -> Iterator[Sample]:
        echo = SmallEcho(CONNECTIONS)
        for stack in this.stacks:
            with hosts_for_run(this.pair_maker(stack), this.settings) as (_, pair):
                echo.prepare(pair)
                before = counters(pair)
                totals = echo.run_client(pair, this.settings.seconds, f"--rate {self.rate}")
                grown = growth(before, counters(pair))
            load = load_of(totals, CONNECTIONS)
            if stack == ACCEL:
                require_carried([load], grown)
            values = {key: totals[key] for key in ("p50_us", "p99_us", "p999_us")}
            yield Sample(stack, values | {"answered_per_second": load.rate}, grown)
