"""Every byte arrives, once and in order, whoever sends it and whatever lies between."""

import pytest

from lab import bridged_pair, drop_packets, packets_dropped, routed_pair, wait_for
from support.ends import (
    MIB,
    NETDEVS,
    PORT,
    WITH_ACCEL,
    End,
    assert_echo_carried,
    assert_verified,
    attach,
    make_ends,
)

PAIRINGS = [("tc", "linux-linux")] + [(n, s) for n in NETDEVS for s in WITH_ACCEL]


@pytest.mark.parametrize("netdev", (*NETDEVS, "xdp"))
def test_echo_beside_the_kernel(lab, netdev):
    """Ping and a plain server keep working on the address while accel's flow is open."""
    server, client = make_ends(lab, netdev, "accel-linux")
    plain_server = End(server.host, accel=False)
    server.listen("echo")
    plain_server.listen("echo", port=PORT + 1)

    stream = client.connect(server, "exchange_when_told", 64 * MIB)
    wait_for(lambda: server.host.stats()["rx_bytes"], "the stream to start")
    ping = client.host.start(["ping", "-c", 5, "-i", 0.02, "-w", 15, server.host.address])
    plain_stream = client.connect(plain_server, "exchange", 4 * MIB, port=PORT + 1)
    stream.tell("go\n")

    assert_verified(stream, 64 * MIB)
    assert_verified(plain_stream, 4 * MIB)
    ping.finish()
    server.assert_carried(connections=1, received=64 * MIB, sent=64 * MIB)


@pytest.mark.parametrize("sender", ("server", "client"))
@pytest.mark.parametrize("netdev, stacks", PAIRINGS)
def test_one_way(lab, netdev, stacks, sender):
    server, client = make_ends(lab, netdev, stacks)
    size = 64 * MIB
    if sender == "server":
        source, sink = server, client
        sending, receiving = server.listen("send", size), client.connect(server, "receive", size)
    else:
        source, sink = client, server
        receiving, sending = server.listen("receive", size), client.connect(server, "send", size)

    assert_verified(receiving, size)
    sending.finish()
    source.assert_carried(connections=1, received=0, sent=size)
    sink.assert_carried(connections=1, received=size, sent=0)


@pytest.mark.parametrize("netdev", NETDEVS)
def test_many_flows_at_once(lab, netdev):
    assert_echo_carried(*make_ends(lab, netdev, "accel-accel"), 1 * MIB, flows=32)


def window_probes(end):
    if end.accel:
        return end.host.stats()["zero_window_probes"]
    listing = end.host.run(["nstat", "--ignore", "--noupdate", "--zeros", "TcpExtTCPWinProbe"])
    return int(listing.split()[-2])


@pytest.mark.parametrize("netdev, stacks", PAIRINGS)
def test_stalled_reader_resumes(lab, netdev, stacks):
    server, client = make_ends(lab, netdev, stacks)
    size = 64 * MIB
    reader = server.listen("receive_when_told", size)
    writer = client.connect(server, "send", size)

    wait_for(lambda: window_probes(client), "the writer to probe a closed window")
    writer.require_running()
    reader.tell("go\n")

    assert_verified(reader, size)
    writer.finish()
    server.assert_carried(connections=1, received=size, sent=0)
    client.assert_carried(connections=1, received=0, sent=size)


@pytest.mark.parametrize("stacks", WITH_ACCEL)
@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_one_percent_loss(lab, netdev, stacks):
    pair = bridged_pair(lab)
    ends = attach(pair, netdev, stacks)
    drop_packets(pair, percent=1)

    assert_echo_carried(*ends, 2 * MIB, flows=4)

    # Over 11,000 packets cross the bridge.
    assert packets_dropped(pair) >= 50
    for end in ends:
        assert not end.accel or end.host.stats()["fast_retransmits"] > 0


@pytest.mark.parametrize("stacks", WITH_ACCEL)
@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_peer_behind_a_gateway(lab, netdev, stacks):
    assert_echo_carried(*attach(routed_pair(lab), netdev, stacks), 4 * MIB)
