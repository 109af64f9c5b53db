"""--interface: accel takes its own segments on any interface, and the kernel misses nothing."""

import contextlib
import errno
import itertools
import json
import os
import signal
import socket
import struct

import pytest

from lab import IPV6, share_link, veth_pair, wait_for, xdp_sockets
from lab.networks import LINK
from support import frames, protocol
from support.attachments import hooks
from support.ends import KIB, MIB, PORT, End, assert_echo_carried, echo, start_accel
from support.frames import Forger, with_bytes, with_u16
from support.interfaces import UPPER, Sniffer, cable, stacked_pair
from support.links import freeze
from support.restarts import receive

QUEUES = 4
FLOWS = 64
EITHER_STEERING = pytest.mark.parametrize("netdev", ("tc", "xdp"))

# The verdicts of tc.
CONTINUE, ACCEPT, DROP = 2**32 - 1, 0, 2


def ends_of(pair):
    return End(pair.server, True), End(pair.client, False)


def set_filter(host, direction, verdict):
    """Gives the host's link one filter of its own, which has `verdict` for every frame."""
    where = f"tc filter replace dev {host.link} {direction} priority 60000 handle 1"
    host.run([*where.split(), "bpf", "direct-action", "bytecode", f"1,6 0 0 {verdict}"])


def assert_left_to_kernel(daemon, name, cause):
    """Checks that the log, `status` and `doctor` all say why."""
    daemon.wait_for_stats(interfaces_unserved=1)
    (shown,) = json.loads(daemon.control("status", "--json").stdout)["interfaces"]
    assert (shown["name"], shown["served"]) == (name, False) and cause in shown["why"]
    assert f"leaving {name} to the kernel: {shown['why']}\n" in daemon.process.errors
    assert f"{name} is left to the kernel: {shown['why']}\n" in daemon.control("status").stdout
    daemon.wait_for_stats(link_up=0)
    doctor = daemon.control("doctor", "--json")
    findings = {finding["kind"]: finding for finding in json.loads(doctor.stdout)["findings"]}
    assert cause in findings["interface_unserved"]["problem"]
    assert doctor.returncode == 1


@pytest.mark.parametrize("kind", ("bridge", "macvlan", "vxlan", "tun"))
def test_each_kind_of_interface_is_served(lab, family, kind):
    with stacked_pair(lab, kind) as pair:
        daemon = pair.server.start_daemon("--interface", UPPER)
        daemon.wait_for_stats(link_up=1)

        assert_echo_carried(*ends_of(pair), 256 * KIB, flows=2)

    daemon.wait_for_stats(dropped_checksum=0, dropped_malformed=0, dropped_too_long=0)


def test_each_connection_has_the_address_mtu_and_hop_limit_of_its_interface(lab):
    lab.family = IPV6
    pair = veth_pair(lab)
    host, other = pair.server, lab.host("other")
    second_address = cable(host, "eth1", other, mtu=9000)
    host.sysctl("net.ipv6.conf.eth1.hop_limit", 33)
    for link in (LINK, "eth1"):
        host.disable_offloads(link)
    share_link(host, "--interface", "eth1")

    for client, address, link, mtu, hop_limit in (
        (pair.client, host.address, LINK, 1500, 64),
        (other, second_address, "eth1", 9000, 33),
    ):
        host.address = address
        with Sniffer(client, client.link) as sniffer:
            echo(End(host, True), End(client, False), 64 * KIB)
            seen = sniffer.ipv6_segments()
        (own,) = json.loads(host.ip(f"-json link show {link}"))
        assert {frame[6:12].hex(":") for frame in seen} == {own["address"]}
        assert {frame[frames.IP + 7] for frame in seen} == {hop_limit}
        assert max(map(len, seen)) == frames.IP + mtu
    End(host, True).assert_carried(connections=2, received=128 * KIB, sent=128 * KIB)


@pytest.mark.parametrize("netdev, queues", [("tc", 32), ("xdp", QUEUES)])
def test_every_receive_queue_is_served(lab, netdev, queues):
    pair = veth_pair(lab, queues=queues)
    # A veth uses its receive queues only with GRO or XDP.
    pair.server.run(["ethtool", "--offload", LINK, "gro", "on"])
    pair.client.disable_offloads(LINK)
    start_accel(pair.server, netdev)

    assert_echo_carried(*ends_of(pair), 16 * KIB, FLOWS)

    listing = pair.server.run(["ethtool", "--statistics", LINK])
    taken = [int(line.split()[1]) for line in listing.splitlines() if "xdp_packets:" in line]
    assert len(taken) == queues and sum(map(bool, taken)) > queues // 2


