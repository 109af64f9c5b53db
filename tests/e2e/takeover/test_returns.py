"""After a passing fault, a busy connection to another host is accelerated again."""

import time

import pytest

from lab import IPV4, wait_for
from support.links import echo_server, remote_talker, wait_for_fast_path_traffic
from support.outages import OUTAGES

# As in shim/socket/placement.c: each hand-back this soon after a takeover delays the next one more.
BRIEF_STAY = 1


def set_metrics(host, metrics):
    subnet = IPV4.subnet_of(host.address)
    host.ip(f"route replace {subnet} dev {host.link} src {host.address} congctl cubic {metrics}")


def bring_up(host):
    host.put_address_on(host.link)


FAULTS = {name: OUTAGES[name] for name in ("restart", "drain", "rule")} | {
    "metric": (lambda host: set_metrics(host, "window 20000"), lambda host: set_metrics(host, "")),
    "link": (lambda host: host.ip(f"link set {host.link} down"), bring_up),
}


def live_through(host, netdev, fault, client):
    """Returns the seconds from the fault's end until the fast path has the connection again."""
    begin, end = FAULTS[fault]
    handed_back = host.stats()["connections_handed_back"]
    begin(host)
    if fault == "restart":
        assert "had to reset 0" in host.daemon.process.errors
    else:
        wait_for(lambda: host.stats()["connections_handed_back"] > handed_back, "the hand-back")
    if fault != "link" and (netdev, fault) != ("packet", "restart"):
        client.wait_for_progress()
    end(host)
    ended = time.monotonic()
    wait_for_fast_path_traffic(host)
    return time.monotonic() - ended


def busy_client(pair):
    pair.server.takeover = ""
    echo_server(pair.server)
    client = remote_talker(pair.client, pair.server)
    wait_for_fast_path_traffic(pair.server)
    return client


@pytest.mark.parametrize(
    "netdev, fault",
    [*(("tc", fault) for fault in FAULTS), ("packet", "restart"), ("packet", "drain")],
)
def test_it_loses_no_byte_and_is_taken_over_again(pair, netdev, fault):
    client = busy_client(pair)

    for _ in range(2):
        live_through(pair.server, netdev, fault, client)

    client.do("link.hush()", "link.sock.shutdown(socket.SHUT_WR)")
    assert client.ask("link.take_rest()") == (0, "end")


@pytest.mark.long
@pytest.mark.parametrize("fault", ("restart", "drain", "rule", "metric"))
def test_it_is_back_within_a_second_each_time(pair, netdev, fault):
    client = busy_client(pair)

    seconds = []
    for _ in range(20):
        time.sleep(BRIEF_STAY)
        seconds.append(live_through(pair.server, netdev, fault, client))

    client.do("link.hush()")
    assert sorted(seconds)[-2] < 1, seconds


def test_a_server_and_a_busy_client_that_started_before_acceld(pair):
    host = pair.server
    host.takeover = ""
    host.daemon.stop()
    echo_server(host)
    client = remote_talker(pair.client, host)
    client.wait_for_progress()

    host.start_daemon_again()

    wait_for_fast_path_traffic(host)
    client.do("link.hush()")
