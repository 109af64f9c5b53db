"""Random call sequences give the same results on the kernel's sockets and on accel's."""

import pytest

SEEDS = 400
TIMEOUT = 300


@pytest.fixture
def generator(build):
    path = build.shim.parent / "tests" / "sockets" / "socket-generator"
    assert path.exists(), "run scripts/build.sh first, or set ACCEL_BUILD"
    return path


def assert_agrees(host, command, shim):
    """A failure prints the seed and its sequence. To repeat it: socket-generator SEED."""
    process = host.start([*command, "1", str(SEEDS)], shim=shim)
    assert process.wait(TIMEOUT) == 0, process.output + process.errors
    assert process.output.startswith(f"{SEEDS} sequences")


def test_linux_agrees_with_itself(lab, generator):
    assert_agrees(lab.host("alone"), [generator, "--hand-back"], shim=False)


@pytest.mark.parametrize("options", ([], ["--hand-back"]), ids=("carried", "handed_back"))
def test_accel_agrees_with_linux(lab, generator, options):
    host = lab.host("alone")
    daemon = host.start_daemon()
    assert_agrees(host, [generator, "--expect-accel", *options], shim=True)

    stats = daemon.wait_for_stats(listeners=0, processes=0)
    assert stats["connections_opened"] >= 2 * SEEDS
    assert stats["rx_bytes"] > 0
    assert stats["hand_back_failures"] == 0
    assert (stats["connections_handed_back"] > 0) == bool(options)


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
