"""What an experiment measures with: new hosts for each run, and checks of who did the work.

Every run gets new hosts. So no daemon or XDP program exists while Linux is measured, and no
run inherits a lucky or unlucky memory layout from another.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from lab import Lab, LabError, Stats

from . import direct
from .columns import Column
from .testbeds import Testbed
from .workload import Load

# Keys of a sample's values. A scenario's main ratio is that of THROUGHPUT.
THROUGHPUT = "requests_per_second"
CPU = "cpu_us_per_request"
SERVER_CPU = "server_cpu_us_per_request"

# The daemon's counters that show whether accel carried a load.
CARRIED = ("connections_opened", "rx_bytes", "tx_bytes")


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
        self._testbed, self._column = this.testbed, column
        make_pair = this.testbed.accel if column.on_accel else this.testbed.linux
        self.pair = make_pair(lab, this.settings.cpus)
        self.reset_counters()

    def _read_counters(self) -> dict[str, Stats]:
        server, client = self.pair.ends
        hosts = {"host": server} if server is client else {"server": server, "client": client}
        return {role: host.stats() for role, host in hosts.items() if host.daemon}

    def reset_counters(self) -> None:
        self._before = self._read_counters()

    def checked_counters(self, loads: Sequence[Load]) -> dict[str, Stats]:
        """Returns the counters' growth, and fails unless the right stack carried `loads`.

        The shim falls back to the kernel silently, which would otherwise pass for accel's result.
        """
        growths = {
            role: {name: value - self._before[role][name] for name, value in stats.items()}
            for role, stats in self._read_counters().items()
        }
        if self._column.on_accel and not growths:
            raise LabError("the run was to have accel, but no host has a daemon")
        if "host" in growths:
            if fault := direct.fault(loads, growths["host"]):
                raise LabError(fault + _fallbacks(growths))
        elif self._testbed.accel_carries:
            _require_carried(loads, growths)
        else:
            _require_not_carried(growths)
        return growths


def _require_not_carried(growths: dict[str, Stats]) -> None:
    for role, grown in growths.items():
        for name in CARRIED:
            if grown[name]:
                raise LabError(
                    f"accel carried a bystander's traffic: {name} on the {role} grew by "
                    f"{grown[name]:,}"
                )


def _require_carried(loads: Sequence[Load], growths: dict[str, Stats]) -> None:
    connections = sum(load.connections for load in loads)
    to_server = sum(load.bytes_to_server for load in loads)
    to_client = sum(load.bytes_to_client for load in loads)
    least = {
        "server": (connections, to_server, to_client),
        "client": (connections, to_client, to_server),
    }
    for role, grown in growths.items():
        for name, wanted in zip(CARRIED, least[role]):
            if grown[name] < wanted:
                raise LabError(
                    f"accel did not carry the traffic: {name} on the {role} grew by "
                    f"{grown[name]:,}, where the load needs {wanted:,}{_fallbacks(growths)}"
                )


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
