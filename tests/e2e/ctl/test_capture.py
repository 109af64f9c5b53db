"""`accelctl capture`, read back by tcpdump. tests/unit/tcp/capture.c has the hard cases."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from lab import wait_for
from support import capture
from support.ends import (
    KIB,
    MIB,
    PORT,
    PROGRAMS,
    assert_echo_carried,
    assert_verified,
    echo,
    make_ends,
)
from support.users import OPEN_TO_USERS, User

ALWAYS_TWO = "--max-cores 2 --scale-interval 0.002 --add-core-below 1.5 --remove-core-above 8"


def start_capture(host, name, *arguments):
    path = host.directory / f"{name}.pcap"
    process = host.start([host.build.accelctl, "capture", "-w", path, *arguments])
    process.wait_for_text("capturing")
    return process, path


def totals(process):
    """Frames captured, and frames dropped."""
    captured, dropped = re.search(r"(\d+) frames captured, (\d+) dropped", process.errors).groups()
    return int(captured), int(dropped)


def decode(pcap, *options):
    command = ["tcpdump", "-n", "-t", "-S", "-r", "-", *options]
    return subprocess.run(command, input=pcap, capture_output=True, check=True).stdout.decode()


def segments_in(path):
    text = decode(path.read_bytes(), "-vv")
    return [capture.parse(packet) for packet in re.findall(r"^IP .*\n .*\n", text, re.M)]


def frames_in(stats):
    return stats["rx_packets"] + stats["tx_packets"]


def assert_no_capture_is_left(host):
    host.daemon.wait_for_stats(captures=0)
    for pid in host.daemon_pids():
        maps = Path(f"/proc/{pid}/maps")
        wait_for(lambda: "accel-capture" not in maps.read_text(), "the areas to be unmapped")


@pytest.mark.parametrize("netdev", ("tc", "memif"))
def test_a_connection_is_captured_whole(lab, netdev):
    size = 200 * KIB
    server, client = make_ends(lab, netdev, "accel-accel")
    host = server.host
    whole, whole_path = start_capture(host, "whole", "tcp", "port", PORT)
    brief, brief_path = start_capture(host, "brief", "-c", 3, "-s", 70, "tcp and greater 1000")
    none, none_path = start_capture(host, "none", "tcp port 9")
    assert host.stats()["captures"] == 3

    assert_echo_carried(server, client, size)
    host.daemon.wait_for_stats(connections=0)

    assert [whole.stop(signal.SIGINT), brief.wait(), none.stop()] == [0, 0, 0]
    segments = segments_in(whole_path)
    assert totals(whole) == (len(segments), 0) and whole_path.stat().st_mode & 0o077 == 0
    syns = {one.flags: one.source for one in segments if "S" in one.flags}
    if netdev == "memif":
        assert segments[0].flags == "S" and syns["S."] == host.address
    else:
        assert not syns
    for source in (host.address, client.host.address):
        own = [one for one in segments if one.source == source]
        data = [one for one in own if one.length]
        end = 0
        for start, length in sorted(((one.seq - data[0].seq) % 2**32, one.length) for one in data):
            assert start <= end
            end = max(end, start + length)
        assert end == size and any("F" in one.flags for one in own)
    assert all(one.checksums_right for one in segments if one.source == host.address)

    assert totals(brief) == (3, 0) and brief_path.stat().st_size == 24 + 3 * (16 + 70)
    assert len(re.findall(r"length \d{4,}$", decode(brief_path.read_bytes()), re.M)) == 3
    assert totals(none) == (0, 0) and decode(none_path.read_bytes()) == ""
    assert_no_capture_is_left(host)


def test_a_stalled_reader_loses_frames_and_a_dead_one_its_capture(lab):
    server, client = make_ends(lab, "tc", "accel-linux")
    client.host.disable_offloads(client.host.link)  # so that the frames are many
    host = server.host
    stalled, path = start_capture(host, "stalled")
    killed, _ = start_capture(host, "killed", "udp")
    full = host.start([host.build.accelctl, "capture", "-w", "/dev/full"])
    assert full.wait() == 1 and "No space left" in full.errors

    os.mkfifo(host.directory / "unread.pcap")
    unread = os.open(host.directory / "unread.pcap", os.O_RDONLY | os.O_NONBLOCK)
    blocked, _ = start_capture(host, "unread")

    stalled.send_signal(signal.SIGSTOP)
    assert_echo_carried(server, client, 10 * MIB)
    stalled.send_signal(signal.SIGCONT)
    assert stalled.stop() == 0 and blocked.stop() == 0
    os.close(unread)
    captured, dropped = totals(stalled)
    assert dropped and dropped + totals(blocked)[1] == host.stats()["capture_drops"]
    assert decode(path.read_bytes(), "-q").count("\n") == captured > 2000

    # No frame matches, so accelctl must notice the closed pipe without writing to it.
    command = [host.build.accelctl, "--socket", host.socket, "capture", "tcp port 9"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as piped:
        try:
            assert decode(piped.stdout.read(24)) == ""
            piped.stdout.close()
            assert wait_for(lambda: piped.poll() is not None, "it to end") and not piped.returncode
        finally:
            piped.kill()
    killed.kill()
    assert_no_capture_is_left(host)

    last, _ = start_capture(host, "last")
    host.daemon.stop()
    assert last.wait() == 1 and "acceld has stopped" in last.errors


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_it_misses_nothing_on_two_cores_or_from_a_new_fast_path(lab):
    flows = 24
    server, client = make_ends(lab, "tc", "accel-linux", *ALWAYS_TWO.split())
    host, daemon = server.host, server.host.daemon
    process, path = start_capture(host, "all", "tcp")

    os.kill(host.stats()["fastpath_pid"], signal.SIGKILL)
    daemon.wait_for_stats(fastpath_restarts=1, link_up=1)
    daemon.wait_until_ready()
    echo(server, client, 50 * KIB)
    daemon.wait_for_stats(cores_active=2)
    echo(server, client, KIB, flows)
    stats = daemon.wait_for_stats(connections_opened=1 + flows, connections=0)

    assert process.stop() == 0
    captured, dropped = totals(process)
    assert captured >= frames_in(stats) and not dropped
    wait_for(lambda: frames_in(host.stats()) >= captured, "the counters to cover each frame")
    assert min(stats["core0_bytes"], stats["core1_bytes"]) > 0
    # The cores' frames are merged in order: each connection's first bytes come before their echo.
    first_senders = {}
    for ends in re.findall(r"IP (\S+) > (\S+): .* length [1-9]", decode(path.read_bytes())):
        first_senders.setdefault(frozenset(ends), ends[0].rpartition(".")[0])
    assert list(first_senders.values()) == [client.host.address] * (1 + flows)


def test_users_capture_only_their_own_frames(lab):
    server, client = make_ends(lab, "packet", "accel-linux", *OPEN_TO_USERS)
    host = server.host
    user, stranger = User(host, 60001), User(host, 60002)
    folder = host.directory / "captures"
    folder.mkdir()
    folder.chmod(0o777)
    own = user.control("capture", "-w", folder / "own")
    others = [stranger.control("capture", "-w", folder / name) for name in "ab"]
    for process in (own, *others):
        process.wait_for_text("capturing")
    one_too_many = stranger.control("capture", "-w", folder / "c")
    assert one_too_many.wait() == 1 and "as many captures as are allowed" in one_too_many.errors
    roots, roots_path = start_capture(host, "roots", "tcp port", PORT + 1)

    echo(server, client, KIB)
    peer = [sys.executable, "-I", user.copy(PROGRAMS / "peer.py")]
    listener = user.start([*peer, "listen", host.address, PORT + 1, "echo", 0, 1], shim=True)
    listener.wait_for_text("listening")
    assert_verified(client.connect(server, "exchange", 10 * KIB, port=PORT + 1), 10 * KIB)
    host.daemon.wait_for_stats(connections_opened=2, connections=0)

    assert [process.stop() for process in (own, roots, *others)] == [0] * 4
    owns = decode((folder / "own").read_bytes()).splitlines()
    everything = Counter(decode(roots_path.read_bytes()).splitlines())
    # A needless retransmission may be answered after the connection has ceased to be the user's.
    assert Counter(owns) <= everything
    assert all(line.endswith("length 0") for line in everything - Counter(owns))
    assert "Flags [S]" in owns[0] and "Flags [S.]" in owns[1] and len(owns) >= 7
    assert totals(others[0]) == (0, 0)
