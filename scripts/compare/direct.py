"""Who carried a load inside one host: the kernel, direct connections, or their rings."""

from collections.abc import Sequence

from lab import Stats

from .workload import ALL_KERNEL, Load

TOO_LITTLE = "accel did not carry the traffic"
TOO_MUCH = "accel took over traffic that should stay with the kernel"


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
    for load in loads:
        if not load.direct.least and (found := _fault_of_client(load)):
            return found
    if all(load.direct == ALL_KERNEL for load in loads) and grown["connections_opened"]:
        return f"{TOO_MUCH}: connections_opened grew by {grown['connections_opened']:,}"
    carried = grown["rx_bytes"]
    least = sum(load.direct.least * load.total_bytes for load in loads)
    if carried < least:
        return f"{TOO_LITTLE}: rx_bytes grew by {carried:,}, where the load needs {least:,.0f}"
    limits = [load.direct.most * load.total_bytes for load in loads if load.direct.most is not None]
    if len(limits) == len(loads) and carried > (most := sum(limits)):
        return f"{TOO_MUCH}: rx_bytes grew by {carried:,}, where the load allows {most:,.0f}"
    return None


def _fault_of_client(load: Load) -> str | None:
    """A load that the daemon need not see at all must show that its client had the shim."""
    shim = load.client_shim
    taken_over = shim.get("connections_accelerated", 0)
    if (seen := taken_over + shim.get("connections_kernel", 0)) < load.connections:
        return (
            f"the client did not run under the shim: that counted {seen:,} of its "
            f"{load.connections:,} connections"
        )
    if load.direct == ALL_KERNEL and taken_over:
        return f"{TOO_MUCH}: the client's shim counted connections_accelerated={taken_over:,}"
    if load.direct != ALL_KERNEL and not taken_over:
        return f"{TOO_LITTLE}: the client's shim counted no takeover"
    return None
