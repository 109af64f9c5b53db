"""The shipped configuration file, acceld --check, and SIGHUP."""

import json
import os
import re
import signal
import socket
from pathlib import Path

from lab import veth_pair
from lab.waiting import TIMEOUT
from support.attachments import attachments

SHIPPED = Path(__file__).parents[3] / "packaging" / "accel.conf"
# A paragraph of comments, and the examples that end it.
ENTRY = re.compile(r"((?:^# .*\n)+)((?:^#[a-z].*\n)+)", re.MULTILINE)


def check(host, text, *options):
    (host.directory / "accel.conf").write_text(text)
    process = host.start(host.daemon_command("--check", "--config", "accel.conf", *options))
    return process.wait(), process.output, process.errors


def test_the_shipped_file_is_good_and_explains_every_setting(lab):
    host = lab.host("alone")
    text = SHIPPED.read_text()
    usage = host.run([host.build.acceld, "--help"])
    needs_restart = {
        name: mark == "*"
        for mark, name in re.findall(r"^([* ]) --([a-z-]+) \S", usage, re.MULTILINE)
        if name != "config"
    }
    examples = [
        (line[1:], "[restart]" in comment)
        for comment, lines in ENTRY.findall(text)
        for line in lines.splitlines()
    ]

    assert len(needs_restart) > 10
    assert {line.split()[0]: marked for line, marked in examples} == needs_restart
    assert all(line.startswith("#") for line in text.splitlines() if line)
    # Only the package makes the group, and this machine may have one CPU.
    lines = [line for line, _ in examples if not line.startswith(("group", "cpus"))]
    for left_out in (("interface",), ("port", "tap")):
        live = "\n".join(line for line in lines if not line.startswith(left_out))
        assert check(host, text + live) == (0, "accel.conf: the settings are good\n", "")


def test_check_touches_nothing(lab):
    host = veth_pair(lab).server
    before = attachments(host)

    assert check(host, "interface = eth0\n")[0] == 0
    status, output, errors = check(host, "interface = eth0\nuser-memory = lots\n")

    assert (status, output) == (2, "")
    assert re.fullmatch(r"acceld: accel\.conf:2: cannot use .*; give a size .*\n", errors)
    assert attachments(host) == before and not host.socket.exists()


def test_a_reload_is_counted_logged_and_told_to_systemd(lab):
    host = lab.host("alone")
    file = host.directory / "accel.conf"
    file.write_text("max-cores = 1\n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(host.directory / "notify.sock"))
        manager.settimeout(TIMEOUT)
        process = host.start(
            host.daemon_command("--config", "accel.conf"),
            env={"NOTIFY_SOCKET": manager.getsockname()},
        )

        def next_state():
            while (state := manager.recv(4096).decode()).startswith(("WATCHDOG", "STATUS")):
                pass
            return state

        def reload(text):
            file.write_text(text)
            # Signal the whole process group, as a terminal does, so that the fast path gets SIGHUP
            # too.
            os.killpg(process.pid, signal.SIGHUP)
            assert re.fullmatch(r"RELOADING=1\nMONOTONIC_USEC=\d+", next_state())
            assert next_state() == "READY=1"
            stats = json.loads(host.run([host.build.accelctl, "stats", "--json"]))
            assert stats["fastpath_restarts"] == 0
            return stats["reloads"], stats["reloads_failed"]

        assert "READY=1" in next_state()
        assert reload("max-cores = 1\ncc = timely\n") == (1, 0)
        assert process.errors == "acceld: reloaded\n"
        assert reload("\n\ncc = reno9\n") == (1, 1)
        assert re.search(r"accel\.conf:3: .*\n.*old settings stay", process.errors)
        assert reload("max-cores = 2\ngroup = nogroup\n") == (2, 1)
        assert process.errors.endswith("restart acceld for the change of max-cores, group\n")