@pytest.mark.parametrize("queues", (1, 16))
def test_no_buffer_given_to_the_kernel_straddles_a_page(lab, queues):
    """Only a driver with zero-copy would discard such a buffer, so this reads the rings itself."""
    pair = veth_pair(lab, queues=queues)
    start_accel(pair.server, "xdp")

    assert_echo_carried(*ends_of(pair), 64 * KIB, FLOWS)

    sockets = xdp_sockets.of(pair.server.stats()["fastpath_pid"])
    assert len(sockets) == queues
    for sock in sockets:
        assert len(sock.buffers) >= 2048
        # The kernel allows no chunk longer than a page, and these are all of one length.
        assert {address % 4096 for address in sock.buffers} == {0}
        assert min(b - a for a, b in itertools.pairwise(sorted(sock.buffers))) == 4096
        assert sock.invalid_descriptors == 0


def test_gso_sends_several_segments_as_one_frame(lab, family):
    pair = veth_pair(lab)
    share_link(pair.server)

    assert_echo_carried(*ends_of(pair), 4 * MIB)

    (link,) = json.loads(pair.server.ip(f"-json -stats link show {pair.server.link}"))
    sent = link["stats64"]["tx"]
    assert sent["bytes"] > 4 * MIB and sent["packets"] < pair.server.stats()["tx_packets"] / 2


@pytest.mark.parametrize("queue", ("limit 32kb", "limit 16mb"), ids=("drops", "pushes back"))
def test_interface_with_a_slow_queue_of_its_own(lab, queue):
    pair = veth_pair(lab)
    host = pair.server
    host.run(f"tc qdisc replace dev {host.link} root tbf rate 400mbit burst 16kb {queue}".split())
    share_link(host)

    assert_echo_carried(End(host, True), End(pair.client, False), MIB, flows=8)

    (shaper,) = json.loads(host.run(f"tc -json -stats qdisc show dev {host.link} root".split()))
    assert shaper["bytes"] > 8 * MIB


@EITHER_STEERING
def test_only_untagged_segments_for_this_host_are_steered(pair):
    End(pair.server, True).listen("echo")
    with Forger(pair.server, pair.client) as forger:
        pair.server.daemon.wait_for_stats(connections_opened=1)
        stranger = forger.first_segment(b"not for accel")

        forger.send(stranger[:12] + bytes.fromhex("8100 0007") + stranger[12:])
        forger.send(with_bytes(stranger, 0, bytes.fromhex("020000000099")))
        forger.connection.sendall(b"ours")

        assert receive(forger.connection, 4) == b"ours"
        pair.server.daemon.wait_for_stats(rx_bytes=4, connections_handed_back=0)


@EITHER_STEERING
def test_a_syn_is_never_steered(pair):
    End(pair.server, True).listen("echo")
    with Forger(pair.server, pair.client) as forger:
        pair.server.daemon.wait_for_stats(connections_opened=1)
        before = pair.server.kernel_counter("TcpInSegs")

        forger.send(forger.syn())

        wait_for(lambda: pair.server.kernel_counter("TcpInSegs") > before, "the kernel to get it")
        assert pair.server.stats()["rx_packets"] == 0


def test_checksums_are_verified_on_an_interface_that_is_no_veth(lab):
    """The client's own segments come unfinished, and the forged ones as from a wire."""
    with stacked_pair(lab, "macvlan") as pair:
        daemon = pair.server.start_daemon("--interface", UPPER)
        End(pair.server, True).listen("echo")
        with Forger(pair.server, pair.client) as forger:
            daemon.wait_for_stats(connections_opened=1)
            frame = forger.first_segment(b"corrupt")
            unfinished = frames.ones_complement_sum(frames.pseudo_header(frame))

            forger.send(frame[:-1] + b"T")
            forger.send(with_u16(frame, frames.TCP_CHECKSUM, unfinished))
            daemon.wait_for_stats(dropped_checksum=2, rx_bytes=0)

            forger.connection.sendall(b"sound")
            assert receive(forger.connection, 5) == b"sound"
            daemon.wait_for_stats(dropped_checksum=2, rx_bytes=5)


