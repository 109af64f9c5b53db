"""Random call sequences give the same results on the kernel's sockets and on accel's."""

import pytest

from lab import loopback_host
from support.suites import place, socket_program

SEEDS = 400
TIMEOUT = 900


@pytest.fixture
def generator(build):
    return socket_program(build, "generator")


def assert_agrees(host, command, shim, seeds=SEEDS):
    """A failure prints the seed and its sequence. To repeat it: socket-generator SEED."""
    process = host.start([*command, "1", seeds], shim=shim)
    assert process.wait(TIMEOUT) == 0, process.output + process.errors
    assert process.output.startswith(f"{seeds} sequences")


def test_linux_agrees_with_itself(lab, generator):
    assert_agrees(lab.host("alone"), [generator, "--hand-back"], shim=False)


@pytest.mark.parametrize(
    "netdev, takeover, seeds",
    [
        ("tc", "eager", SEEDS // 2),
        ("tc", "random:1", SEEDS // 4),
        ("packet", "eager", SEEDS // 4),
        pytest.param("tc", "random:2", 5 * SEEDS, marks=pytest.mark.long),
        pytest.param("packet", "eager", 5 * SEEDS, marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize(
    "options", ([], ["--hand-back", "--role=connect"]), ids=("carried", "handed_back")
)
def test_the_fast_path_agrees_with_linux(lab, generator, options, netdev, takeover, seeds):
    host, placement = place(lab, netdev)
    host.takeover = takeover
    placement += ["--expect-accel"] * (takeover == "eager")
    assert_agrees(host, [generator, *placement, *options], shim=True, seeds=seeds)

    stats = host.daemon.wait_for_stats(listeners=0, processes=0)
    assert stats["connections_opened"] >= seeds
    assert stats["rx_bytes"] > 0
    assert stats["hand_back_failures"] == 0
    assert (stats["connections_handed_back"] > 0) == (bool(options) or takeover != "eager")


def run_on_one_host(lab, generator, takeover, seeds):
    host = loopback_host(lab)
    host.takeover = takeover
    assert_agrees(host, [generator, "--hand-back"], shim=True, seeds=seeds)

    stats = host.daemon.wait_for_stats(connections_direct=0, processes=0)
    assert stats["hand_back_failures"] == 0
    return stats


def test_one_host_agrees_by_default(lab, generator):
    seeds = SEEDS // 4
    stats = run_on_one_host(lab, generator, "", seeds)

    # Each sequence opens several connections, and hardly any has a dozen exchanges.
    assert stats["connections_opened"] < seeds


@pytest.mark.parametrize(
    "takeover, seeds",
    [
        ("eager", SEEDS // 2),
        ("random:1", SEEDS // 4),
        pytest.param("eager", 10 * SEEDS, marks=pytest.mark.long),
        pytest.param("random:2", 10 * SEEDS, marks=pytest.mark.long),
    ],
)
def test_rings_agree_with_linux(lab, generator, takeover, seeds):
    stats = run_on_one_host(lab, generator, takeover, seeds)

    assert stats["connections_opened"] >= 2 * seeds
    assert stats["direct_ring_bytes"] > 0
    assert (stats["handed_back_seeded"] > 0) == (takeover != "eager")


def test_a_seed_fixes_its_sequence(lab, generator):
    host = lab.host("alone")
    first, again, other = (host.run([generator, "--verbose", seed]) for seed in ("7", "7", "8"))

    assert first == again
    assert first.splitlines()[1:] != other.splitlines()[1:]


def test_expect_accel_fails_on_linux_and_shows_the_sequence(lab, generator):
    process = lab.host("alone").start([generator, "--expect-accel", "7"])

    assert process.wait() == 1
    assert "is a kernel connection" in process.errors
    assert "seed 7" in process.output and "open_pair(" in process.output
