"""Sysctls and route metrics that are set while acceld runs have the effect that they have on Linux.

Most cases run twice on one host, on accel and on the kernel.
"""

import socket
import sys
import time

import pytest

from lab import IPV4, bridged_pair, drop_packets, veth_pair, wait_for
from lab.waiting import TIMEOUT
from support.ends import KIB, PORT, PROGRAMS, attach, echo, make_pair
from support.frames import ETH_P_ALL, IP, SYN

MSS, NO_OPERATION = 2, 1


def start_caller(host, address, shim, *options):
    command = [sys.executable, "-I", PROGRAMS / "caller.py", address, PORT, *options]
    return host.start(command, shim=shim)


def set_metrics(host, family, metrics):
    subnet = family.subnet_of(host.address)
    host.ip(f"route replace {subnet} dev {host.link} src {host.address} {metrics}")


def describe_syn(frame):
    """Returns a SYN's hop limit, window, MSS and option kinds, or None for any other frame."""
    v4 = frame[IP] >> 4 == 4
    protocol, hops, tcp = (frame[IP + 9], frame[IP + 8], IP + 20)
    if not v4:
        protocol, hops, tcp = (frame[IP + 6], frame[IP + 7], IP + 40)
    if protocol != socket.IPPROTO_TCP or frame[tcp + 13] != SYN:
        return None
    rest, options = frame[tcp + 20:], {}
    while rest and rest[0]:
        length = 1 if rest[0] == NO_OPERATION else rest[1]
        options[rest[0]], rest = int.from_bytes(rest[2:length], "big"), rest[length:]
    window = int.from_bytes(frame[tcp + 14:tcp + 16], "big")
    kinds = sorted(set(options) - {NO_OPERATION})
    return {"hops": hops, "window": window, "mss": options[MSS], "options": kinds}


def syn_of(pair, shim):
    """What the server sends when it calls a closed port of the client."""
    with pair.client.entered():
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        raw.bind((pair.client.link, ETH_P_ALL))
    with raw:
        raw.settimeout(TIMEOUT)
        opened = pair.server.kernel_counter("TcpActiveOpens")
        assert start_caller(pair.server, pair.client.address, shim).finish() == "ECONNREFUSED\n"
        assert pair.server.kernel_counter("TcpActiveOpens") - opened == (0 if shim else 1)
        while not (syn := describe_syn(raw.recv(2048).ljust(IP + 40, b"\0"))):
            pass
    return syn


def test_syn_follows_sysctls_and_metrics(lab, family):
    pair = make_pair(lab, "packet")
    host = attach(pair, "packet", "accel-linux")[0].host
    set_metrics(host, family, "advmss 1300 initrwnd 4")
    host.sysctl("net.ipv4.ip_default_ttl", 33)
    host.sysctl(f"net.ipv6.conf.{host.link}.hop_limit", 44)
    host.sysctl("net.ipv4.tcp_timestamps", 0)
    hops = 33 if family is IPV4 else 44
    wanted = {"hops": hops, "window": 5200, "mss": 1300, "options": [MSS, 3, 4]}
    assert syn_of(pair, shim=True) == syn_of(pair, shim=False) == wanted

    set_metrics(host, family, "advmss 1300 initrwnd 4 hoplimit 7")
    host.sysctl("net.ipv4.tcp_sack", 0)
    host.sysctl("net.ipv4.tcp_window_scaling", 0)
    wanted |= {"hops": 7, "options": [MSS]}
    assert syn_of(pair, shim=True) == syn_of(pair, shim=False) == wanted


def test_change_through_another_mount_of_proc(lab):
    """As under systemd, where inotify does not tell acceld of it."""
    pair = make_pair(lab, "packet")
    attach(pair, "packet", "accel-linux")
    assert syn_of(pair, shim=True)["hops"] == 64

    pair.server.run(["unshare", "--mount-proc", "sysctl", "net.ipv4.ip_default_ttl=21"])
    time.sleep(1)  # the documented bound

    assert syn_of(pair, shim=True)["hops"] == 21


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_timers_of_open_connections(lab, netdev):
    """With the defaults these would wait for a quarter of an hour, two hours and two minutes."""
    pair = bridged_pair(lab)
    accel, linux = attach(pair, netdev, "accel-linux")
    host = accel.host
    linux.listen("ignore", flows=4)

    def call_twice(*options):
        return [start_caller(host, linux.host.address, shim, *options) for shim in (True, False)]

    senders = call_twice()
    for name in ("time", "intvl", "probes"):
        host.sysctl(f"net.ipv4.tcp_keepalive_{name}", 1)
    idlers = call_twice("SO_KEEPALIVE=1")
    for caller in senders + idlers:
        caller.wait_for_text("connected")
    drop_packets(pair, 100)
    host.sysctl("net.ipv4.tcp_retries2", 1)
    host.sysctl("net.ipv4.tcp_syn_retries", 1)
    for caller in senders:
        caller.tell("anyone there?\n")

    callers = senders + idlers + call_twice()
    assert [caller.finish().split()[-1] for caller in callers] == ["ETIMEDOUT"] * 6
    # The third is the handshake, which on tc is the kernel's.
    timed_out = 2 if netdev == "tc" else 3
    host.daemon.wait_for_stats(connections_opened=2, connections_timed_out=timed_out, connections=0)


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_metrics_decide_who_carries_a_connection(lab, netdev):
    accel, linux = attach(make_pair(lab, netdev), netdev, "accel-linux")
    refused = ["window 20000", "cwnd lock 4", "features ecn", "mtu lock 1400", "congctl reno"]

    for count, metrics in enumerate(refused, start=1):
        set_metrics(accel.host, IPV4, metrics)
        before = accel.host.stats()["kernel_tuning"]
        echo(*((accel, linux) if count % 2 else (linux, accel)), KIB)
        assert accel.host.daemon.wait_for_stats(connections_opened=0)["kernel_tuning"] > before
    set_metrics(accel.host, IPV4, "congctl cubic initcwnd 30 rto_min 50ms quickack 1 mtu 1400")
    echo(accel, linux, KIB)

    accel.assert_carried(connections=1, received=KIB, sent=KIB)


def test_traffic_class_that_is_set_on_an_open_connection(lab, family):
    pair = veth_pair(lab)
    host = attach(pair, "tc", "accel-linux")[0].host
    option = "IPPROTO_IP, s.IP_TOS" if family is IPV4 else "IPPROTO_IPV6, s.IPV6_TCLASS"
    program = (
        "import socket as s, sys, time\n"
        f"c = s.create_connection((sys.argv[1], {PORT}))\n"
        f"c.setsockopt(s.{option}, int(sys.argv[2]))\n"
        "while c.send(b'x'): time.sleep(0.01)"
    )
    domain = socket.AF_INET if family is IPV4 else socket.AF_INET6
    with pair.client.entered():
        listener = socket.create_server((pair.client.address, PORT), family=domain)
        raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        raw.bind((pair.client.link, ETH_P_ALL))

    def class_of_next_frame():
        start = int.from_bytes(raw.recv(2048)[IP:IP + 2], "big")
        return (start if family is IPV4 else start >> 4) & 0xFF

    with listener, raw:
        raw.settimeout(TIMEOUT)
        for shim, wanted in ((False, 0x28), (True, 0x48)):
            command = [sys.executable, "-I", "-c", program, pair.client.address, wanted]
            sender = host.start(command, shim=shim)
            wait_for(lambda: class_of_next_frame() == wanted, "that class", longest_pause=0)
            sender.stop()
    stats = host.stats()
    assert stats["connections_opened"] == 1 and not stats["connections_handed_back"]
