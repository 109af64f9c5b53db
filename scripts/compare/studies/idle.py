"""What a server costs while nobody asks it anything."""

import time

from .. import redis
from ..columns import Column
from ..cpu import fractions_used
from ..load_client import LoadClient
from ..measure import Round, Sample
from ..scenario import Figure
from ..workload import accelerated
from .study import Study

SETTLE_SECONDS = 0.3
# The CPU time is watched for this many times --seconds. Redis wakes only ten times a second, and a
# daemon's timers may be slower.
WATCHED_RUNS = 6


class IdleRedis(Study):
    description = "Redis with 1 connection that has fallen idle"
    caveat = "Idle: shares of one CPU, from the scheduler's clocks of the processes."
    figures = (
        Figure("redis_cpu", "CPU of Redis", ".3%"),
        Figure("daemons_cpu", "CPU of the daemons", ".3%"),
        Figure("cpu", "both together", ".3%", "under 1%"),
    )

    def sample(self, this: Round, column: Column) -> Sample:
        with this.hosts(column) as hosts:
            pair = hosts.pair
            server = redis.start_server(pair.server, shim=accelerated(pair.server))
            client = LoadClient(pair, redis.PORT, 1, ["--keys", "1"])
            client.totals()
            watched = [[server.pid], pair.server.daemon_pids()]
            time.sleep(SETTLE_SECONDS)
            own, daemons = fractions_used(watched, WATCHED_RUNS * this.settings.seconds)
            counters = hosts.checked_counters([client.finish()[0]])
        values = {"redis_cpu": own, "cpu": own + daemons}
        if column.on_accel:
            values["daemons_cpu"] = daemons
        return Sample(column, values, counters)
