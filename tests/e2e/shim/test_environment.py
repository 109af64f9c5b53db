"""A preloaded program with no daemon, and the variables that steer the shim."""

import json

import pytest

from lab import veth_pair
from support.ends import MIB, NETDEVS, End, assert_verified, make_ends

DEFAULTS = {"ACCEL_REQUIRE": "", "ACCEL_STATS": "stats.json"}


def echo_quietly(server, client, env):
    """Returns what each program wrote to ACCEL_STATS."""
    listener = server.listen("echo", env=env)
    caller = client.connect(server, "exchange", MIB, env=env)
    assert_verified(caller, MIB)
    assert listener.finish() == "listening\nconnected\n"
    assert listener.errors == caller.errors == ""
    return [json.loads((end.host.directory / "stats.json").read_text()) for end in (server, client)]


@pytest.fixture
def ends_with_no_daemon(lab):
    return [End(host, accel=True) for host in veth_pair(lab).ends]


@pytest.mark.parametrize("stale_socket", (False, True))
def test_with_no_daemon_programs_run_on_the_kernel_in_silence(ends_with_no_daemon, stale_socket):
    if stale_socket:
        for end in ends_with_no_daemon:
            end.host.start_daemon().process.kill()
            assert end.host.socket.exists()

    for stats in echo_quietly(*ends_with_no_daemon, DEFAULTS):
        assert stats["connections_accelerated"] == 0


@pytest.mark.parametrize("side", ("listen", "connect"))
def test_require_fails_with_no_daemon(ends_with_no_daemon, side):
    server, client = ends_with_no_daemon
    plain = End(server.host, accel=False).listen("echo")
    address = (client if side == "listen" else server).host.address

    program = client.start_peer(side, address, "exchange", env={"ACCEL_REQUIRE": "1"})

    assert program.wait() > 0
    assert program.output == ""
    assert program.errors.count("\n") == 1
    assert str(client.host.socket) in program.errors
    assert "connected" not in plain.output


@pytest.mark.parametrize("netdev", NETDEVS)
def test_net_off_stays_on_the_kernel(lab, netdev):
    ends = make_ends(lab, netdev, "accel-accel")

    for stats in echo_quietly(*ends, DEFAULTS | {"ACCEL_NET": "0"}):
        assert stats["connections_accelerated"] == 0
    for end in ends:
        end.assert_carried(connections=0, received=0, sent=0)


@pytest.mark.parametrize("netdev", NETDEVS)
def test_a_daemon_is_used_and_the_stats_say_so(lab, netdev):
    ends = make_ends(lab, netdev, "accel-accel")

    for stats in echo_quietly(*ends, DEFAULTS):
        assert (stats["connections_accelerated"], stats["connections_kernel"]) == (1, 0)
        assert stats["rx_bytes"] == stats["tx_bytes"] == MIB
    for end in ends:
        end.assert_carried(connections=1, received=MIB, sent=MIB)
