"""Connections that move between the kernel and accel lose no byte, and reorder none."""

import pytest

from lab import bridged_pair, loopback_host, share_link, wait_for
from lab.delays import DelayRelay
from lab.networks import MIDDLE_LINKS
from lab.waiting import SLOWNESS
from support.capture import ResetWatch
from support.ends import MIB
from support.suites import peer_options, socket_program


def finish(process):
    """The program checks every byte, and fails if a connection stalls."""
    process.end_input()
    assert process.finish(60).count(" turns, ") == 5


def moves(stats):
    """Takeovers and hand-backs. Inside one host, both ends of a connection count."""
    return stats["connections_opened"] + stats["connections_handed_back"]


def test_on_linux(lab, build):
    finish(lab.host("alone").start([socket_program(build, "stress"), 1]))


def run_until(host, takeover, arguments, is_enough, timeout=60, env=None):
    host.takeover = takeover
    process = host.start([socket_program(host.build, "stress"), *arguments], shim=True, env=env)

    def has_done_enough():
        process.require_running()
        return is_enough(host.stats())

    wait_for(has_done_enough, "the counters to show enough", timeout)
    finish(process)
    assert host.daemon.wait_for_stats(connections_direct=0)["hand_back_failures"] == 0


@pytest.mark.parametrize(
    "seed, wanted, timeout",
    [(1, 500, 60), pytest.param(2, 100_000, 1800, marks=pytest.mark.long)],
)
def test_random_moves(lab, seed, wanted, timeout):
    def is_enough(stats):
        seen = ("handed_back_seeded", "handed_back_shared", "direct_ring_bytes")
        return moves(stats) >= 2 * wanted and all(stats[name] for name in seen)

    run_until(loopback_host(lab), f"random:{seed}", [seed], is_enough, timeout)


@pytest.mark.parametrize("takeover", ("auto", "eager"))
def test_moves_between_parents_and_children(lab, takeover):
    """Here rings last for longer, so they fill up and wrap around."""

    def is_enough(stats):
        return stats["handed_back_shared"] and stats["direct_ring_bytes"] >= 4 * MIB

    run_until(loopback_host(lab), takeover, [3], is_enough)


@pytest.mark.parametrize(
    "seed, role, wanted, timeout",
    [
        (1, "accept", 500, 60),
        (2, "connect", 500, 60),
        pytest.param(3, "accept", 100_000, 3600, marks=pytest.mark.long),
        pytest.param(4, "connect", 100_000, 3600, marks=pytest.mark.long),
    ],
)
def test_random_moves_on_a_path_that_loses_delays_and_reorders(lab, seed, role, wanted, timeout):
    pair = bridged_pair(lab)
    DelayRelay(pair, round_trip_ms=1, lost=0.5, late=2)
    host, peer = pair.ends
    share_link(host)
    watch = ResetWatch(pair.middle, MIDDLE_LINKS[0])

    def is_enough(stats):
        seen = ("handed_back_seeded", "rx_out_of_order", "fast_retransmits")
        return moves(stats) >= wanted and all(stats[name] for name in seen)

    arguments = [*peer_options(host, peer), f"--role={role}", seed]
    # A rebuilt socket starts with an RTO of 3 s, so three losses in a row cost 21 s.
    patience = {"LAB_SLOWNESS": str(int(12 * SLOWNESS))}
    run_until(host, f"random:{seed}", arguments, is_enough, timeout, patience)

    watch.assert_none()
    assert peer.kernel_counter("TcpEstabResets") == 0
