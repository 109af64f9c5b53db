"""Pairs whose network loses or queues packets. With `accel`, the server runs it on AF_XDP."""

from lab import Lab, Pair, bridged_pair, drop_packets, limit_rate, routed_pair, share_link
from lab.networks import MIDDLE_LINKS, Cpus

LOSS_PERCENT = 1
MEGABITS = 100
QUEUE_MS = 10


def lossy_pair(lab: Lab, cpus: Cpus, accel: bool = False, percent: float = LOSS_PERCENT) -> Pair:
    pair = bridged_pair(lab, cpus)
    drop_packets(pair, percent)
    if accel:
        share_link(pair.server)
    return pair


def bottleneck_pair(lab: Lab, cpus: Cpus, accel: bool = False) -> Pair:
    """The narrow direction is from the server to the client."""
    pair = routed_pair(lab, cpus)
    limit_rate(pair, MIDDLE_LINKS[1], MEGABITS, QUEUE_MS)
    if accel:
        share_link(pair.server)
    return pair
