"""The kernel opens connections inside the host, and programs get no arena for them."""

import time
from pathlib import Path

from lab import mirrored_host, share_link, veth_pair
from support import procfs
from support.links import Program, freeze, remote_talker, wait_for_fast_path_traffic
from support.restarts import LISTEN

# As in shim/daemon/joining.c: after this long, a program may look for acceld again.
RETRY_SECONDS = 1

HELPERS = (
    "import select",
    "def listen(address):",
    "    family = socket.AF_INET6 if ':' in address else socket.AF_INET",
    "    listener = socket.socket(family)",
    "    listener.bind((address, 0))",
    "    listener.listen()",
    "    return listener",
    "def request(listener, address):",
    "    with socket.create_connection((address, listener.getsockname()[1])) as client:",
    "        client.sendall(b'?')",
    "        with listener.accept()[0] as server: assert server.recv(1) == b'?'",
)


def has_arena(program):
    return "accel-arena" in Path(f"/proc/{program.pid}/maps").read_text()


def test_loopback_addresses_need_no_arena_beside_a_fast_path(lab):
    host = mirrored_host(lab, on_port=True)
    program = Program(host, *HELPERS)

    for address in ("127.0.0.1", "127.1.2.3", "::1", "::ffff:127.0.0.1"):
        program.do(f"request(listen('{address}'), '{address}')")
    program.do("request(listen('127.0.0.1'), '0.0.0.0')", "request(listen('::1'), '::')")
    assert not has_arena(program) and host.stats()["listeners"] == 0

    program.do("listener = listen('0.0.0.0')", "request(listener, '127.0.0.1')")
    assert has_arena(program)
    host.daemon.wait_for_stats(listeners=1, connections=0)


def test_acceld_is_not_asked_at_each_connect_to_the_hosts_own_address(lab):
    lab.takeover = ""
    host, count = mirrored_host(lab), 500
    program = Program(host, *HELPERS, "listener = listen('0.0.0.0')")

    def wake_ups():
        return procfs.status_sum(f"/proc/{host.daemon.process.pid}", "voluntary_ctxt_switches")

    before = wake_ups()
    program.do(f"for _ in range({count}): request(listener, '{host.address}')")

    assert wake_ups() - before < count / 4
    assert host.stats()["connections_opened"] == 0


def test_an_acceld_with_no_device_is_asked_once_and_the_next_one_again(lab):
    lab.takeover = ""
    host, other = veth_pair(lab).ends
    host.start_daemon()
    program = Program(host, *HELPERS, env={"ACCEL_LOG": "error"})
    program.do("listener = listen('0.0.0.0')", "events = select.epoll()")
    program.do("events.register(listener)")

    # A request to the frozen acceld would time out, which the shim logs.
    freeze(host.daemon.process.pid)
    time.sleep(RETRY_SECONDS)
    program.do("request(listen('0.0.0.0'), '127.0.0.1')", f"request(listener, '{host.address}')")
    assert program.process.errors == ""
    assert not has_arena(program)

    host.daemon.process.kill()
    share_link(host)

    program.do(LISTEN, "start(serve, listener)")
    remote_talker(other, host)
    wait_for_fast_path_traffic(host)
