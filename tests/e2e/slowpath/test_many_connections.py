"""Connections that open in quick succession, share ports, or idle in their thousands."""

import socket
import sys

import pytest

from compare.studies import memory
from lab import MIRROR, mirrored_host, wait_for
from support.ends import PORT, PROGRAMS, make_ends, make_pair, start_accel


def series(mode, host, ports):
    return [sys.executable, "-I", PROGRAMS / "series.py", mode, host.address, *ports]


@pytest.mark.parametrize("netdev, stack", [("tc", "linux"), ("tc", "accel"), ("packet", "accel")])
def test_a_series_of_connections_behaves_as_single_ones_do(lab, family, netdev, stack):
    server, client = make_ends(lab, netdev, f"linux-{stack}")
    server.host.start(series("serve", server.host, [PORT])).wait_for_text("listening")

    mode = "connect-by-acceld" if netdev == "packet" else "connect"
    client.host.run(series(mode, server.host, [PORT]), shim=client.accel)

    if client.accel:
        stats = client.host.daemon.wait_for_stats(processes=0, connections_handed_back=2)
        assert (stats["spares_used"] > 0) == (netdev == "packet")
        assert stats["kernel_no_ports"] == stats["hand_back_failures"] == 0


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_connections_outnumber_the_ports(lab, netdev):
    server, client = make_pair(lab, netdev).ends
    ports = range(PORT, PORT + 4)
    client.sysctl("net.ipv4.ip_local_port_range", "40000 40199")
    daemon = start_accel(client, netdev)
    server.start(series("serve", server, ports)).wait_for_text("listening")

    held = int(client.run(series("hold", server, ports), shim=True))

    assert held == daemon.stats()["connections_opened"] > 2 * 200


def test_an_idle_connection_takes_under_two_kib_after_a_burst(lab):
    host = mirrored_host(lab)
    connections = 3000

    def bytes_used():
        return memory.shared(host.daemon_pids()) + memory.private(host.daemon_pids())

    before = bytes_used()
    command = [sys.executable, "-I", PROGRAMS / "burst.py", connections, MIRROR, "send"]
    program = host.start(command, shim=True)
    program.wait_for_text("idle on")

    # Both ends of each connection are on this host.
    wait_for(lambda: bytes_used() - before < 2 * connections * 2048, "the buffers to be freed")

    assert host.stats()["connections"] == 2 * connections
    with host.entered():
        socket.create_connection((host.address, int(program.output.split()[-1]))).close()
    program.finish()
    assert host.stats()["rx_bytes"] == 2 * 2 * connections * len("first 12345")
