"""The listings of accelctl. tests/unit/tcp/listing.c and ctl/reports.c have the hard cases."""

import json
import os
import pty
import re
import socket
import subprocess
import sys

from lab import IPV6, MIRROR, loopback_host, mirrored_host, wait_for
from support import protocol
from support.ends import NO_ROUTE, PORT, make_ends
from support.users import OPEN_TO_USERS, User

NAME = b'"\x1b[2J\n\\ \xc3\xa9\xff'
TEXT = NAME.decode(errors="replace")

# Each side of a fork holds the listener and two connections to it. The second is not accepted.
SERVER = f"""
import os, socket, sys
with open("/proc/self/comm", "wb") as comm:
    comm.write({NAME})
listener = socket.create_server(("", int(sys.argv[1])), backlog=17)
itself = "{MIRROR}", int(sys.argv[1])
socket.socket().connect_ex(("{NO_ROUTE}", 1))
passed = socket.create_connection(itself), listener.accept()
unix_pair = socket.socketpair()
socket.send_fds(unix_pair[0], [b"!"], [passed[0].fileno(), passed[1][0].fileno()])
client = socket.create_connection(itself)
server, _ = listener.accept()
client.sendall(bytes(1000))
server.recv(300, socket.MSG_WAITALL)
waiting = socket.create_connection(itself)
if child := os.fork():
    print("child", child, "ready", flush=True)
    while sys.stdin.readline():
        server.sendall(bytes(5000))
        client.recv(5000, socket.MSG_WAITALL)
else:
    os.read(os.pipe()[0], 1)
"""

CROWD = f"""
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
listener = socket.create_server(("", 0))
itself = "{MIRROR}", listener.getsockname()[1]
ends = [(socket.create_connection(itself), listener.accept()) for _ in range(600)]
print("ready", flush=True)
sys.stdin.readline()
"""

SAMPLE = re.compile(r'([a-z_0-9]+)(?:\{((?:[a-z]+="(?:[^"\\\n]|\\["\\n])*",?)+)\})? (\d+)')


def ask(host, *arguments):
    return host.run([host.build.accelctl, *arguments])


def listed(host, *arguments):
    return json.loads(ask(host, *arguments, "--json"))


def connections(host):
    return listed(host, "connections")["connections"]


def parse_metrics(text):
    """Checks the form, and returns the values by name and labels."""
    values, declared = {}, []
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            _, _, name, kind = line.split()
            assert name not in declared and kind == ("counter" if "_total" in name else "gauge")
            declared.append(name)
        elif not line.startswith("# HELP"):
            name, labels, value = SAMPLE.fullmatch(line).groups()
            assert name == declared[-1] and (name, labels) not in values
            values[name, labels] = int(value)
    return values


def start_server(start, port):
    server = start([sys.executable, "-IS", "-c", SERVER, port], shim=True)
    server.wait_for_text("ready")
    return server, [server.pid, int(server.output.split()[1])]


def test_a_program_in_each_listing(lab):
    host = mirrored_host(lab, on_port=True)
    server, pids = start_server(host.start, PORT)
    wait_for(lambda: listed(host, "programs")["programs"][0]["pids"] == pids, "the child's pid")
    stats = host.daemon.wait_for_stats(connections_opened=6, rx_bytes=1000, handed_back_passed=2)
    wait_for(lambda: sum(one["bytes_acked"] for one in connections(host)) == 1000, "the ACK")

    owner = {"program": 1, "name": TEXT, "pids": pids, "uid": 0, "user": "root"}
    assert listed(host, "programs")["programs"] == [
        owner
        | {"listeners": 1, "connections": 4, "connections_opened": 6}
        | {"rx_bytes": 1000, "tx_bytes": 1000, "connections_direct": 0, "direct_ring_bytes": 0}
        | {"left_to_kernel": {"no_route": 1}, "handed_back": {"passed": 2}}
    ]

    sockets = listed(host, "connections")
    assert sockets["listeners"] == [
        owner
        | {"state": "LISTEN", "local_address": "0.0.0.0", "local_port": PORT}
        | {"accept_queue": 1, "backlog": 17, "half_open": 0}
    ]
    assert sorted(
        (one["local_port"] == PORT, one["receive_queue"], one["bytes_acked"], one["pids"])
        for one in sockets["connections"]
    ) == [(False, 0, 0, pids), (False, 0, 1000, pids), (True, 0, 0, []), (True, 700, 0, pids)]
    assert listed(host, "connections", "-l") == sockets | {"connections": []}
    assert len(listed(host, "connections", "--pid", pids[1])["connections"]) == 3
    assert listed(host, "connections", "--port", 1) == {"listeners": [], "connections": []}

    for command, lines in (("connections", 6), ("programs", 6), ("top -c 2 -i 0.01", 7)):
        table = ask(host, *command.split())
        assert table.isascii() and table.replace("\n", "").isprintable()
        assert table.count("\n") == lines and r'"\x1b[2J\x0a\x5c \xc3\xa9\xff' in table

    metrics = parse_metrics(ask(host, "metrics"))
    labels = 'program="1",name="\\"\ufffd[2J\\n\\\\ \xe9\ufffd",user="root"'
    assert metrics["accel_program_rx_bytes_total", labels] == 1000
    assert metrics["accel_program_handed_back_total", f'{labels},reason="passed"'] == 2
    assert metrics["accel_left_to_kernel_total", 'reason="no_route"'] == 1
    assert metrics["accel_connections", None] == stats["connections"]

    top = host.start([host.build.accelctl, "top", "--json", "--interval", "0.05"])
    top.wait_for_text("\n")
    server.tell("send\n")

    def bytes_seen():
        reports = map(json.loads, top.output.split("\n")[:-1])
        return sum(one["seconds"] * one["programs"][0]["rx_bytes_per_second"] for one in reports)

    wait_for(lambda: 4900 < bytes_seen() < 5100, "top to show the bytes")
    host.daemon.stop()
    assert top.wait() == 1 and "does not answer" in top.errors


