"""Latency at a fixed rate, where a slow reply does not hold back the next request."""

from dataclasses import dataclass

from ..columns import Column
from ..echo import MESSAGE_BYTES, SmallEcho
from ..load_client import CHECKED_WARM_UP_MS, load_of
from ..measure import Round, Sample
from ..scenario import Figure
from .study import Study

CONNECTIONS = 50


@dataclass(frozen=True)
class OpenLoop(Study):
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

    def sample(self, this: Round, column: Column) -> Sample:
        echo = SmallEcho(CONNECTIONS)
        with this.hosts(column) as hosts:
            echo.prepare(hosts.pair)
            hosts.reset_counters()
            options = f"--rate {self.rate} --warm-up-ms {CHECKED_WARM_UP_MS}"
            totals = echo.run_client(hosts.pair, this.settings.seconds, options)
            load = load_of(totals)
            counters = hosts.checked_counters([load])
        values = {key: totals[key] for key in ("p50_us", "p99_us", "p999_us")}
        return Sample(column, values | {"answered_per_second": load.rate}, counters)
