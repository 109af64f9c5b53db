"""What an experiment measures with: new hosts for each run, and checks of who did the work.

Every run gets new hosts. So no daemon or BPF program exists while Linux is measured, and no
run inherits a lucky or unlucky memory layout from another.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from lab import Host, Lab, LabError, Stats

from . import carriers, direct
from .columns import Column, takeover
from .testbeds import Testbed
from .workload import Load

# Keys of a sample's values. A scenario's main ratio is that of THROUGHPUT.
THROUGHPUT = "requests_per_second"
CPU = "cpu_us_per_request"
SERVER_CPU = "server_cpu_us_per_request"


@dataclass(frozen=True)
class Settings:
    cpus: tuple[int, int]  # the server's and the client's
    rounds: int
    seconds: float
    separate_scheduler_groups: bool  # as found on this machine; see scheduling.py


@dataclass(frozen=True)
class Sample:
    """One measurement of one column."""

    column: Column
    values: dict[str, float]  # by JSON key; a figure that was not measured is left out
    counters: dict[str, Stats] = field(default_factory=dict)  # growth in the run, by host
    details: dict[str, Any] = field(default_factory=dict)  # other fields of the run, for JSON

    @classmethod
    def of_load(
        cls, column: Column, load: Load, busy: float, counters: dict[str, Stats], **details: Any
    ) -> "Sample":
        """`busy` is the hosts' CPU time in seconds. A detail named `costs` holds more values."""
        figures = {
            THROUGHPUT: load.rate,
            "p50_us": load.p50_us,
            "p99_us": load.p99_us,
            CPU: 1e6 * busy / (load.requests + load.untimed_requests),
        }
        figures |= load.own_figures
        fractions = {"share": load.share, "neighbour_share": load.neighbour_share}
        known = {key: value for key, value in (figures | fractions).items() if value is not None}
        details |= {"figures": figures, "load": asdict(load)}
        return cls(column, known | details.get("costs", {}), counters, details)


@dataclass(frozen=True)
class Round:
    testbed: Testbed
    columns: Sequence[Column]  # in the order in which this round runs them
    settings: Settings

    @contextlib.contextmanager
    def hosts(self, column: Column, sysctls: Mapping[str, str] | None = None) -> Iterator["Hosts"]:
        """`sysctls` are set before a daemon starts, because it reads some of them only once."""
        with Lab(column.build) as lab:
            lab.sysctls |= sysctls or {}
            try:
                yield Hosts(self, column, lab)
            except LabError as error:
                raise LabError(f"{error}\n\nWhat ran on the test hosts:\n{lab.report()}") from None


class Hosts:
    """A new pair of hosts for one column, which keeps track of its daemons' counters."""

    def __init__(self, this: Round, column: Column, lab: Lab) -> None:
        self.lab = lab
        self._expected, self._column = this.testbed.carrier, column
        make_pair = this.testbed.accel if column.on_accel else this.testbed.linux
        self.pair = make_pair(lab, this.settings.cpus)
        server, client = self.pair.ends
        roles = {"host": server} if server is client else {"server": server, "client": client}
        self._with_daemon = {role: host for role, host in roles.items() if host.daemon}
        for host in self.pair.ends:
            host.takeover = takeover()
            host.counts_shims = host.daemon is not None and self._expected.needs_shim_counters
        self.reset_counters()

    def _read_counters(self) -> dict[str, Stats]:
        return {role: host.stats() for role, host in self._with_daemon.items()}

    def reset_counters(self) -> None:
        self._before = self._read_counters()

    def checked_counters(self, loads: Sequence[Load]) -> dict[str, Stats]:
        """Returns the counters' growth, and fails unless the right stack carried `loads`.

        The shim falls back to the kernel silently, which would otherwise pass for accel's result.
        This may stop the hosts' programs, so call it last.
        """
        growths = {
            role: {name: value - self._before[role][name] for name, value in stats.items()}
            for role, stats in self._read_counters().items()
        }
        if self._column.on_accel and not growths:
            raise LabError("the run was to have accel, but no host has a daemon")
        for role, grown in growths.items():
            if role == "host":
                fault = direct.fault(loads, grown)
            else:
                seen = _stop_and_count_connections(self._with_daemon[role])
                fault = carriers.fault(self._expected, loads, role, grown, seen)
            if fault:
                raise LabError(fault + _fallbacks(growths))
        return growths


def _stop_and_count_connections(host: Host) -> int:
    """The connections that the host's shims have counted, which they report only at exit."""
    if not host.daemon or not host.counts_shims:
        return 0
    count = 0
    for process in host.processes:
        if process is not host.daemon.process:
            process.stop()
            shim = host.shim_counters(process)
            count += shim.get("connections_kernel", 0) + shim.get("connections_accelerated", 0)
    return count


def _fallbacks(growths: dict[str, Stats]) -> str:
    return "".join(
        f"; the {role} counted {name}={value:,}"
        for role, grown in growths.items()
        for name, value in grown.items()
        if value and name.startswith(("kernel_", "handed_back_"))
    )


def require_shim_worked(column: Column, shim: Stats, faults: Mapping[str, bool]) -> None:
    """Fails unless the counters of a server's shim show what its column claims.

    The shim falls back to copying silently. `faults` has further complaints, each with whether
    it applies.
    """
    common = {
        "did not run under the shim": column.shim and not shim,
        "elided copies with elision off": bool(shim.get("bytes_elided")) and not column.elides,
    }
    for fault, applies in {**common, **faults}.items():
        if applies:
            counted = {name: value for name, value in shim.items() if value}
            raise LabError(f"{column.name} {fault}; the shim counted {counted}")
