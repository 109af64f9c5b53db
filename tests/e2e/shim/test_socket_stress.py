"""Connections that move between the kernel and rings lose no byte, and reorder none."""

import pytest

from lab import loopback_host, wait_for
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


@pytest.mark.parametrize(
    "seed, wanted, timeout",
    [(1, 500, 60), pytest.param(2, 100_000, 1800, marks=pytest.mark.long)],
)
def test_moves_under_traffic(lab, build, seed, wanted, timeout):
    host = loopback_host(lab)
    host.takeover = f"random:{seed}"
    process = host.start([socket_program(build, "stress"), seed], shim=True)

    def has_moved_enough():
        process.require_running()
        stats = host.stats()
        seen = ("handed_back_seeded", "handed_back_shared", "direct_ring_bytes")
        return moves(stats) >= wanted and all(stats[name] for name in seen)

    wait_for(has_moved_enough, f"{wanted} moves", timeout)
    finish(process)

    stats = host.daemon.wait_for_stats(connections_direct=0)
    assert stats["hand_back_failures"] == 0
