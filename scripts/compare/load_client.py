"""The load client of tests/bench/, applying load in turns on connections that stay open."""

import enum
import json
from collections.abc import Sequence
from dataclasses import replace

from lab import Pair

from .turns import Totals, TurnTaker
from .workload import Load, accelerated

WARM_UP_SECONDS = 0.2
CHECKED_WARM_UP_MS = 100
# On a port, acceld opens a process's connections itself once one of them has been taken over, and a
# listener follows after one more accept. A client with this option has both behind it before it
# opens the rest, stores values or receives the payloads that it recycles. Those are then accel's
# from their first byte.
LEAD_IN = ("--lead-in-ms", "50")


class Sending(enum.Enum):
    """How the client sends. Its copy into the socket can make it the bottleneck of a run."""

    COPY = "copies its payloads"
    SENDFILE = "uses sendfile, which spares it a copy on Linux"
    RECYCLE = "sends bytes that it once received, which spares it a copy on accel"


def load_of(totals: Totals) -> Load:
    """Converts one of the client's reports."""
    return Load(
        requests=totals["requests"],
        seconds=totals["seconds"],
        p50_us=totals["p50_us"],
        p99_us=totals["p99_us"],
        connections=totals["connections"],
        bytes_to_server=totals["bytes_sent"],
        bytes_to_client=totals["bytes_received"],
        client_shim=totals.get("shim", {}),
    )


def run_load_client(
    pair: Pair, port: int, seconds: float, options: str, counting: bool = False
) -> Totals:
    """One run from start to end. `options` must set the length of its warm-up.

    With `counting`, the totals have the counters of the client's shim, which cost it a little time.
    """
    host = pair.client
    options += f" --run-ms {round(1000 * seconds)} {pair.server.address} {port}"
    process = host.start(
        [host.build.bench_program("load-client"), *options.split()],
        shim=accelerated(host),
        env=host.counting_shim() if counting else None,
    )
    totals: Totals = json.loads(process.finish(60 + seconds).splitlines()[-1])
    return totals | {"shim": host.shim_counters(process)}


def checked_load(pair: Pair, port: int, seconds: float, connections: int, options: str) -> Load:
    """A run on connections that have been warmed up, with every byte of every reply compared."""
    options += f" --connections {connections} --check-every 1 --warm-up-ms {CHECKED_WARM_UP_MS}"
    totals = run_load_client(pair, port, seconds, options)
    untimed = totals["all_requests"] - totals["requests"]
    return replace(load_of(totals), untimed_requests=untimed)


class LoadClient(TurnTaker):
    def __init__(
        self,
        pair: Pair,
        port: int,
        connections: int,
        options: Sequence[str],
        sending: Sending | None = None,
        warm_up_seconds: float = WARM_UP_SECONDS,
    ) -> None:
        """Starts the client, which connects and warms the server up. `totals` waits for that.

        If `sending` is None, the client copies its payloads, and its shim has default settings.
        """
        host = pair.client
        program = host.build.bench_program("load-client")
        common = f"--connections {connections} --warm-up-ms {1000 * warm_up_seconds:.0f} --run-ms 0"
        env = host.counting_shim()
        if sending:
            env["ACCEL_ELIDE"] = "force" if sending == Sending.RECYCLE else "0"
        if sending and sending != Sending.COPY:
            common += f" --{sending.name.lower()} 1"
        process = host.start(
            [program, *common.split(), *options, pair.server.address, port],
            shim=accelerated(host),
            env=env,
        )
        super().__init__(process)
        self._host = host

    def finish(self) -> tuple[Load, int]:
        """Ends the client. Returns the load, and the count of all requests, timed or not.

        The load's bytes include those of the untimed requests too.
        """
        totals = self.end()
        totals["shim"] = self._host.shim_counters(self.process)
        return load_of(totals), totals["all_requests"]
