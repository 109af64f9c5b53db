"""Memory comes back after a burst, and a full chunk pool harms no connection."""

import re
import signal
import time

import pytest

from lab import MIRROR, mirrored_host, wait_for
from support.ends import MIB, MIXED, PORT, End, fallbacks, make_ends
from support.footprint import LEFT_OVER, Gauge, Program

CLIENTS = 60
BURST = 1_000_000
POOL_MIB = 640
MAX_TIME_WAIT = 32768


def make_site(lab, placement):
    if placement.endswith("mirror"):
        return [End(mirrored_host(lab, on_port=placement == "port_mirror"), accel=True)] * 2
    return make_ends(lab, placement, "accel-linux" if placement == "tc" else "accel-accel")


def start_programs(server_end, client_end):
    server, client = (Program(end.host, end.accel) for end in (server_end, client_end))
    server.do(f"listen {server_end.host.address} {PORT}")
    client.do("allocate 1")
    return server, client


def connect(server_end, server, client, count, port=PORT):
    address = MIRROR if server_end.host.has_mirror else server_end.host.address
    server.begin(f"accept {count}")
    client.do(f"connect {address} {port} {count}")
    assert server.wait() == "ok"


def converse(first, second, size, among=":"):
    """Each sends to the other. The sender starts first, so that its bytes pile up."""
    for sender, receiver in ((first, second), (second, first)):
        sender.begin(f"send {size} {among}")
        receiver.do(f"receive {size} {among}")
        assert sender.wait() == "ok"


@pytest.mark.parametrize(
    "placement, afterwards",
    [
        ("mirror", "close"),
        ("port_mirror", "close"),
        ("mirror", "lock"),
        ("tc", "stop"),
        ("memif", "stop"),
    ],
)
def test_memory_comes_back_after_a_burst_of_bytes(lab, placement, afterwards):
    ends = make_site(lab, placement)
    host = ends[0].host
    host.sysctl("net.ipv4.tcp_wmem", f"4096 {2 * BURST} {4 * BURST}")
    ends[1].host.sysctl("net.ipv4.tcp_wmem", f"4096 {2 * BURST} {4 * BURST}")
    server, client = start_programs(*ends)
    connect(ends[0], server, client, CLIENTS)
    if afterwards == "lock":
        server.do("lock 3")
    gauge = Gauge(host, server.pid, *[client.pid] * placement.endswith("mirror"))
    mapped = server.mib("VmSize")

    for sender, receiver in ((client, server), (server, client)):
        sender.do(f"send {BURST}")
        # Bytes that wait to be read keep their pages, however long this takes.
        if sender is server:
            assert gauge.growth() > 3 * LEFT_OVER
        receiver.do(f"receive {BURST}")
    if afterwards == "close":
        server.do("close")
        client.do("close")
    elif afterwards == "stop":
        server.process.send_signal(signal.SIGSTOP)
    gauge.assert_comes_back()

    server.process.send_signal(signal.SIGCONT)
    if (placement, afterwards) == ("mirror", "close"):
        # The shim unmaps chunks while it waits for accel's sockets, and this listener is none.
        connect(ends[0], server, client, 1)
    wait_for(lambda: server.do("poll") or server.mib("VmSize") < mapped + 8, "unmapped chunks")
    if afterwards != "close":
        converse(server, client, 100_000)
    stats = host.stats()
    assert stats["bytes_trimmed"] > 2 * LEFT_OVER
    assert min(stats["rx_bytes"], stats["tx_bytes"]) >= CLIENTS * BURST
    assert fallbacks(stats) == {}


@pytest.mark.parametrize("placement", ("tc", pytest.param("memif", marks=pytest.mark.long)))
def test_memory_comes_back_after_a_burst_of_connections(lab, placement):
    count = 8000
    ends = make_site(lab, placement)
    host = ends[0].host
    server, client = start_programs(*ends)
    connect(ends[0], server, client, 1)
    gauge = Gauge(host, server.pid)

    connect(ends[0], server, client, count)
    converse(client, server, 100)
    assert gauge.growth() > 1.5 * LEFT_OVER
    client.do("close")
    server.do("close")
    gauge.assert_comes_back()

    connect(ends[0], server, client, 1000)
    converse(client, server, 100)
    assert host.stats()["connections_opened"] >= count + 1001
    assert fallbacks(host.stats()) == {}


