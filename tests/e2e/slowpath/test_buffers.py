"""A connection holds at least as many unread bytes as on Linux, and the same settings size it."""

import json
import sys

import pytest

from lab import MIRROR, mirrored_host
from support.ends import MIB, PORT, PROGRAMS, make_ends

WRITE_SIZES = (100, 1448, 65536, 8 * MIB)


def start_filler(host, accel, *arguments):
    return host.start([sys.executable, "-I", PROGRAMS / "filler.py", *arguments], shim=accel)


def measure(sender, receiver, *jobs):
    """Each end is a host and whether it uses accel. Returns the sender's figures for each job."""
    address = MIRROR if sender == receiver and sender[1] else receiver[0].address
    listener = start_filler(*receiver, "listen", receiver[0].address, PORT)
    listener.wait_for_text("listening")
    try:
        return json.loads(start_filler(*sender, "connect", address, PORT, *jobs).finish())
    finally:
        listener.stop()


JOBS = [f"size={size}{option}" for size in WRITE_SIZES for option in ("", ",send_buffer=20000")]


def assert_holds_what_linux_does(sender, receiver, receiver_uses_accel):
    linux = measure((sender, False), (receiver, False), *JOBS)
    jobs = [f"{job},at_least={figures['taken']}" for job, figures in zip(JOBS, linux)]
    ours = measure((sender, True), (receiver, receiver_uses_accel), *jobs)

    for our_job, linux_job in zip(ours, linux, strict=True):
        assert our_job["taken"] >= linux_job["taken"], (our_job, linux_job)


@pytest.mark.parametrize("stacks", ("linux-accel", "accel-accel"))
def test_between_hosts(lab, stacks):
    server, client = make_ends(lab, "tc", stacks)

    assert_holds_what_linux_does(client.host, server.host, server.accel)
    client.host.daemon.wait_for_stats(connections_opened=len(JOBS), connections_handed_back=0)


def test_a_connection_that_is_handed_back_keeps_its_receive_buffer(lab):
    host = mirrored_host(lab)
    host.sysctl("net.ipv4.tcp_rmem", f"4096 {MIB} {MIB}")
    (job,) = measure((host, True), (host, True), f"size=65536,hand_back=1,at_least={MIB}")

    assert job["receive_buffer"] >= MIB
    assert job["taken"] >= MIB
    host.daemon.wait_for_stats(connections_handed_back=1)


@pytest.mark.parametrize("accel", (True, False), ids=("accel", "linux"))
def test_sysctls_apply_without_a_restart(lab, accel):
    host = mirrored_host(lab)

    def job_with(text, **sysctls):
        for name, value in sysctls.items():
            host.sysctl(f"net.ipv4.{name}", value)
        return measure((host, accel), (host, accel), text)[0]

    small = job_with(
        "size=65536,at_least=100001", tcp_wmem="4096 16384 100000", tcp_rmem="4096 50000 50000"
    )
    assert (small["send_buffer"], small["receive_buffer"]) == (100000, 50000)
    assert 100000 < small["taken"] < 100000 + 50000 + 2 * 65536

    sizes = f"4096 {6 * MIB} {6 * MIB}"
    large = job_with(f"size=65536,at_least={8 * MIB + 1}", tcp_wmem=sizes, tcp_rmem=sizes)
    assert (large["send_buffer"], large["receive_buffer"]) == (6 * MIB, 6 * MIB)
    assert 8 * MIB < large["taken"] < 13 * MIB

    download = f"download={32 * MIB}"
    assert 65536 < job_with(download, tcp_rmem="4096 65536 200000")["receive_buffer"] <= 200000
    # Linux also grows a buffer that the overhead of its packets has filled, up to the maximum.
    unmoderated = job_with(download, tcp_rmem=f"4096 {MIB} {4 * MIB}", tcp_moderate_rcvbuf=0)
    assert unmoderated["receive_buffer"] == MIB or not accel
    host.daemon.wait_for_stats(connections_opened=8 * accel, connections_handed_back=0)
