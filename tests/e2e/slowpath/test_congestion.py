"""Each congestion control moves exact bytes to Linux through ECN marks and loss.

Each is chosen once by --cc, and once by TCP_CONGESTION.
"""

import pytest

from lab import IPV4, IPV6, bridged_pair, drop_packets, mark_packets, packets_marked
from support.ends import MIB, assert_verified, attach

ALGORITHMS = ("cubic", "dctcp", "timely")
SIZE = 2 * MIB
FLOWS = 2


def send_both_ways(accel, linux, ask_for):
    """accel sends on connections that it accepts, then on some that it opens."""
    sending = {"flows": FLOWS, "flags": ("--congestion", ask_for)}
    accepting = accel.listen("send", SIZE, **sending)
    assert_verified(linux.connect(accel, "receive", SIZE, flows=FLOWS), SIZE, FLOWS)
    receiver = linux.listen("receive", SIZE, flows=FLOWS)
    connecting = accel.connect(linux, "send", SIZE, **sending)
    assert_verified(receiver, SIZE, FLOWS)
    return accepting.finish() + connecting.finish()


@pytest.mark.parametrize("peer_ecn", (0, 1), ids=("peer-without-ecn", "peer-with-ecn"))
@pytest.mark.parametrize(
    "netdev, default", [*(("tc", name) for name in ALGORITHMS), ("packet", "dctcp")]
)
def test_algorithm_of_the_daemon_and_of_a_socket(lab, netdev, default, peer_ecn):
    lab.family = IPV6 if default == "dctcp" else IPV4
    chosen = ALGORITHMS[ALGORITHMS.index(default) - 1]
    pair = bridged_pair(lab)
    accel, linux = attach(pair, netdev, "accel-linux", "--cc", default)
    if netdev == "tc":
        accel.host.sysctl("net.ipv4.tcp_ecn", 1)  # the kernel makes the handshake
    linux.host.sysctl("net.ipv4.tcp_ecn", peer_ecn)
    drop_packets(pair, 0.5)

    for ask_for, algorithm in (("", default), (chosen, chosen)):
        mark_packets(pair, 5)
        in_use = "cubic" if algorithm == "dctcp" and not peer_ecn else algorithm
        assert send_both_ways(accel, linux, ask_for).count(f"using {in_use}\n") == 2 * FLOWS
        if not peer_ecn:
            assert packets_marked(pair) == 0
        elif algorithm == "dctcp":
            assert packets_marked(pair) > 100  # of over 5,700 segments

    accel.assert_carried(connections=4 * FLOWS, received=0, sent=4 * FLOWS * SIZE)
