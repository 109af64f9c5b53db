"""accelctl reads an acceld whose counters are not those of its own build."""

import contextlib
import json
import re
import socket

import pytest

from lab import REPOSITORY
from lab.waiting import TIMEOUT
from support import protocol

CTL_SOURCES = REPOSITORY / "ctl"


def record(name, value, meaning="new", is_gauge=False):
    return protocol.STAT_RECORD.pack(value, is_gauge, name.encode(), meaning.encode())


@pytest.fixture
def host(lab):
    host = lab.host("alone")
    host.start_daemon()
    return host


def control_with_stats(host, body, *arguments):
    """Runs accelctl against a mock of acceld that has no programs, and `body` as its statistics."""
    version = protocol.learn_version(protocol.connect(host.socket))
    path = host.directory / "mock.sock"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as mock:
        mock.bind(str(path))
        mock.listen()
        mock.settimeout(TIMEOUT)
        process = host.start([host.build.accelctl, "--socket", path, *arguments])
        with mock.accept()[0] as connection, contextlib.suppress(ConnectionResetError):
            while request := connection.recv(protocol.LONGEST_REPLY):
                op = protocol.header_of(request).op
                connection.send(protocol.message(version, op, body * (op == protocol.STATS)))
    return process


def test_unknown_counters_are_shown_and_missing_ones_are_not(host):
    body = record("novel", 7, "a new gauge", True) + record("kernel_whim", 3)

    def output(*arguments):
        return control_with_stats(host, body, *arguments).finish()

    assert json.loads(output("stats", "--json")) == {"novel": 7, "kernel_whim": 3}
    assert re.search(r"novel +7  a new gauge\n", output("stats"))
    metrics = output("metrics")
    assert "# TYPE accel_novel gauge\naccel_novel 7\n" in metrics
    assert 'accel_left_to_kernel_total{reason="whim"} 3\n' in metrics
    assert "0 programs" in output("status")


def test_a_malformed_record_is_refused(host):
    endless = record("n" * 39, 1), record("n", 1, "m" * 112)
    for body in (*endless, record('a"b', 1), record("n", 1, "\033[2J"), record("n", 1)[:-1]):
        process = control_with_stats(host, body, "stats")
        assert process.wait() == 1 and "malformed reply" in process.errors


def test_acceld_has_each_statistic_that_accelctl_looks_up_by_name(host):
    sources = "".join(path.read_text() for path in CTL_SOURCES.rglob("*.c"))
    names = set(re.findall(r"\bSTAT\((\w+)\)", sources))

    assert "rx_bytes" in names and names <= set(host.daemon.stats())
