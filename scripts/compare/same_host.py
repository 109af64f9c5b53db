"""One workload inside one host, on direct connections and on Linux's loopback."""

from collections.abc import Sequence
from dataclasses import dataclass

from lab import Stats

from . import direct
from .columns import ACCEL, takeover
from .measure import CPU
from .scenario import Figure, Result
from .studies import study
from .throughput import HEADINGS, Throughput, throughput, throughput_and_tail
from .workload import Load

BESIDE_BUSY = (
    *throughput_and_tail(0.95),
    Figure("busy_requests_per_second", "requests/s of the busy connections"),
)
FIXED_RATE = (
    Figure(CPU, "CPU us/request", ",.1f"),
    Figure("p50_us", "p50 us", ",.1f"),
    Figure("p99_us", "p99 us", ",.1f"),
)
CROWD = (
    Figure(CPU, "CPU us/request", ",.1f", "1.1x or less"),
    Figure("memory_mib", "MiB in all", ",.1f", "1.1x or less"),
    Figure("programs_mib", "MiB: both programs", ",.1f", compared=False),
    Figure("daemons_mib", "MiB: the daemons, and shared memory", ",.1f", compared=False),
    Figure("kernel_mib", "MiB: the kernel", ",.1f", compared=False),
)


@dataclass(frozen=True)
class SameHost(Throughput):
    judged: Sequence[Figure] = throughput()

    tables = (f"{HEADINGS}|>takeovers|>direct|>in rings", study.HEADINGS)
    carried_note = (
        "Takeovers: those during the timed run. Direct: the share of all bytes that direct "
        "connections carried, by either path. In rings: the share of all bytes that were read from "
        "rings."
    )

    def carried_figures(self, load: Load, grown: dict[str, Stats]) -> dict[str, float]:
        return direct.figures(load.parts, grown["host"])

    def carried_cells(self, result: Result) -> list[str]:
        ours = result.medians(ACCEL)
        shares = [f"{ours[key]:.1%}" for key in ("direct_share", "ring_share")]
        return [f"{ours['takeovers']:,.0f}", *shares]

    def json_fields(self, result: Result) -> dict[str, object]:
        return super().json_fields(result) | {"takeover": takeover()}
