"""The fast path's own cost, from tests/bench/fastpath_alone.c."""

import json

from lab import Build, Lab

from ..columns import ACCEL, Column
from ..measure import Round, Sample
from ..scenario import Figure
from ..turns import Totals
from .study import Study

FLOWS = (1, 1_000, 64_000)


class FastPathAlone(Study):
    columns = (ACCEL,)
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

    def sample(self, this: Round, column: Column) -> Sample:
        with Lab(column.build) as lab:
            host = lab.host("alone", this.settings.cpus[0])
            # This program contains the fast path, so under --against each build runs its own.
            program = Build.in_directory(lab.build.directory).bench_program("fastpath-alone")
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
        return Sample(column, values, runs)
