"""The load client of tests/bench/, applying load in turns on connections that stay open."""

import enum
from collections.abc import Sequence

from lab import Pair

from .turns import Totals, TurnTaker
from .workload import Load, accelerated

WARM_UP_SECONDS = 0.2


class Sending(enum.Enum):
    """The client's copy into its socket can make it the limit. Each stack has a way round it."""

    COPY = "copies its payloads"
    SENDFILE = "uses sendfile, which spares it a copy on Linux"
    RECYCLE = "sends bytes that it once received, which spares it a copy on accel"


def load_of(totals: Totals, connections: int) -> Load:
    """From one of the client's reports."""
    return Load(
        requests=totals["requests"],
        seconds=totals["seconds"],
        p50_us=totals["p50_us"],
        p99_us=totals["p99_us"],
        connections=connections,
        bytes_to_server=totals["bytes_sent"],
        bytes_to_client=totals["bytes_received"],
    )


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
        """Starts to connect and to warm the server up. `totals` waits for that.

        With no `sending` it copies, and its shim has the default settings.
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
        self.connections = connections

    def finish(self) -> tuple[Load, int]:
        """Returns the load, and the number of requests with the untimed ones.

        The load's bytes include those of the untimed requests too.
        """
        totals = self.end()
        return load_of(totals, self.connections), totals["all_requests"]
