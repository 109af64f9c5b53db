"""Direct connections need no daemon: whatever happens to acceld costs them speed at most."""

import signal
import time

import pytest

from lab import wait_for
from support.links import (
    UNREAD,
    Program,
    connect,
    echo_server,
    freeze,
    host_with,
    in_both_modes,
    leave_unread,
    ring_mappings,
    talker,
    wait_for_ring_traffic,
)
from support.outages import OUTAGES


def live_through(host, outage, server, client):
    """Returns the seconds from the end of the outage until rings carry the connection again."""
    begin, end = OUTAGES[outage]
    begin(host)
    if outage != "freeze":
        wait_for(
            lambda: not ring_mappings(server.pid) and not ring_mappings(client.pid),
            "both ends to give up their rings",
        )
    client.wait_for_progress()
    end(host)
    ended = time.monotonic()
    wait_for_ring_traffic(host)
    return time.monotonic() - ended


def busy_pair(lab, takeover):
    host = host_with(lab, takeover)
    server, client = echo_server(host), talker(host)
    wait_for_ring_traffic(host)
    return host, server, client


@in_both_modes
@pytest.mark.parametrize("outage", OUTAGES)
def test_a_busy_connection_loses_no_byte_and_becomes_direct_again(lab, takeover, outage):
    host, server, client = busy_pair(lab, takeover)

    live_through(host, outage, server, client)

    client.do("link.hush()", "link.sock.shutdown(socket.SHUT_WR)")
    assert client.ask("link.take_rest()") == (0, "end")


@pytest.mark.long
@pytest.mark.parametrize("outage", OUTAGES)
def test_it_is_direct_again_within_about_a_second_each_time(lab, outage):
    host, server, client = busy_pair(lab, "auto")

    seconds = sorted(live_through(host, outage, server, client) for _ in range(20))

    client.do("link.hush()")
    assert seconds[-2] < 1.5, seconds


@pytest.mark.parametrize("outage", OUTAGES)
def test_bytes_that_lie_unread_in_a_ring_outlast_it(lab, outage):
    host = host_with(lab, "eager")
    reader, writer = Program(host), Program(host)
    connect(reader, writer)
    leave_unread(reader, writer)

    OUTAGES[outage][0](host)

    writer.do("outlet.put(1000)", "outlet.sock.close()")
    assert reader.ask("inlet.take_rest()") == (UNREAD + 1000, "end")


@pytest.mark.parametrize("outage", ("kill", "freeze"))
def test_no_close_fork_or_exit_waits_for_acceld(lab, outage):
    """There are so many that even a wait with a time-out of a second would end the test."""
    host = host_with(lab, "eager")
    server = echo_server(host)
    client = Program(host, "links = [dial(ADDRESS) for _ in range(30)]")
    client.do("for link in links * 2: link.put(100); link.take(100)")
    assert len(ring_mappings(client.pid)) == 30

    OUTAGES[outage][0](host)

    client.do("for link in links[1:]: join(in_child(lambda: None)); link.sock.close()")
    client.do("links[0].put(100); links[0].take(100)")
    for program in (client, server):
        program.process.end_input()
        program.process.finish()


def test_new_busy_connections_do_not_wait_for_a_frozen_acceld(lab):
    """Each is offered, and no offer may hold its socket open."""
    host, server, client = busy_pair(lab, "auto")
    client.do("link.hush()")
    freeze(host.daemon.process.pid)

    client.do(
        "for _ in range(30):",
        "    short = dial(ADDRESS)",
        "    for _ in range(50): short.put(100); short.take(100)",
        "    short.sock.shutdown(socket.SHUT_WR)",
        "    assert short.take_rest() == (0, 'end')",
    )

    host.daemon.process.send_signal(signal.SIGCONT)
    client.do("link.talk()")
    wait_for_ring_traffic(host)