@EITHER_STEERING
def test_frames_that_find_the_port_full_are_counted_and_kept_from_the_kernel(pair):
    daemon = pair.server.daemon
    End(pair.server, True).listen("echo")
    with Forger(pair.server, pair.client) as forger:
        daemon.wait_for_stats(connections_opened=1)
        corrupt = forger.first_segment(bytes(1400))[:-1] + b"x"

        # A slow test may find that acceld has replaced the stopped fast path.
        def overflow():
            fast_path = daemon.wait_for_stats(link_up=1)["fastpath_pid"]
            os.kill(fast_path, signal.SIGSTOP)
            for _ in range(9000):
                forger.send(corrupt)
            with contextlib.suppress(ProcessLookupError):
                os.kill(fast_path, signal.SIGCONT)
            return daemon.stats()["dropped_port_full"]

        wait_for(overflow, "a count of dropped frames")
        forger.connection.sendall(b"alive")
        assert receive(forger.connection, 5) == b"alive"
        daemon.wait_for_stats(rx_bytes=5, connections_handed_back=0)


@pytest.mark.parametrize("direction", ("ingress", "egress"))
def test_other_filters_keep_their_verdicts(pair, served, direction):
    actor, peer = served
    set_filter(pair.server, direction, CONTINUE)
    actor.begin("while block := sock.recv(9): sock.send(block)")
    peer.send(b"a")
    assert peer.recv(1) == b"a"

    set_filter(pair.server, direction, DROP)
    peer.send(b"b")
    retransmissions = pair.client.kernel_counter("TcpRetransSegs")
    wait_for(lambda: pair.client.kernel_counter("TcpRetransSegs") > retransmissions, "a time-out")
    with pytest.raises(BlockingIOError):
        os.read(peer.fileno(), 1)
    assert direction == "egress" or pair.server.stats()["rx_bytes"] == 1

    set_filter(pair.server, direction, CONTINUE)
    assert peer.recv(1) == b"b"


def test_an_interface_whose_frames_do_not_reach_the_filter_is_left_to_the_kernel(lab):
    pair = veth_pair(lab)
    host = pair.server
    host.run(f"tc qdisc add dev {LINK} ingress".split())
    set_filter(host, "ingress", ACCEPT)
    daemon = host.start_daemon("--interface", LINK)

    assert_left_to_kernel(daemon, LINK, "do not reach")
    echo(*ends_of(pair), KIB)
    assert daemon.stats()["connections_opened"] == 0

    set_filter(host, "ingress", CONTINUE)
    daemon.wait_for_stats(interfaces_unserved=0, link_up=1)
    assert_echo_carried(*ends_of(pair), KIB)
    daemon.stop()
    assert "60000" in hooks(host)[LINK][1] and "accel" not in hooks(host)[LINK][1]


def test_a_filter_that_is_removed_comes_back(pair, served):
    actor, peer = served
    daemon = pair.server.daemon

    pair.server.run(f"tc qdisc delete dev {LINK} clsact".split())

    daemon.wait_for_stats(connections_handed_back=1)
    peer.send(b"a")
    actor.do("assert sock.recv(1) == b'a'")
    daemon.process.wait_for_text(f"serving {LINK}")
    assert "accel_filter" in hooks(pair.server)[LINK][1]


@pytest.mark.parametrize("netdev_after", ("tc", "xdp"))
def test_the_filter_of_a_killed_daemon_takes_nothing_and_is_replaced(pair, served, netdev_after):
    actor, peer = served
    host, port = pair.server, peer.getsockname()[1]
    freeze(actor.process.pid)
    host.daemon.process.stop(signal.SIGKILL)
    actor.process.kill()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()
    wait_for(lambda: not host.run(["ss", "-Htan"]), "the muted socket to go")
    assert "accel_filter" in hooks(host)[LINK][1]

    with host.entered():
        listener = socket.create_server((host.address, PORT))
    with listener, pair.client.entered():
        with socket.create_connection((host.address, PORT), 20, ("", port)) as again:
            listener.settimeout(20)
            again.send(b"same tuple")
            with listener.accept()[0] as accepted:
                assert accepted.recv(99) == b"same tuple"
                accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    host.daemon = None
    start_accel(host, netdev_after)
    assert hooks(host)[LINK][1].count("handle") == (netdev_after == "tc")
    assert_echo_carried(*ends_of(pair), KIB)


