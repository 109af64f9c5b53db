"""The configuration file is read as people write it, or refused by line."""

import re

import pytest

from lab import veth_pair
from support.attachments import links

PORT = "port = net_af_packet0,iface=eth0"
# Each text ends with `tap`, which takes effect only if the lines before it were read correctly.
SPELLINGS = {
    "plain": f"{PORT}\ntap = wire0\n",
    "section": f"[accel]\n{PORT}\ntap = wire0\n",
    "Windows": f"\ufeff{PORT}\r\ntap = wire0\r\n",
    "indented": f"  {PORT}\n\ttap = wire0",
    "comments": f"; one\n{PORT} ; two\ntap = wire0  # three\n",
    "long comment": f"{PORT}\n#{'-' * 5000}\ntap = wire0\n",
    "long value": f"{PORT},qpairs={'0' * 300}1\ntap = wire0\n",
    "quotes": "port = 'net_af_packet0,iface=eth0'\ntap = \"wire0\"\n",
    "capitals": f"{PORT}\nTAP=wire0\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling(lab, spelling):
    host = veth_pair(lab).server
    (host.directory / "accel.conf").write_bytes(SPELLINGS[spelling].encode())

    host.start_daemon("--config", "accel.conf").wait_for_stats(link_up=1)

    assert sorted(links(host)) == ["eth0", "lo", "wire0"]


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("junk\ncc = reno9\n", ":1: not a setting"),
        (f"port = '{'x' * 900}'\n", ":1: .*fewer than 400 characters"),
    ],
    ids=("two faults", "too long"),
)
def test_complaint_names_the_line_and_the_cause(lab, text, complaint):
    host = lab.host("alone")
    (host.directory / "accel.conf").write_bytes(text.encode())

    process = host.start(host.daemon_command("--config", "accel.conf"))

    assert process.wait() == 2
    assert re.search(complaint, process.errors)
