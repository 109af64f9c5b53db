"""The fast path's own cost, from tests/bench/fastpath_alone.c."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from lab import Lab

from ..turns import Totals
from .study import ACCEL, Figure, Round, Sample

FLOWS = (1, 1_000, 64_000)


@dataclass(frozen=True)
class FastPathAlone:
    description = "the fast path alone, in nanoseconds a packet"
    caveat = (
        "fastpath: a request and its reply are two packets, and acknowledgements that go alone "
        "count too. A full segment's time includes its share of them."
    )
    figures = (
        *(Figure(f"echo_{flows}_ns", f"ns/packet, 64 bytes, flows: {flows:,}") for flows in FLOWS),
        *(Figure(f"echo_{n}_request_ns", f"ns/request, 64 bytes, flows: {n:,}") for n in FLOWS),
        Figure("segment_in_ns", "ns/packet, full segments in"),
        Figure("segment_out_ns", "ns/packet, full segments out"),
    )

    def samples(self, this: Round) -> Iterator[Sample]:
        with Lab() as lab:
            host = lab.host("alone", this.settings.cpus[0])
            program = host.build.bench_program("fastpath-alone")
            command = [str(program), "--run-ms", str(round(1000 * this.settings.seconds))]
            options = {f"echo_{flows}": ["--flows", str(flows)] for flows in FLOWS}
            runs: dict[str, Totals] = {
                name: json.loads(host.run(command + more, timeout=60 + this.settings.seconds))
                for name, more in (options | {"stream": ["--stream", "1"]}).items()
            }
        values = {f"{name}_ns": runs[name]["server_ns_per_packet"] for name in options}
        values |= {f"{name}_request_ns": runs[name]["server_ns_per_request"] for name in options}
        values["segment_in_ns"] = runs["stream"]["server_ns_per_packet"]
        values["segment_out_ns"] = runs["stream"]["client_ns_per_packet"]
        yield Sample(ACCEL, values, runs)