@EITHER_STEERING
def test_an_interface_is_followed_from_a_link_that_is_down_through_a_rename(lab, netdev):
    pair = veth_pair(lab)
    host = pair.server
    host.ip(f"link set {LINK} down")
    daemon = host.start_daemon("--interface", LINK, "--steering", netdev)
    assert_left_to_kernel(daemon, LINK, "link is down")

    host.ip(f"link set {LINK} name renamed0")
    host.put_address_on("renamed0")

    daemon.wait_for_stats(link_up=1, interfaces_unserved=0)
    assert_echo_carried(*ends_of(pair), 64 * KIB)
    assert json.loads(daemon.control("status", "--json").stdout)["interfaces"] == [
        {"name": "renamed0", "served": True, "why": None}
    ]


def test_an_interface_that_is_deleted_is_served_when_it_is_made_again(lab):
    host, client = lab.host("server"), lab.host("client")
    host.takeover = "eager"
    cable(host, LINK, client)
    daemon = share_link(host)

    host.ip(f"link delete {LINK}")
    wait_for(lambda: "deleted" in daemon.control("status").stdout, "acceld to notice")
    assert_left_to_kernel(daemon, LINK, "deleted")
    host.address = cable(host, LINK, client)

    daemon.wait_for_stats(link_up=1)
    assert_echo_carried(End(host, True), End(client, False), 64 * KIB)


@pytest.mark.parametrize(
    "steering, name, commands, cause",
    [
        ("tc", LINK, "ip link add br0 type bridge; ip link set eth0 master br0", "a port of"),
        ("xdp", "br0", "ip link add br0 up type bridge; ip link set eth0 master br0", "a bridge"),
        ("xdp", LINK, "true", "17 receive queues"),
        ("xdp", LINK, "ip link set eth0 mtu 9001", "MTU"),
        (
            "xdp",
            LINK,
            "tc qdisc add dev eth0 clsact; tc filter add dev eth0 egress u32 match u8 0 0",
            "tc filters",
        ),
    ],
)
def test_an_interface_that_the_steering_does_not_suit(lab, steering, name, commands, cause):
    host = veth_pair(lab, queues=17 if "17" in cause else 1).server
    host.run(["sh", "-ec", commands])
    wait_for(lambda: "state UP" in host.ip(f"link show {name}"), "the link to come up")

    daemon = host.start_daemon("--interface", name, "--steering", steering)

    assert_left_to_kernel(daemon, name, cause)


def test_xdp_leaves_frames_to_the_kernel_once_they_come_by_a_queue_it_lacks(lab):
    pair = veth_pair(lab, queues=QUEUES)
    pair.client.run(f"ethtool --set-channels {LINK} tx 1".split())
    pair.server.run(f"ethtool --set-channels {LINK} rx 1".split())
    daemon = start_accel(pair.server, "xdp")
    assert "once a TCP segment has reached" in daemon.control("status").stdout

    pair.server.run(f"ethtool --set-channels {LINK} rx {QUEUES}".split())
    pair.client.run(f"ethtool --set-channels {LINK} tx {QUEUES}".split())
    echo(*ends_of(pair), KIB, flows=24)

    assert_left_to_kernel(daemon, LINK, "a queue that AF_XDP does not read")


@pytest.mark.parametrize("op", (protocol.LISTEN, protocol.CONNECT))
@pytest.mark.parametrize("netdev, refused", [("tc", True), ("packet", False)])
def test_acceld_opens_no_connection_on_a_shared_interface(pair, op, refused):
    host = pair.server
    with host.entered():
        version = protocol.learn_version(protocol.connect(host.socket))
        control, sock = protocol.connect(host.socket), socket.socket()
    # The address and port to connect to end the body, before two bytes that count the spares.
    peer = socket.inet_pton(socket.AF_INET6, f"::ffff:{pair.client.address}")
    body = (peer + struct.pack("!H2x", PORT)).rjust(protocol.BODY_BYTES[op], b"\0")
    with control, sock:
        control.send(protocol.request(version, protocol.ATTACH))
        assert protocol.header_of(control.recv(protocol.LONGEST_REPLY)).result == 0
        if op == protocol.LISTEN:
            sock.listen()

        socket.send_fds(control, [protocol.message(version, op, body)], [sock.fileno()])

        result = protocol.header_of(control.recv(protocol.LONGEST_REPLY)).result
        assert result == (-errno.EXDEV if refused else 0)
