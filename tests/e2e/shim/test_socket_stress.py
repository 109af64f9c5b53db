"""Connections that move between the kernel and rings lose no byte, and reorder none."""

import pytest

from lab import loopback_host, wait_for
from support.ends import MIB
from support.suites import socket_program


def finish(process):
    """The program checks every byte, and fails if a connection stalls."""
    process.end_input()
    assert process.finish(60).count(" turns, ") == 5


def moves(stats):
    """Takeovers and hand-backs of connections. The counters count each end."""
    return (stats["connections_opened"] + stats["connections_handed_back"]) // 2


def test_on_linux(lab, build):
    finish(lab.host("alone").start([socket_program(build, "stress"), 1]))


def run_until(lab, build, takeover, seed, is_enough, timeout=60):
    host = loopback_host(lab)
    host.takeover = takeover
    process = host.start([socket_program(build, "stress"), seed], shim=True)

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
def test_random_moves(lab, build, seed, wanted, timeout):
    def is_enough(stats):
        seen = ("handed_back_seeded", "handed_back_shared", "direct_ring_bytes")
        return moves(stats) >= wanted and all(stats[name] for name in seen)

    run_until(lab, build, f"random:{seed}", seed, is_enough, timeout)


@pytest.mark.parametrize("takeover", ("auto", "eager"))
def test_moves_between_parents_and_children(lab, build, takeover):
    """Here rings last for longer, so they fill up and wrap around."""

    def is_enough(stats):
        return stats["handed_back_shared"] and stats["direct_ring_bytes"] >= 4 * MIB

    run_until(lab, build, takeover, 3, is_enough)