def test_a_connection_to_another_host_is_what_its_peer_sees(lab):
    lab.family = IPV6
    server, client = make_ends(lab, "tc", "accel-linux")
    listener = server.listen("ignore")
    with client.host.entered(), socket.create_connection((server.host.address, PORT)) as peer:
        listener.wait_for_text("ignoring")
        peer.sendall(bytes(123))
        peer.shutdown(socket.SHUT_WR)
        server.assert_carried(connections=1, received=123, sent=0)
        wait_for(lambda: "CLOSE-WAIT" in ask(server.host, "connections"), "the FIN")

        (one,) = connections(server.host)
        assert (one["peer_address"], one["peer_port"]) == peer.getsockname()[:2]
        assert (one["local_address"], one["local_port"]) == peer.getpeername()[:2]
        assert (one["receive_queue"], one["pids"]) == (123, [listener.pid])
        assert one["rtt_us"] > 0 and not one["inside_host"]


def test_users_see_only_their_own(lab):
    host = mirrored_host(lab, *OPEN_TO_USERS, on_port=True)
    user, stranger = User(host, 60001), User(host, 60002)
    start_server(host.start, PORT)
    start_server(user.start, PORT + 1)
    host.daemon.wait_for_stats(programs=2, connections_opened=12)

    assert [one["uid"] for one in listed(host, "programs")["programs"]] == [0, user.uid]
    for command in ("programs --json", "connections --json", "top -c 1 -i 0.01 --json", "metrics"):
        for asker, wanted in ((user, {"60001"}), (stranger, set())):
            output = asker.control(*command.split()).finish()
            assert set(re.findall(r'user(?:": |=)"(\w+)"', output)) == wanted


def test_a_long_listing_is_whole_and_a_stalled_reader_is_not_waited_for(lab):
    host = mirrored_host(lab)
    host.start([sys.executable, "-IS", "-c", CROWD], shim=True).wait_for_text("ready")
    host.daemon.wait_for_stats(connections_opened=1200)

    version = protocol.learn_version(protocol.connect(host.socket))
    request = protocol.request(version, protocol.SOCKETS)
    with protocol.connect(host.socket) as control:
        control.send(request)
        page = control.recv(1 << 20)
        assert len(page) - protocol.HEADER.size == protocol.header_of(page).length > 50000

        def dropped():
            try:
                control.send(request)
            except ConnectionError:
                return True

        wait_for(dropped, "acceld to hang up on a client that reads nothing")
    host.daemon.wait_for_stats(control_errors=2)

    found = connections(host)
    ends = {(one["local_port"], one["peer_port"]) for one in found}
    assert len(found) == 1200 and ends == {(there, here) for here, there in ends}
    assert len(ends) == 1200


def test_on_a_terminal_and_with_no_netdev(lab):
    host = loopback_host(lab)

    def on_terminal(*arguments):
        ours, theirs = pty.openpty()
        with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
            done = subprocess.run(
                [host.build.accelctl, "--socket", host.socket, *arguments],
                stdout=terminal,
                stderr=terminal,
                env={"TERM": "xterm"},
            )
            os.write(theirs, b"$")
            text = b""
            while not text.endswith(b"$"):
                text += screen.read(4096)
        return done.returncode, text

    status, text = on_terminal("top", "-c", "2", "-i", "0.01")
    assert status == 0 and text.count(b"\x1b[H\x1b[JPROGRAM") == 2
    status, text = on_terminal("capture")
    assert status == 2 and b"not for a terminal" in text


def test_each_command_has_help_and_refuses_bad_values(build, tmp_path):
    def run(line):
        command = [build.accelctl, "--socket", tmp_path / "none.sock", *line.split()]
        return subprocess.run(command, capture_output=True, text=True)

    commands = re.findall(r"^  (\w+)  ", run("--help").stdout, re.M)
    assert {"status", "capture"} <= set(commands)
    for command in commands:
        assert run(f"{command} --help").stdout.startswith(f"Usage: accelctl {command} ")
    for line, status in {
        "top -i 0": 2,
        "top -i nan": 2,
        "connections --port 65536": 2,
        "capture -s -1": 2,
        "capture tcp and and": 2,
        "capture ip6 protochain 6": 2,
        "capture " + " or ".join(f"ether[{n}] = {n % 256}" for n in range(300)): 2,
        "connections": 1,
        "programs --json": 1,
        "top": 1,
        "metrics": 1,
        "capture": 1,
    }.items():
        done = run(line)
        assert (done.returncode, done.stdout) == (status, ""), line
        assert re.fullmatch(r"accelctl: [^\n]+; [^\n]+\n", done.stderr)
