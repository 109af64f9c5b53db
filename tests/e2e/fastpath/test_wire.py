"""What accel puts on the wire is well-formed TCP, with only the options that were agreed."""

import itertools

import pytest

from lab import bridged_pair
from lab.networks import LINK, MIDDLE_LINKS
from support.capture import Capture
from support.ends import KIB, MIXED, assert_echo_carried, attach, make_ends

SIZE = 512 * KIB
IP_AND_TCP_HEADERS = 40
BOTH_OPTIONS = {"TS", "wscale"}
SYSCTLS = {"TS": "net.ipv4.tcp_timestamps", "wscale": "net.ipv4.tcp_window_scaling"}


def first_syn(segments, end):
    return next(s for s in segments if s.source == end.host.address and "S" in s.flags)


def assert_well_formed(segments, end, peer, agreed):
    """Checks every segment that `end` sent."""
    syn, peer_syn = first_syn(segments, end), first_syn(segments, peer)
    assert syn.options["mss"] == "1460"
    # The opener offers everything; an answer holds only what was offered.
    assert BOTH_OPTIONS & syn.options.keys() == (agreed if "." in syn.flags else BOTH_OPTIONS)
    peer_scale = int(peer_syn.options["wscale"]) if "wscale" in agreed else 0

    def offset(number):
        return (number - syn.seq - 1) % 2**32

    window_end = peer_syn.window
    sent = 0
    peer_stamps, finished, echoes = set(), set(), []
    for segment in segments:
        text = segment.text
        # After both FINs the last to close has no socket left, and resets a repeated ACK.
        if "R" in segment.flags and len(finished) == 2:
            continue
        assert "R" not in segment.flags, text
        finished |= {segment.source} if "F" in segment.flags else set()
        stamps = segment.options.get("TS", "").split()[1::2]
        if segment.source == peer.host.address:
            peer_stamps.update(stamps[:1])
            if "S" not in segment.flags:
                window_end = max(window_end, offset(segment.ack) + (segment.window << peer_scale))
            continue
        assert segment.checksums_right, text
        if "S" in segment.flags:
            continue
        assert "." in segment.flags, text
        assert segment.ip_length <= int(peer_syn.options["mss"]) + IP_AND_TCP_HEADERS, text
        assert segment.options.keys() - {"sack"} == agreed - {"wscale"}, text
        assert not stamps or stamps[1] in peer_stamps | {"0"}, text
        echoes += stamps[1:]
        if segment.length:
            # A probe may put one byte beyond a closed window.
            assert segment.length == 1 or offset(segment.seq) + segment.length <= window_end, text
            sent = max(sent, offset(segment.seq) + segment.length)
    assert sent == SIZE
    # The kernel does not tell its peer's last timestamp. So from a takeover until the peer's next
    # segment, there is none to echo.
    gaps = [is_gap for is_gap, _ in itertools.groupby(echo == "0" for echo in echoes)]
    assert gaps.count(True) <= (end.accel and end.host.link == LINK) and gaps[-1:] != [True]


def watch_mixed_pair(lab, netdev, stacks, configure_linux, agreed):
    server, client = make_ends(lab, netdev, stacks)
    accel, linux = (server, client) if server.accel else (client, server)
    configure_linux(linux.host)
    if netdev != "memif":
        accel.host.disable_offloads(accel.host.link)
    capture = Capture(linux.host, linux.host.link)
    # Or tcpdump would see Linux's segments before they are cut to size.
    linux.host.ip(f"link set {linux.host.link} gso_max_segs 1")
    assert_echo_carried(server, client, SIZE)
    assert_well_formed(capture.one_connection(), accel, linux, agreed)


@pytest.mark.parametrize("lacks", ("", "TS", "wscale", "TS wscale"), ids=repr)
@pytest.mark.parametrize("stacks", MIXED)
@pytest.mark.parametrize("netdev", ("tc", "memif"))
def test_linux_peer_that_lacks_options(lab, netdev, stacks, lacks):
    def turn_off(host):
        for option in lacks.split():
            host.sysctl(SYSCTLS[option], 0)

    watch_mixed_pair(lab, netdev, stacks, turn_off, BOTH_OPTIONS - set(lacks.split()))


@pytest.mark.parametrize("stacks", MIXED)
@pytest.mark.parametrize("netdev", ("tc", "memif"))
def test_linux_peer_with_a_small_mss(lab, netdev, stacks):
    def shrink(host):
        host.ip(f"route replace 198.18.0.0/24 dev {host.link} advmss 536")

    watch_mixed_pair(lab, netdev, stacks, shrink, BOTH_OPTIONS)


# The run of Linux against itself shows that these checks ask for no more than Linux does.
@pytest.mark.parametrize(
    "netdev, stacks", [("tc", "linux-linux"), ("tc", "accel-accel"), ("packet", "accel-accel")]
)
def test_both_ends_seen_from_a_bridge(lab, netdev, stacks):
    pair = bridged_pair(lab)
    server, client = attach(pair, netdev, stacks)
    capture = Capture(pair.middle, MIDDLE_LINKS[0])
    assert_echo_carried(server, client, SIZE)
    segments = capture.one_connection()
    assert_well_formed(segments, server, client, BOTH_OPTIONS)
    assert_well_formed(segments, client, server, BOTH_OPTIONS)
