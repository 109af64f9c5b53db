"""A peer that cannot be reached, or that falls silent, gives the error that Linux gives.

Each case runs twice on one host, on accel and on the kernel.
"""

import sys
import time

from lab import IPV4, bridged_pair, drop_packets, routed_pair, wait_for
from lab.networks import MIDDLE_LINKS
from support.ends import PORT, PROGRAMS, attach


def call_twice(host, address, *options):
    command = [sys.executable, "-I", PROGRAMS / "caller.py", address, PORT, *options]
    return [host.start(command, shim=shim) for shim in (True, False)]


def endings(callers):
    return [caller.finish().split()[-1] for caller in callers]


def test_unreachable_host(lab, family):
    pair = routed_pair(lab)
    host, router = pair.server, pair.middle
    attach(pair, "packet", "accel-linux")
    host.sysctl(f"net.{family.name}.neigh.{host.link}.retrans_time_ms", 100)
    router.sysctl(f"net.{family.name}.neigh.{MIDDLE_LINKS[1]}.retrans_time_ms", 100)
    router.sysctl("net.ipv4.icmp_ratemask" if family is IPV4 else "net.ipv6.icmp.ratelimit", 0)
    router.ip(f"route add prohibit {family.address(5, 1)}")
    cases = {
        "closed port": (pair.client.address, "ECONNREFUSED"),
        "absent neighbour": (family.address(1, 9), "EHOSTUNREACH"),
        "absent behind the router": (family.address(2, 9), "EHOSTUNREACH"),
        "no route at the router": (family.address(3, 1), "ENETUNREACH"),
        "prohibited": (family.address(5, 1), "EHOSTUNREACH" if family is IPV4 else "EACCES"),
    }

    callers = {name: call_twice(host, address) for name, (address, _) in cases.items()}

    seen = {name: endings(both) for name, both in callers.items()}
    assert seen == {name: [error, error] for name, (_, error) in cases.items()}
    assert host.kernel_counter("TcpActiveOpens") == len(cases)  # the plain callers alone
    host.daemon.wait_for_stats(connections=0, ports_reserved=0)


def connect_twice(lab, netdev, *options):
    pair = bridged_pair(lab)
    accel, linux = attach(pair, netdev, "accel-linux")
    linux.listen("ignore", flows=2)
    callers = call_twice(accel.host, linux.host.address, *options)
    for caller in callers:
        caller.wait_for_text("connected")
    return pair, callers


def test_keep_alive_holds_a_live_peer_and_gives_up_on_a_silent_one(lab, family):
    options = ("SO_KEEPALIVE=1", "TCP_KEEPIDLE=1", "TCP_KEEPINTVL=1", "TCP_KEEPCNT=1")
    pair, callers = connect_twice(lab, "tc" if family is IPV4 else "packet", *options)
    wait_for(lambda: pair.server.stats()["keepalive_probes"] >= 2, "a probe to be answered")
    for caller in callers:
        caller.require_running()

    drop_packets(pair, 100)

    assert endings(callers) == ["ETIMEDOUT"] * 2
    pair.server.daemon.wait_for_stats(connections_opened=1, connections_timed_out=1, connections=0)


def test_user_timeout_ends_the_wait_for_an_acknowledgement(lab, family):
    """Without TCP_USER_TIMEOUT, both callers would retransmit for a quarter of an hour."""
    netdev = "packet" if family is IPV4 else "tc"
    pair, callers = connect_twice(lab, netdev, "TCP_USER_TIMEOUT=700")
    drop_packets(pair, 100)

    start = time.monotonic()
    for caller in callers:
        caller.tell("anyone there?\n")

    callers[0].wait()
    assert time.monotonic() - start >= 0.7
    assert endings(callers) == ["ETIMEDOUT"] * 2
    pair.server.daemon.wait_for_stats(connections_opened=1, connections_timed_out=1, connections=0)
