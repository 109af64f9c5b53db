"""Bulk streams from iperf3. A megabit stands for a request."""

import json
import math
from dataclasses import dataclass, replace

from lab import LabError, Pair, Process, wait_for

from .workload import Load, accelerated, plural

PORT = 5201
RIVALS_PORT = 5202
BYTES_IN_A_MEGABIT = 125_000
# Long enough for many of CUBIC's cycles, from one loss to the next, on the bottleneck.
CONTEST_SECONDS = 10
LEAD_IN_BYTES = "16M"
LISTENING = "Server listening"


def _serve(pair: Pair, port: int, shim: bool) -> Process:
    command = ["iperf3", "--server", "--forceflush", "--interval", "0", "--port", str(port)]
    server = pair.server.start(command, shim=shim)
    server.wait_for_text(LISTENING)
    return server


@dataclass(frozen=True)
class Bulk:
    flows: int
    server_sends: bool

    @property
    def description(self) -> str:
        direction = "from" if self.server_sends else "to"
        return f"iperf3, {plural(self.flows, 'flow')} {direction} the server"

    @property
    def caveat(self) -> str:
        return "iperf3 runs for whole seconds. Its request is a megabit: read requests/s as Mbit/s."

    def prepare(self, pair: Pair) -> float:
        _serve(pair, PORT, accelerated(pair.server))
        return 0

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        return self._finish(self._start(pair, PORT, seconds), seconds)

    def _start(self, pair: Pair, port: int, seconds: float) -> Process:
        options = f"--port {port} --parallel {self.flows} --time {math.ceil(seconds)}"
        options += " --congestion cubic --interval 0 --json" + " --reverse" * self.server_sends
        command = ["iperf3", "--client", pair.server.address, *options.split()]
        return pair.client.start(command, shim=accelerated(pair.client))

    def _finish(self, client: Process, seconds: float) -> Load:
        report = json.loads(client.finish(30 + seconds))
        if "error" in report:
            raise LabError(f"iperf3: {report['error']}")
        arrived = report["end"]["sum_received"]
        if arrived["bytes"] < BYTES_IN_A_MEGABIT:
            raise LabError(f"iperf3 moved only {arrived['bytes']} bytes")
        return Load(
            requests=arrived["bytes"] // BYTES_IN_A_MEGABIT,
            seconds=arrived["seconds"],
            p50_us=None,
            p99_us=None,
            connections=self.flows,
            bytes_to_server=0 if self.server_sends else arrived["bytes"],
            bytes_to_client=arrived["bytes"] if self.server_sends else 0,
        )


@dataclass(frozen=True)
class LedInBulk(Bulk):
    """The server first receives another stream. On a port, acceld then opens the timed flows.

    A flow that is losing packets is seldom idle enough for a takeover.
    """

    def prepare(self, pair: Pair) -> float:
        server = _serve(pair, PORT, accelerated(pair.server))
        options = ["--port", str(PORT), "--bytes", LEAD_IN_BYTES]
        pair.client.run(["iperf3", "--client", pair.server.address, *options])
        wait_for(lambda: server.output.count(LISTENING) > 1, "iperf3 to listen again")
        return 0


@dataclass(frozen=True)
class Contest(LedInBulk):
    """Bulk flows that compete with as many rival flows, which always use the kernel's TCP."""

    @property
    def description(self) -> str:
        return f"{super().description}, beside as many on Linux"

    @property
    def caveat(self) -> str:
        return (
            f"A bottleneck's run lasts {CONTEST_SECONDS} s or more. "
            "Share: of the megabits that arrived, the part that was not the rival's."
        )

    def prepare(self, pair: Pair) -> float:
        _serve(pair, RIVALS_PORT, shim=False)
        return super().prepare(pair)

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        seconds = max(seconds, CONTEST_SECONDS)
        clients = [self._start(pair, port, seconds) for port in (PORT, RIVALS_PORT)]
        ours, rivals = (self._finish(client, seconds) for client in clients)
        return replace(ours, share=ours.rate / (ours.rate + rivals.rate))
