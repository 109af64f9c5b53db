"""TCP segments as tcpdump decodes them. tcpdump shares no code with accel."""

import collections
import re
from dataclasses import dataclass

from lab import wait_for

PACKET = re.compile(
    r"IP \(.*, length (?P<ip_length>\d+)(?P<ip_complaint>.*)\)\n"
    r" +(?P<source>[\d.]+)\.\d+ > [\d.]+: Flags \[(?P<flags>[^]]+)\], "
    r"cksum \w+ \((?P<checksum>[^)]+)\), (seq (?P<seq>\d+)(:\d+)?, )?(ack (?P<ack>\d+), )?"
    r"win (?P<window>\d+), (options \[(?P<options>[^][]*)\], )?length (?P<length>\d+)\n"
)


@dataclass(frozen=True)
class Segment:
    text: str
    source: str
    ip_length: int
    checksums_right: bool
    flags: str  # tcpdump's letters, with "." for ACK
    seq: int
    ack: int
    window: int
    options: dict  # {"mss": "1460", "TS": "val 1 ecr 0"}
    length: int


def parse(text):
    match = PACKET.fullmatch(text)
    assert match, f"tcpdump does not see plain, whole TCP in: {text}"
    options = [option.partition(" ") for option in (match["options"] or "").split(",")]
    return Segment(
        text=text,
        source=match["source"],
        checksums_right=match["checksum"] == "correct" and not match["ip_complaint"],
        flags=match["flags"],
        options={name: value for name, _, value in options if name not in ("", "nop", "eol")},
        **{name: int(match[name] or 0) for name in ("ip_length", "seq", "ack", "window", "length")},
    )


class Capture:
    def __init__(self, host, link):
        options = "-l -n -t -S -vv --immediate-mode -s 2048 -B 16384 -Z root".split()
        self._tcpdump = host.start(["tcpdump", "-i", link, *options, "ip proto \\tcp"])
        self._tcpdump.wait_for_text("listening on")

    def _segments(self):
        return [parse(text) for text in re.findall(r"^IP .*\n .*\n", self._tcpdump.output, re.M)]

    def _closed(self):
        segments = self._segments()
        acks = {(s.source, s.ack) for s in segments}
        fins = {(s.source, (s.seq + s.length + 1) % 2**32) for s in segments if "F" in s.flags}
        return len(fins) == 2 and all(
            any(ack == end and acker != source for acker, ack in acks) for source, end in fins
        )

    def one_connection(self):
        """Waits until both FINs are acknowledged, and returns all that was seen."""
        wait_for(self._closed, "tcpdump to show the connection's end")
        self._tcpdump.stop()
        assert "\n0 packets dropped by kernel" in self._tcpdump.errors
        segments = self._segments()
        assert f"\n{len(segments)} packets captured" in self._tcpdump.errors
        return segments


class ResetWatch:
    """Watches a link for resets of IPv4 connections that have not yet sent both their FINs.

    A later reset is Linux's answer to a delayed segment, once the socket has gone.
    """

    def __init__(self, host, link):
        options = "-l -n -t --immediate-mode -s 96 -B 16384 -Z root".split()
        wanted = "tcp[tcpflags] & (tcp-syn | tcp-fin | tcp-rst) != 0"
        self._tcpdump = host.start(["tcpdump", "-i", link, *options, wanted])
        self._tcpdump.wait_for_text("listening on")

    def assert_none(self):
        self._tcpdump.stop()
        assert "\n0 packets dropped by kernel" in self._tcpdump.errors
        finished = collections.defaultdict(set)
        lines = re.findall(r"^IP (\S+) > (\S+): Flags \[(\S+)\](.*)", self._tcpdump.output, re.M)
        for source, destination, flags, rest in lines:
            senders = finished[frozenset((source, destination))]
            if flags == "S":
                senders.clear()
            elif "F" in flags:
                senders.add(source)
            assert "R" not in flags or len(senders) == 2, f"{source} > {destination}: reset{rest}"
        assert any(len(senders) == 2 for senders in finished.values()), "it saw no connection end"
