"""Who carried a load inside one host: the kernel, direct connections, or their rings."""

from collections.abc import Sequence

from lab import Stats

from .carriers import TOO_LITTLE, TOO_MUCH
from .workload import ALL_KERNEL, MOSTLY_KERNEL, Load


def figures(loads: Sequence[Load], grown: Stats) -> dict[str, float]:
    """`grown` is the growth of the daemon's counters while `loads` ran."""
    # Some load generators give only a lower bound on their bytes.
    total = max(sum(load.total_bytes for load in loads), grown["rx_bytes"])
    return {
        "takeovers": grown["connections_opened"] / 2,  # both ends count
        "direct_share": grown["rx_bytes"] / total,
        "ring_share": grown["direct_ring_bytes"] / total,
    }


def fault(loads: Sequence[Load], grown: Stats) -> str | None:
    """Says what is wrong, unless direct connections carried the share that each load expects."""
    opened, carried = grown["connections_opened"], grown["rx_bytes"]
    if opened and all(load.direct == ALL_KERNEL for load in loads):
        return f"{TOO_MUCH}: connections_opened grew by {opened:,}"
    for load in loads:
        if found := _fault_of_takeovers(load, opened):
            return found
    least = sum(load.direct.least * load.total_bytes for load in loads)
    if carried < least:
        return f"{TOO_LITTLE}: rx_bytes grew by {carried:,}, where the load needs {least:,.0f}"
    limits = [load.direct.most * load.total_bytes for load in loads if load.direct.most is not None]
    if len(limits) == len(loads) and carried > (most := sum(limits)):
        return f"{TOO_MUCH}: rx_bytes grew by {carried:,}, where the load allows {most:,.0f}"
    return None


def _fault_of_takeovers(load: Load, opened: int) -> str | None:
    # Only the client's shim knows of takeovers in a warm-up, and of connections never offered.
    taken_over = load.client_shim.get("connections_accelerated", 0)
    if load.direct != ALL_KERNEL and (opened or taken_over):
        return None
    if load.direct not in (ALL_KERNEL, MOSTLY_KERNEL):
        return f"{TOO_LITTLE}: no connection was taken over"
    if taken_over:
        return f"{TOO_MUCH}: the client's shim counted connections_accelerated={taken_over:,}"
    if (seen := load.client_shim.get("connections_kernel", 0)) < load.connections:
        return (
            f"the client did not run under the shim: connections_kernel is {seen:,}, where the "
            f"load needs {load.connections:,}"
        )
    return None
