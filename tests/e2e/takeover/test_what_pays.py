"""Under default settings, the fast path has just the connections that gain from it."""

import pytest

from lab import wait_for
from support.ends import PORT, on_port
from support.links import Program, echo_server, remote_talker, wait_for_fast_path_traffic
from support.relatives import shared_files

LARGE_SIZES = "[65000]"


@pytest.fixture
def server(pair):
    pair.server.takeover = ""
    return echo_server(pair.server)


def short_connections(pair, count):
    return Program(
        pair.client,
        f"for _ in range({count}):",
        f"    link = dial(('{pair.server.address}', {PORT})); link.put(100); link.take(100)",
        "    link.sock.close()",
        env={"LD_PRELOAD": ""},
    )


def test_a_connection_that_turns_to_bulk_goes_back_and_returns(pair, server):
    host, client = pair.server, remote_talker(pair.client, pair.server)

    for _ in range(2):
        wait_for_fast_path_traffic(host)
        before = host.stats()["handed_back_bulk"]
        client.do("link.hush()", f"link.talk({LARGE_SIZES})")
        wait_for(lambda: host.stats()["handed_back_bulk"] > before, "the hand-back")
        opened = host.daemon.wait_for_stats(connections=0)["connections_opened"]
        for _ in range(10):
            client.wait_for_progress()
        assert host.stats()["connections_opened"] == opened
        client.do("link.hush()", "link.talk(SMALL_SIZES)")

    wait_for_fast_path_traffic(host)
    client.do("link.hush()", "link.sock.shutdown(socket.SHUT_WR)")
    assert client.ask("link.take_rest()") == (0, "end")


def test_a_process_that_slows_down_goes_back_and_returns(pair, server):
    host, client = pair.server, remote_talker(pair.client, pair.server)
    wait_for_fast_path_traffic(host)
    before = host.stats()["handed_back_idle"]

    def exchange_slowly():
        client.do("for _ in range(25): link.put(100); link.take(100); time.sleep(0.012)")
        return host.stats()

    client.do("link.hush()")
    wait_for(lambda: exchange_slowly()["handed_back_idle"] > before, "the hand-back")
    opened = host.stats()["connections_opened"]
    assert [exchange_slowly()["connections_opened"] for _ in range(3)] == [opened] * 3

    client.do("link.talk(SMALL_SIZES)")
    wait_for_fast_path_traffic(host)
    client.do("link.hush()")


def test_a_program_with_nothing_to_take_over_maps_no_arena(pair, server):
    host = pair.server
    client = short_connections(pair, 200)
    client.do(f"link = dial(('{host.address}', {PORT}))", "link.put(100); link.take(100)")
    server.do("select.select([], [listener], [], 0)", "join(in_child(int))")

    assert not shared_files(server.pid)
    host.daemon.wait_for_stats(programs=0, connections_opened=0, rx_packets=0)

    client.do("link.talk(SMALL_SIZES)")
    wait_for_fast_path_traffic(host)
    assert shared_files(server.pid)
    client.do("link.hush()")


@on_port
def test_on_a_port_bulk_stays_and_later_handshakes_are_accelds(pair, server):
    host, client = pair.server, remote_talker(pair.client, pair.server, sizes=LARGE_SIZES)
    wait_for_fast_path_traffic(host)
    assert host.kernel_counter("TcpPassiveOpens") == 1

    def has_taken_the_short_cut():
        by_kernel = host.kernel_counter("TcpPassiveOpens")
        opened = host.stats()["connections_opened"]
        short_connections(pair, 20)
        by_acceld = host.stats()["connections_opened"] - opened
        return by_acceld == 20 and host.kernel_counter("TcpPassiveOpens") == by_kernel

    wait_for(has_taken_the_short_cut, "acceld to open the connections")
    client.do("link.hush()")
    assert host.stats()["connections_handed_back"] == 0
