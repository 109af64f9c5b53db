"""Who should carry a load between two hosts, and the check by counters that it was so.

The kernel opens a connection, and accel takes it over only where that pays. So a scenario says
which stack it expects, and a run that was carried by the other one gives no figures. direct.py has
the same check for one host.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lab import Stats

from .workload import Load

TOO_LITTLE = "accel did not carry the traffic"
TOO_MUCH = "accel took over traffic that should stay with the kernel"
NO_SHIM = "a program did not run under the shim"


@dataclass(frozen=True)
class Carrier:
    """Bounds on the fast path's share of a load, on each host that has a daemon."""

    label: str
    least: float = 0  # of the connections, and of the bytes in each direction
    most: float | None = None  # of all bytes
    may_hand_back: bool = True
    preloaded: bool = True

    @property
    def needs_shim_counters(self) -> bool:
        """Where the daemon need count nothing, only the shim can show that it was loaded."""
        return self.preloaded and not self.least


# A busy connection makes its first exchanges through the kernel.
MOSTLY_ACCEL = Carrier("accel", least=0.75)
# For experiments on accel's own TCP or memory, which the kernel's would falsify.
ONLY_ACCEL = Carrier("accel only", least=0.95, may_hand_back=False)
# The shim may take a connection over before it has seen the size of its messages.
MOSTLY_KERNEL = Carrier("kernel", most=0.1)
ONLY_KERNEL = Carrier("kernel only", most=0)
# For loads that mix busy and quiet connections, or whose rate lies near the shim's threshold.
EITHER = Carrier("either")
NOT_PRELOADED = Carrier("kernel only", most=0, preloaded=False)


def _carried(grown: Stats) -> int:
    return grown["rx_bytes"] + grown["tx_bytes"]


def figures(loads: Sequence[Load], grown: Stats) -> dict[str, float]:
    """`grown` is the growth of the server's daemon's counters while `loads` ran."""
    # Some load generators give only a lower bound on their bytes.
    total = max(sum(load.total_bytes for load in loads), _carried(grown))
    return {
        "takeovers": grown["connections_opened"],
        "hand_backs": grown["connections_handed_back"],
        "accel_share": _carried(grown) / total,
    }


def fault(
    expected: Carrier, loads: Sequence[Load], role: str, grown: Stats, seen_by_shims: int
) -> str | None:
    """Says what is wrong on the host of `role`, "server" or "client".

    `seen_by_shims` is the number of connections that the host's preloaded programs have counted.
    """
    connections = sum(load.connections for load in loads)
    received = sum(load.bytes_to_server for load in loads)
    sent = sum(load.bytes_to_client for load in loads)
    if role == "client":
        received, sent = sent, received
    whole = {"connections_opened": connections, "rx_bytes": received, "tx_bytes": sent}

    def grew(name: str) -> str:
        return f"{name} on the {role} grew by {grown[name]:,}"

    for name, amount in whole.items():
        if grown[name] < (least := expected.least * amount):
            return f"{TOO_LITTLE}: {grew(name)}, where the load needs {least:,.0f}"
        if grown[name] and expected.most == 0:
            return f"{TOO_MUCH}: {grew(name)}"
    if grown["connections_handed_back"] and not expected.may_hand_back:
        return f"{TOO_LITTLE}: {grew('connections_handed_back')}"
    if expected.most and _carried(grown) > (most := expected.most * (received + sent)):
        return f"{TOO_MUCH}: {_carried(grown):,} bytes on the {role}, where {most:,.0f} are allowed"
    if expected.needs_shim_counters and seen_by_shims < connections:
        return f"{NO_SHIM}: the {role} counted {seen_by_shims:,} of {connections:,} connections"
    return None
