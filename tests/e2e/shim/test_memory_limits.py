"""The shim under limits on the address space, and in programs that lock their memory."""

import re
import resource
from select import EPOLLIN, EPOLLOUT

import pytest

from lab import MIRROR, mirrored_host
from support.ends import MIB, PORT, fallbacks, on_port
from support.footprint import Program

# What the shim may map before there is any traffic, its own code and data included.
SHIM_MIB = 32
MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT = 1, 2, 4
SIZE = 1_000_000
OPEN = ("listen 0.0.0.0 0", f"pairs 2 {MIRROR}")
MANY_PAIRS = f"pairs 600 {MIRROR}"


@pytest.fixture
def host(lab, netdev):
    host = mirrored_host(lab, "--time-wait", "1", on_port=netdev == "packet")
    # A program here writes all before it reads, which needs as large a buffer as on loopback.
    host.sysctl("net.ipv4.tcp_wmem", f"4096 {2 * SIZE} {4 * MIB}")
    return host


def assert_carried(host, pairs=2, size=SIZE):
    host.daemon.wait_for_stats(connections_opened=2 * pairs, rx_bytes=2 * pairs * size)
    assert fallbacks(host.stats()) == {}


def size_on_linux(host):
    program = Program(host, shim=False)
    program.do(*OPEN)
    return int(program.mib("VmSize"))


@pytest.mark.parametrize("when", ["before start", "libc", "syscall", "child", "outside"])
def test_a_limit_on_the_address_space_leaves_the_program_its_room(host, when):
    room = 40
    limit = (size_on_linux(host) + SHIM_MIB + room + 24) * MIB
    program = Program(host, launcher=["prlimit", f"--as={limit}"] * (when == "before start"))
    program.do(*OPEN)
    assert program.mib("VmSize") * MIB < limit - (room + 24) * MIB
    if when == "outside":
        resource.prlimit(program.pid, resource.RLIMIT_AS, (limit, limit))
    elif when != "before start":
        program.do(*["fork"] * (when == "child"), f"limit AS {room + 24} {when}")

    program.do(f"exchange {SIZE}", f"allocate {room}")

    assert program.outcome(f"allocate {room + 24 + SHIM_MIB}") == "ENOMEM"
    assert_carried(host)


@pytest.mark.parametrize("name, mib", [("DATA", 1), ("FSIZE", 0)])
def test_the_arena_counts_against_no_other_limit(host, name, mib):
    program = Program(host)

    program.do(f"limit {name} {mib}", *OPEN, f"exchange {SIZE}")

    assert_carried(host)


@pytest.mark.parametrize("netdev, stack", [("tc", "linux"), ("tc", "accel"), ("packet", "accel")])
def test_a_program_that_can_map_nothing_more_still_sends_and_connects(host, netdev, stack):
    program = Program(host, shim=stack == "accel")
    program.do(*OPEN, "limit AS 0")

    program.do(f"exchange {SIZE}", MANY_PAIRS, "exchange 100", "fork", "exchange 100")

    if stack == "accel":
        stats = host.stats()
        assert stats["handed_back_resources"] >= 2 and stats["connections_opened"] < 2 * 602
        # On tc the shim does not even ask.
        assert stats["kernel_resources"] > 0 or netdev == "tc"
        assert stats["hand_back_failures"] == 0


@on_port
def test_a_program_that_can_map_nothing_more_still_accepts_and_receives(host):
    server, client, count = Program(host), Program(host), 1000
    server.do(f"listen 0.0.0.0 {PORT}", "limit AS 0")
    client.do(f"connect {MIRROR} {PORT} {count}", f"send {SIZE} :2", "send 100 2:")

    server.do(f"accept {count}", f"receive {SIZE} :2", "receive 100 2:", "send 100", "close")

    client.do("receive 100", "close")
    stats = host.daemon.wait_for_stats(connections=0, connections_opened=2 * count)
    assert stats["handed_back_resources"] > count / 4
    assert stats["hand_back_failures"] == 0


def test_a_set_sleeps_in_spite_of_old_events_for_sockets_that_cannot_be_mapped(host):
    program = Program(host)
    # All three epoll sets use the same ready set, one after the other.
    program.do(*OPEN, f"watch {EPOLLIN} :", "unwatch", f"aside {MANY_PAIRS}; watch {EPOLLOUT} -1:")
    host.daemon.wait_for_stats(processes=1)

    program.do("limit AS 0", f"watch {EPOLLIN} :", "idle")

    assert float(re.search(r"cpu (\S+)", program.process.output)[1]) < 0.1
    assert_carried(host, pairs=602, size=0)


def test_a_wait_sleeps_while_a_shared_set_lists_a_socket_that_cannot_be_mapped(host):
    program = Program(host)
    program.do(*OPEN, f"watch {EPOLLIN} :", f"aside {MANY_PAIRS}; watch {EPOLLOUT} -1:")
    host.daemon.wait_for_stats(processes=1)

    program.do("fork", "limit AS 0", "idle")

    assert float(re.search(r"cpu (\S+)", program.process.output)[1]) < 0.1
    assert_carried(host, pairs=602, size=0)


@pytest.mark.parametrize("attached", ["before", "after"])
@pytest.mark.parametrize("flags", [MCL_CURRENT, MCL_CURRENT | MCL_FUTURE, MCL_FUTURE,
                                   MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT])
def test_locking_all_memory_takes_what_it_takes_on_linux(host, flags, attached):
    steps = [*OPEN, f"lock {flags}"] if attached == "before" else [f"lock {flags}", *OPEN]
    plain, program = Program(host, shim=False), Program(host)

    plain.do(*steps, "exchange 1000")
    program.do(*steps, "exchange 1000")

    for field in ("VmLck", "VmRSS"):
        assert plain.mib(field) - 1 < program.mib(field) < plain.mib(field) + 4, field
    assert_carried(host, size=1000)


@pytest.mark.parametrize("stack", ["linux", "accel"])
@pytest.mark.parametrize("opened", ["before", "after"])
def test_the_limit_on_locked_memory_counts_only_the_programs_own(host, stack, opened):
    program = host.build.shim.parent / "tests/e2e/programs/locked-memory"

    host.run([program, opened, MIRROR], shim=stack == "accel")

    if stack == "accel":
        assert host.daemon.wait_for_stats(connections_opened=2)["rx_bytes"] >= 4 * MIB
        assert fallbacks(host.stats()) == {}
