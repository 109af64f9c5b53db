"""The cmocka suite in tests/sockets gives the same results on Linux and under the shim."""

import os
import sys

import pytest

from lab import share_link
from support.ends import MIB, PROGRAMS
from support.suites import place

SUITE_TIMEOUT = 300
REASONS = "stdio standard_stream exec passed async_io urgent_data option call seccomp".split()

every_placement = pytest.mark.parametrize("placement", ("loopback", "netdev"))
every_role = pytest.mark.parametrize("role", ("accept", "connect"))


@pytest.fixture
def suite(build):
    path = build.shim.parent / "tests" / "sockets" / "socket-suite"
    assert path.exists(), "run scripts/build.sh first, or set ACCEL_BUILD"
    return path


def groups_of(host, suite, handed_back):
    groups = {name.partition("/")[0] for name in host.run([suite, "--list"]).splitlines()}
    return sorted(group for group in groups if group.startswith("handback_") == handed_back)


def assert_all_pass(host, suite, options, groups=(), shim=False):
    """Returns the number of cases."""
    cases = len(host.run([suite, "--list", *groups]).splitlines())
    process = host.start([suite, *options, *groups], shim=shim)
    assert process.wait(SUITE_TIMEOUT) == 0, process.errors
    assert process.output.count("[       OK ]") == cases > 0
    return cases


def run_under_the_shim(lab, suite, placement, role, handed_back):
    """Returns the number of cases, and the counters once they have all gone."""
    host, options = place(lab, placement)
    daemon = host.start_daemon() if placement == "loopback" else share_link(host)
    options += [f"--role={role}", "--expect-accel"]
    cases = assert_all_pass(host, suite, options, groups_of(host, suite, handed_back), shim=True)

    # The cases close nothing, so this also shows that the daemon cleans up after them.
    return cases, daemon.wait_for_stats(listeners=0, processes=0)


@every_role
@every_placement
def test_on_linux(lab, suite, placement, role):
    host, options = place(lab, placement)
    assert_all_pass(host, suite, [*options, f"--role={role}"])


@every_role
@every_placement
def test_hand_back_under_the_shim(lab, suite, placement, role):
    cases, stats = run_under_the_shim(lab, suite, placement, role, handed_back=True)

    assert stats["connections_handed_back"] >= cases
    assert stats["hand_back_failures"] == 0
    for reason in REASONS + (["peer"] if placement == "loopback" else []):
        assert stats[f"handed_back_{reason}"] > 0, reason


@every_placement
def test_hand_back_from_shared_ports(lab, suite, placement):
    host, options = place(lab, placement)
    host.sysctl("net.ipv4.ip_local_port_range", "40000 41999")
    daemon = host.start_daemon() if placement == "loopback" else share_link(host)
    # These connections use up the ports that placeholder sockets may hold alone, so later
    # connections share ports.
    host.start([sys.executable, "-I", PROGRAMS / "burst.py", 100], shim=True).wait_for_text("idle")
    assert daemon.stats()["ports_shared"] > 0
    options += ["--role=connect", "--expect-accel"]

    assert_all_pass(host, suite, options, ["handback_states", "handback_routes"], shim=True)

    assert daemon.stats()["hand_back_failures"] == 0


def test_hand_back_of_a_reset_that_the_kernel_takes_in_later(lab, suite):
    """With RPS, another CPU handles the reset that acceld injects."""
    host, options = place(lab, "netdev")
    share_link(host)
    cpus = 1 if os.cpu_count() == 1 else 3
    host.run(["sh", "-c", f"echo {cpus} | tee /sys/class/net/{host.link}/queues/rx-*/rps_cpus"])
    names = ["handback_states/reset_already_reported_*"]
    for _ in range(3):
        assert_all_pass(host, suite, [*options, "--expect-accel"], names, shim=True)


@every_placement
def test_hand_back_where_the_host_limits_unsent_bytes(lab, suite, placement):
    host, options = place(lab, placement)
    host.sysctl("net.ipv4.tcp_notsent_lowat", 16384)
    daemon = host.start_daemon() if placement == "loopback" else share_link(host)
    names = ["handback_states/full_both_ways_*", "handback_traffic"]
    cases = assert_all_pass(host, suite, [*options, "--expect-accel"], names, shim=True)

    assert daemon.stats()["connections_handed_back"] >= cases


@every_role
@every_placement
def test_under_the_shim(lab, suite, placement, role):
    cases, stats = run_under_the_shim(lab, suite, placement, role, handed_back=False)

    assert stats["connections_opened"] >= cases
    # The suite checks a connection as it opens. None may have left accel after that. On loopback,
    # `peer` as the only reason is a connect that still waited for a full listener as its case
    # exited. For an open connection, the other end would have a reason of its own.
    reasons = {name for name, count in stats.items() if count and name.startswith("handed_back_")}
    assert reasons <= ({"handed_back_peer"} if placement == "loopback" else set())
    assert stats["connections_handed_back"] == stats["handed_back_peer"]
    # The bulk cases alone move more than this in each direction.
    assert min(stats["rx_bytes"], stats["tx_bytes"]) >= 32 * MIB


@pytest.mark.forced("socket-suite")
def test_transfers_with_every_copy_elided(lab, suite):
    host = lab.host("alone")
    host.start_daemon()
    groups = "receive send variants splice threads fork cancel stack handback_traffic".split()

    assert_all_pass(host, suite, ["--expect-accel"], groups, shim=True)


@every_role
@every_placement
def test_expect_accel_fails_on_linux(lab, suite, placement, role):
    """A silent fall-back to the kernel cannot pass, and a failure stops only its own case."""
    host, options = place(lab, placement)
    names = ["masks/idle", "errno_kept/by_a_client", "select/waits_for_a_client", "masks/fresh"]
    process = host.start([suite, *options, f"--role={role}", "--expect-accel", *names])

    assert process.wait() == 1
    assert process.errors.count("is a kernel connection") == 3
    assert "[  FAILED  ] masks/idle" in process.output + process.errors
    assert "[       OK ] masks/fresh" in process.output


@pytest.mark.parametrize(
    "argument, complaint",
    [
        ("no_such_group", "no case matches 'no_such_group'"),
        ("--role=both", "unknown role: both"),
        ("--peer-address=198.18.0.2", "go together"),
    ],
)
def test_bad_argument_runs_nothing(lab, suite, argument, complaint):
    process = lab.host("alone").start([suite, argument])

    assert process.wait() == 2
    assert complaint in process.errors
    assert process.output == ""