@pytest.mark.long
@pytest.mark.parametrize("stacks", MIXED)
def test_connections_in_time_wait_keep_little_memory(lab, stacks):
    rounds, each = 5, 8000
    ends = make_ends(lab, "packet", stacks)
    server, client = start_programs(*ends)
    host, first, second = (
        (ends[0].host, server, client) if ends[0].accel else (ends[1].host, client, server)
    )
    gauge = Gauge(host, first.pid)

    for port in range(PORT + 1, PORT + 1 + rounds):
        server.do(f"listen {ends[0].host.address} {port}")
        connect(ends[0], server, client, each, port)
        first.do("close")
        second.do("close")
    host.daemon.wait_for_stats(connections=MAX_TIME_WAIT, connections_time_wait=MAX_TIME_WAIT)
    gauge.assert_comes_back()

    assert host.stats()["connections_time_wait"] == MAX_TIME_WAIT
    assert host.stats()["connections_opened"] == rounds * each
    assert fallbacks(host.stats()) == {}


def test_a_steady_load_keeps_its_pages_while_those_of_a_burst_go(lab):
    ends = make_site(lab, "mirror")
    host = ends[0].host
    server, client = start_programs(*ends)
    connect(ends[0], server, client, CLIENTS)
    gauge = Gauge(host, server.pid, client.pid)
    server.do(f"send {BURST}")
    client.do(f"receive {BURST}")

    def load(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            server.do(f"send {BURST} :4")
            client.do(f"receive {BURST} :4")

    def keeps_its_pages():
        """Whether little is trimmed during two passes of the trimmer.

        A load that stalls on a busy machine rightly loses pages, so the caller tries again.
        """
        trimmed = host.stats()["bytes_trimmed"]
        load(2.1)
        return host.stats()["bytes_trimmed"] - trimmed < BURST

    wait_for(lambda: load(0.1) or gauge.growth() < LEFT_OVER, "the burst's pages to go")
    load(1.1)
    assert host.stats()["bytes_trimmed"] > CLIENTS * BURST / 2
    wait_for(keeps_its_pages, "trimming to stop")


def test_slow_readers_that_fill_the_send_pool_go_to_the_kernel(lab):
    ends = make_site(lab, "tc")
    host, each = ends[0].host, 8 * MIB
    slow = POOL_MIB * MIB // each + 10
    host.sysctl("net.ipv4.tcp_wmem", f"4096 16384 {each}")
    ends[1].host.sysctl("net.ipv4.tcp_rmem", "4096 8192 8192")
    server, client = start_programs(*ends)
    connect(ends[0], server, client, 1 + slow)

    server.do("stuff 1:")

    handed_back = host.stats()["handed_back_resources"]
    least = int(re.search(r"least (\d+)", server.process.output)[1])
    assert 0 < handed_back < slow / 2
    # The last connections were handed back with nothing queued, so they take only what Linux would.
    assert 0 < least < 300_000
    converse(server, client, 5000, ":1")
    assert fallbacks(host.stats()) == {"handed_back_resources": handed_back}
    client.do(f"receive {least} -{handed_back + 1}:")


def test_unread_connections_that_fill_the_receive_pool_go_to_the_kernel(lab):
    ends = make_site(lab, "tc")
    host, each = ends[0].host, 6 * MIB
    unread = POOL_MIB * MIB // each + 10
    host.sysctl("net.ipv4.tcp_rmem", f"4096 {2 * each} {2 * each}")
    server, client = start_programs(*ends)
    connect(ends[0], server, client, 1 + unread)

    client.do(f"send {each} 1:")

    converse(client, server, 3 * MIB, ":1")
    wait_for(lambda: host.stats()["handed_back_resources"], "a connection to go")
    stats = host.stats()
    assert 0 < stats["handed_back_resources"] < unread / 2
    assert set(fallbacks(stats)) == {"handed_back_resources"}
    server.do(f"receive {each} 1:")
    assert host.stats()["rx_bytes"] > POOL_MIB * MIB * 3 / 4
