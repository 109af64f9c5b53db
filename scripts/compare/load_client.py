"""The load client of tests/bench/, applying load in turns on connections that stay open."""

import enum
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from lab import Pair, wait_for

from .workload import Load, accelerated

WARM_UP_MS = 200


class Sending(enum.Enum):
    """The client's copy into its socket can make it the limit. Each stack has a way round it."""

    COPY = "copies its payloads"
    SENDFILE = "uses sendfile, which spares it a copy on Linux"
    RECYCLE = "sends bytes that it once received, which spares it a copy on accel"


def load_of(totals: Mapping[str, Any], connections: int) -> Load:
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


class LoadClient:
    def __init__(
        self, pair: Pair, port: int, connections: int, options: Sequence[str], sending: Sending
    ) -> None:
        """Connects and warms the server up."""
        host = pair.client
        program = host.build.bench_program("load-client")
        common = f"--connections {connections} --warm-up-ms {WARM_UP_MS} --run-ms 0"
        if sending != Sending.COPY:
            common += f" --{sending.name.lower()} 1"
        elide = "force" if sending == Sending.RECYCLE else "0"
        self.process = host.start(
            [program, *common.split(), *options, pair.server.address, port],
            shim=accelerated(host),
            env={"ACCEL_ELIDE": elide} | host.counting_shim(),
        )
        self._connections = connections
        self._reports = 0
        self._await_report()

    def _await_report(self) -> None:
        def printed() -> bool:
            self.process.require_running()
            return self.process.output.count("\n") > self._reports

        wait_for(printed, f"a report from `{self.process.title}`")
        self._reports += 1

    def apply(self, seconds: float) -> None:
        self.process.tell(f"{round(1000 * seconds)}\n")
        time.sleep(seconds)  # looking sooner would only disturb the CPUs
        self._await_report()

    def finish(self) -> tuple[Load, int]:
        """Returns the load, and the number of requests with the untimed ones.

        The load's bytes include those of the untimed requests too.
        """
        self.process.tell("0\n")
        totals: dict[str, Any] = json.loads(self.process.finish().splitlines()[-1])
        return load_of(totals, self._connections), totals["all_requests"]
