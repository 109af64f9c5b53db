"""The cmocka suite in tests/sockets gives the same results on Linux and under the shim."""

import os
import random
import socket
import sys

import pytest

from lab import loopback_host
from support.ends import MIB
from support.suites import place, socket_program

SUITE_TIMEOUT = 300
REASONS = "stdio standard_stream exec passed async_io urgent_data option call seccomp".split()
IN_ANY_PLACE = ("plain", "handback")
# What these cases check does not hold for a direct connection, as docs/direct.md says.
NOT_WITH_RINGS = {
    # The order of events that are microseconds apart, or were there before epoll_ctl().
    "epoll_order/ready_sockets_join_as_they_are_added",
    "epoll_order/ready_sockets_join_as_they_are_modified",
    "epoll_order/writes_leave_in_the_order_they_were_made",
    # Small batches alternate between rings and the kernel, so they are no strict rotation.
    "epoll/small_batches_go_round",
    # The statistics of the kernel's socket.
    "option_values/info_counts_bytes",
    "option_values/info_tells_how_long_each_direction_has_been_idle",
    "option_values/memory_info_describes_both_queues",
}
# A flush gives an edge-triggered entry one more event, as docs/direct.md says.
NOT_ACROSS_A_FLUSH = {"plain_calls/only_a_new_request_is_an_edge"}
# What these cases check does not hold where every connection is to be taken over on an interface.
NOT_AFTER_TAKEOVER = {
    # The listener is the kernel's, whose order among accel's events is known only in part.
    "epoll_order/listener_takes_its_turn",
    # A connection whose connect() never returns is not tracked, and stays with the kernel.
    "cancel/in_connect",
}
# These do not hold for a connection that moves between the kernel and the fast path as they run.
NOT_WHILE_MOVING = {
    # Each stack sizes the send buffer in its own way.
    "options/send_buffer_is_as_large_as_it_says",
    # A signal that comes during a move counts as having come before the call.
    "handlers/signal_during_the_spin_gives_eintr",
    # A write through the kernel overtakes one that the fast path has yet to send.
    "epoll_order/writes_leave_in_the_order_they_were_made",
}
HOLD_CONNECTIONS = """
import socket, sys
held = [socket.create_connection(tuple(sys.argv[1:])) for _ in range(100)]
print("connected", flush=True)
sys.stdin.read()
"""

every_role = pytest.mark.parametrize("role", ("accept", "connect"))


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.fixture
def suite(build):
    return socket_program(build, "suite")


def list_cases(host, suite, names=()):
    return host.run([suite, "--list", *names]).splitlines()


def kind_of(group):
    prefix = group.partition("_")[0]
    return prefix if prefix in ("handback", "local") else "plain"


def groups_of(host, suite, *kinds):
    groups = {name.partition("/")[0] for name in list_cases(host, suite)}
    return sorted(group for group in groups if kind_of(group) in kinds)


