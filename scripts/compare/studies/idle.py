"""What a server costs while nobody asks it anything."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from .. import redis
from ..cpu import share_used
from ..load_client import LoadClient
from ..measure import counters, growth, hosts_for_run, require_carried
from ..workload import accelerated
from .study import ACCEL, Figure, Round, Sample

SETTLE_SECONDS = 0.3
# Redis wakes ten times a second, and a daemon's timers may be slower.
RUNS_IN_A_WATCH = 6


@dataclass(frozen=True)
class IdleRedis:
    description = "Redis with 1 connection that has fallen idle"
    caveat = "Idle: shares of one CPU, from the scheduler's clocks of the processes."
    figures = (
        Figure("redis_cpu", "CPU of Redis", ".3%"),
        Figure("daemons_cpu", "CPU of the daemons", ".3%"),
        Figure("cpu", "both together", ".3%", "under 1%"),
    )

    def samples(self, this: Round) -> Iterator[Sample]:
        for stack in this.stacks:
            with hosts_for_run(this.pair_maker(stack), this.settings) as (_, pair):
                before = counters(pair)
                server = redis.start_server(pair.server, shim=accelerated(pair.server))
                client = LoadClient(pair, redis.PORT, 1, ["--keys", "1"])
                client.totals()
                watched = [[server.pid], pair.server.daemon_pids()]
                time.sleep(SETTLE_SECONDS)
                own, daemons = share_used(watched, RUNS_IN_A_WATCH * this.settings.seconds)
                load, _requests = client.finish()
                grown = growth(before, counters(pair))
            values = {"redis_cpu": own, "cpu": own + daemons}
            if stack == ACCEL:
                require_carried([load], grown)
                values["daemons_cpu"] = daemons
            yield Sample(stack, values, grown)