def share_of(host, suite, groups, one_in, seed):
    """Returns a seeded choice of the groups' cases, with at least one from each group."""
    cases, chosen = list_cases(host, suite, groups), []
    for group in groups:
        members = [case for case in cases if case.startswith(f"{group}/")]
        chosen += random.Random(seed).sample(members, max(1, len(members) // one_in))
    return chosen


def assert_all_pass(host, suite, options, names, shim=False):
    """Returns the number of cases."""
    cases = len(list_cases(host, suite, names))
    process = host.start([suite, *options, *names], shim=shim)
    assert process.wait(SUITE_TIMEOUT) == 0, process.errors
    assert process.output.count("[       OK ]") == cases > 0
    return cases


@every_role
@pytest.mark.parametrize("placement", ("loopback", "veth"))
def test_on_linux(lab, suite, placement, role):
    host, options = place(lab, placement)
    groups = groups_of(host, suite, *IN_ANY_PLACE)
    assert_all_pass(host, suite, [*options, f"--role={role}"], groups)


@pytest.mark.parametrize("one_in", (8, long(1)))
def test_two_processes_on_linux(lab, suite, one_in):
    host = lab.host("alone")
    names = share_of(host, suite, groups_of(host, suite, "local"), one_in, seed=1)
    assert_all_pass(host, suite, [], names)


def run_on_one_host(lab, suite, kinds, takeover, options, one_in=1):
    """Returns the number of cases, and the counters once they have all gone."""
    host = loopback_host(lab)
    host.takeover = takeover
    names = share_of(host, suite, groups_of(host, suite, *kinds), one_in, takeover)
    if takeover:
        names = [name for name in names if name not in NOT_WITH_RINGS]
    if takeover.startswith("random"):
        names = [name for name in names if name not in NOT_ACROSS_A_FLUSH]
    cases = assert_all_pass(host, suite, options, names, shim=True)

    # The cases close nothing, so this also shows that the daemon cleans up after them.
    stats = host.daemon.wait_for_stats(connections_direct=0, processes=0)
    assert stats["hand_back_failures"] == 0
    return cases, stats


@pytest.mark.parametrize("role", ("connect", long("accept")))
def test_one_host_by_default(lab, suite, role):
    cases, stats = run_on_one_host(lab, suite, IN_ANY_PLACE, "", [f"--role={role}"])

    # Few cases keep a connection busy for long enough, and some of those open many.
    assert 0 < stats["connections_opened"] < cases


@pytest.mark.parametrize("role", ("accept", long("connect")))
def test_one_host_eager(lab, suite, role):
    cases, stats = run_on_one_host(lab, suite, IN_ANY_PLACE, "eager", [f"--role={role}"])

    assert stats["connections_opened"] >= cases
    assert stats["direct_ring_bytes"] >= MIB
    for reason in REASONS + ["peer"]:
        assert stats[f"handed_back_{reason}"] > 0, reason


@pytest.mark.parametrize(
    "seed, role, one_in",
    [(1, "accept", 4), long(2, "accept", 1), long(3, "connect", 1), long(4, "accept", 1)],
)
def test_one_host_with_random_moves(lab, suite, seed, role, one_in):
    kinds = (*IN_ANY_PLACE, "local")
    _, stats = run_on_one_host(lab, suite, kinds, f"random:{seed}", [f"--role={role}"], one_in)

    assert stats["direct_ring_bytes"] > 0
    assert stats["handed_back_seeded"] > 0


@pytest.mark.parametrize(
    "takeover, role, one_in",
    [
        ("eager", "accept", 1),
        ("", "connect", 8),
        long("eager", "connect", 1),
        long("", "accept", 1),
    ],
    ids=lambda value: value or "default",
)
def test_two_processes_with_bytes_in_rings(lab, suite, takeover, role, one_in):
    options = [f"--role={role}", "--expect-rings"]
    cases, stats = run_on_one_host(lab, suite, ("local",), takeover, options, one_in)

    assert stats["connections_opened"] >= 2 * cases
    assert stats["direct_ring_bytes"] > 0


def fast_path(lab, netdev="tc"):
    """Returns a host with that device, and the options that put the tested ends on it."""
    host, options = place(lab, netdev)
    return host, [*options, "--expect-accel"]


def run_on_a_network(lab, suite, kinds, netdev, takeover, role, one_in):
    """Returns the number of cases, and the counters once they have all gone."""
    host, options = place(lab, netdev)
    host.takeover = takeover
    options += [f"--role={role}", *["--expect-accel"] * (takeover == "eager")]
    names = share_of(host, suite, groups_of(host, suite, *kinds), one_in, netdev + takeover + role)
    if netdev == "tc" and takeover:
        names = [name for name in names if name not in NOT_AFTER_TAKEOVER]
    if takeover.startswith("random"):
        names = [name for name in names if name not in NOT_WHILE_MOVING]
    cases = assert_all_pass(host, suite, options, names, shim=True)

    stats = host.daemon.wait_for_stats(listeners=0, processes=0)
    assert stats["hand_back_failures"] == 0
    return cases, stats


# On tc the connections are taken over, and on a port acceld opens them.
OTHER_WAYS_IN = (("tc", "connect"), ("packet", "accept"), ("packet", "connect"))
every_way_in = pytest.mark.parametrize(
    "netdev, role, one_in",
    [
        ("tc", "accept", 1),
        *((*way, 4) for way in OTHER_WAYS_IN),
        *(long(*way, 1) for way in OTHER_WAYS_IN),
    ],
)


@every_way_in
def test_fast_path(lab, suite, netdev, role, one_in):
    cases, stats = run_on_a_network(lab, suite, ["plain"], netdev, "eager", role, one_in)

    assert stats["connections_opened"] >= cases
    # The suite checks a connection as it opens. None may have left accel after that.
    assert stats["connections_handed_back"] == 0
    # The bulk cases alone move more than this in each direction.
    assert min(stats["rx_bytes"], stats["tx_bytes"]) >= (32 * MIB if one_in == 1 else 1)


@every_way_in
def test_hand_back_from_the_fast_path(lab, suite, netdev, role, one_in):
    cases, stats = run_on_a_network(lab, suite, ["handback"], netdev, "eager", role, one_in)

    assert stats["connections_handed_back"] >= (cases if one_in == 1 else cases / 2)
    for reason in REASONS if one_in == 1 else ():
        assert stats[f"handed_back_{reason}"] > 0, reason


@pytest.mark.parametrize(
    "netdev, role, one_in",
    [("tc", "accept", 8), long("tc", "accept", 1), long("tc", "connect", 1)]
    + [long("packet", "accept", 1)],
)
def test_linux_peer_by_default(lab, suite, netdev, role, one_in):
    cases, stats = run_on_a_network(lab, suite, IN_ANY_PLACE, netdev, "", role, one_in)

    # Few cases keep a connection busy for long enough, and a share may have none of them.
    assert stats["connections_opened"] >= (one_in == 1)
    assert stats["connections_taken_over"] < cases


@pytest.mark.parametrize(
    "seed, role, one_in", [(1, "connect", 4), long(2, "accept", 1), long(3, "connect", 1)]
)
def test_linux_peer_with_random_moves(lab, suite, seed, role, one_in):
    cases, stats = run_on_a_network(lab, suite, IN_ANY_PLACE, "tc", f"random:{seed}", role, one_in)

    assert stats["connections_opened"] >= cases
    assert stats["handed_back_seeded"] > 0


def test_hand_back_from_shared_ports(lab, suite):
    lab.sysctls["net.ipv4.ip_local_port_range"] = "40000 41799"
    host, options = place(lab, "packet")
    daemon = host.daemon
    # These connections use up the ports that placeholder sockets may hold alone, so later
    # connections share ports.
    peer = next(other for other in lab.hosts if other is not host)
    with peer.entered():
        listener = socket.create_server((peer.address, 0), backlog=128)
    command = [sys.executable, "-I", "-c", HOLD_CONNECTIONS, *listener.getsockname()]
    host.start(command, shim=True).wait_for_text("connected")
    assert daemon.stats()["ports_shared"] > 0
    options += ["--role=connect", "--expect-accel"]
    # A handshake that is handed back starts again from another port (docs/compatibility.md).
    names = list_cases(host, suite, ["handback_states", "handback_routes"])
    names = [name for name in names if "/connecting_by_" not in name]

    assert_all_pass(host, suite, options, names, shim=True)

    assert daemon.stats()["hand_back_failures"] == 0
    listener.close()


def test_hand_back_of_a_reset_that_the_kernel_takes_in_later(lab, suite):
    """With RPS, another CPU handles the reset that acceld injects."""
    host, options = fast_path(lab)
    cpus = 1 if os.cpu_count() == 1 else 3
    host.run(["sh", "-c", f"echo {cpus} | tee /sys/class/net/{host.link}/queues/rx-*/rps_cpus"])
    names = ["handback_states/reset_already_reported_*"]
    for _ in range(3):
        assert_all_pass(host, suite, options, names, shim=True)


@pytest.mark.parametrize("placement", ("loopback", "tc"))
def test_hand_back_where_the_host_limits_unsent_bytes(lab, suite, placement):
    host, options = place(lab, placement)
    host.sysctl("net.ipv4.tcp_notsent_lowat", 16384)
    if placement == "loopback":
        host.start_daemon()
        host.takeover = "eager"
    else:
        options.append("--expect-accel")
    names = ["handback_states/full_both_ways_*", "handback_traffic"]
    cases = assert_all_pass(host, suite, options, names, shim=True)

    assert host.stats()["connections_handed_back"] >= cases


@pytest.mark.forced("socket-suite")
def test_transfers_with_every_copy_elided(lab, suite):
    host, options = fast_path(lab)
    groups = "receive send variants splice threads fork cancel stack handback_traffic".split()
    names = sorted(set(list_cases(host, suite, groups)) - NOT_AFTER_TAKEOVER)

    assert_all_pass(host, suite, options, names, shim=True)


@every_role
def test_expect_accel_fails_on_linux(lab, suite, role):
    """A silent fall-back to the kernel cannot pass, and a failure stops only its own case."""
    host, options = place(lab, "veth")
    names = ["masks/idle", "errno_kept/by_a_client", "select/waits_for_a_client", "masks/fresh"]
    process = host.start([suite, *options, f"--role={role}", "--expect-accel", *names])

    assert process.wait() == 1
    assert process.errors.count("is a kernel connection") == 3
    assert "[  FAILED  ] masks/idle" in process.output + process.errors
    assert "[       OK ] masks/fresh" in process.output


@pytest.mark.long
@pytest.mark.parametrize("case", ("local_endings/close_then_read", "local_order/reader_is_busy"))
def test_expect_rings_fails_on_linux(lab, suite, case):
    process = lab.host("alone").start([suite, "--expect-rings", case])

    assert process.wait() == 1
    assert "gave up waiting for" in process.errors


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
