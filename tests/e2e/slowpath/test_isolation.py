"""No program gets a namespace, a port or a connection that the kernel would refuse it."""

import contextlib
import socket
import sys
from pathlib import Path

import pytest

from lab import MIRROR, add_mirror, descriptors, mirrored_host, veth_pair, wait_for
from lab.waiting import TIMEOUT
from support.ends import KIB, PORT, PROGRAMS, End, assert_verified, echo, make_ends
from support.frames import Forger
from support.suites import place

STATE_CLOSE, STATE_LISTEN = 7, 10
WITHOUT_NET_ADMIN = ["setpriv", "--bounding-set", "-net_admin"]


def state_of(sock):
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


def kernel_socket(process, state):
    """Returns a copy of the process's only kernel TCP socket in `state`.

    The program could reach that socket too, by system calls that bypass the shim.
    """
    found = []
    for copy in descriptors.copies(process.pid, "socket:"):
        sock = socket.socket(fileno=copy)
        if sock.family != socket.AF_UNIX and state_of(sock) == state:
            found.append(sock)
        else:
            sock.close()
    (sock,) = found
    return sock


def test_program_in_another_namespace_is_refused_and_runs_on_the_kernel(lab):
    host, elsewhere = mirrored_host(lab), End(add_mirror(veth_pair(lab)).server, accel=True)
    settings = {"ACCEL_SOCKET": str(host.socket), "ACCEL_LOG": "error"}
    server = elsewhere.listen("echo", env=settings)

    assert_verified(elsewhere.connect(elsewhere, "exchange", KIB, env=settings), KIB)

    assert "it serves another network namespace" in server.errors
    stats = host.stats()
    assert stats["kernel_other_namespace"] >= 2
    assert stats["programs"] == stats["connections_opened"] == 0


def start_idle_listener(host, address, shares=False):
    family = "socket.AF_INET6" if ":" in address else "socket.AF_INET"
    listen = f"socket.create_server(('{address}', {PORT}), family={family}, reuse_port={shares})"
    command = [sys.executable, "-I", "-c", f"import socket; s = {listen}; input()"]
    process = host.start(command, shim=True)
    host.daemon.wait_for_stats(listeners=1)
    return process


def test_listener_that_has_given_up_its_port_draws_no_clients(lab, family):
    server, remote = make_ends(lab, "packet", "accel-linux")
    squatter = start_idle_listener(server.host, server.host.address)
    with kernel_socket(squatter, STATE_LISTEN) as listener:
        listener.shutdown(socket.SHUT_RD)

    echo(End(server.host, accel=False), remote, KIB)

    stats = server.host.stats()
    assert stats["kernel_other_listener"] and not stats["connections_opened"]


def test_more_specific_listener_without_the_shim_gets_its_clients(lab):
    server, remote = make_ends(lab, "packet", "accel-linux")
    host = server.host
    start_idle_listener(host, "0.0.0.0", shares=True)

    def connect():
        remote.start_peer("connect", host.address, "ignore").wait_for_text("ignoring")

    with host.entered(), socket.create_server((host.address, PORT), reuse_port=True) as exact:
        exact.settimeout(TIMEOUT)
        connect()
        exact.accept()[0].close()
    assert host.daemon.wait_for_stats(connections_opened=0)["kernel_other_listener"]

    wait_for(lambda: connect() or host.stats()["connections_opened"], "the wildcard's turn")


def start_claimant(end, way, peer, port):
    command = [sys.executable, "-I", PROGRAMS / "claimant.py", way, peer.host.address, PORT, port]
    return end.host.start(command, shim=True)


def test_connect_takes_no_tuple_and_no_port_from_the_kernels_sockets(lab):
    ours, theirs = make_ends(lab, "packet", "accel-linux")
    theirs.listen("echo", flows=0)
    with ours.host.entered(), socket.socket() as victim, socket.socket() as next_owner:
        victim.settimeout(TIMEOUT)
        victim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        victim.bind(("", PORT))
        victim.connect((theirs.host.address, PORT))

        assert start_claimant(ours, "shared", theirs, PORT).finish() == "EADDRNOTAVAIL\n"

        victim.sendall(b"!")
        assert victim.recv(1) == b"!"

        # getsockname() still reports an ephemeral port after the kernel has released it.
        claimant = start_claimant(ours, "stale", theirs, 0)
        claimant.wait_for_text("made")
        with kernel_socket(claimant, STATE_CLOSE) as sock:
            sock.listen()
            sock.shutdown(socket.SHUT_RD)
            port = sock.getsockname()[1]
        next_owner.bind(("", port))
        claimant.tell("go\n")
        assert int(claimant.finish().split()[-1]) != port

    ours.host.daemon.wait_for_stats(connections_opened=1)


def test_connect_passes_over_a_port_that_a_closed_listener_has_left_in_use(lab):
    ours, theirs = make_ends(lab, "packet", "accel-linux")
    # For bind() the kernel prefers an odd port.
    free, taken = 50000, 50001
    with ours.host.entered():
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text(f"{free} {taken}")
    script = f"""if True:
        import socket
        with socket.create_server(("", {taken})) as listener:
            print("listening", flush=True)
            kept, peer = listener.accept()
        print(socket.create_connection(peer).getsockname()[1])
    """
    program = ours.host.start([sys.executable, "-I", "-c", script], shim=True)
    program.wait_for_text("listening")
    with theirs.host.entered(), socket.create_server(("", PORT), reuse_port=True):
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            client.bind(("", PORT))
            client.connect((ours.host.address, taken))
            assert int(program.finish().split()[-1]) == free

    assert ours.host.stats()["connections_opened"] == 2


@pytest.mark.parametrize("netdev", ("packet", "memif"))
def test_syn_with_the_tuple_of_a_kernel_connection_does_not_break_it(lab, netdev):
    server, client = make_ends(lab, netdev, "accel-linux")
    daemon, block = server.host.daemon, bytes(range(256)) * 16
    server.listen("echo_and_pass_on", 2 * len(block), flows=0)

    with Forger(server.host, client.host) as forger, forger.connection.makefile("rb") as replies:

        def assert_echoes():
            forger.connection.sendall(block)
            assert replies.read(len(block)) == block

        assert_echoes()
        daemon.wait_for_stats(connections_handed_back=1)
        assert_echoes()
        # The client answers the first SYN-ACK with a challenge ACK. It sends only two of those a
        # second, so in later rounds its data is what reaches accel's half-open connection.
        for _ in range(3):
            before = client.host.kernel_counter("TcpExtTCPSYNChallenge")
            forger.send(forger.syn())
            wait_for(lambda: client.host.kernel_counter("TcpExtTCPSYNChallenge") > before, "a SYN")
            assert_echoes()

    daemon.wait_for_stats(connections_opened=1, connections_half_open=0)
    assert client.host.kernel_counter("TcpEstabResets") == 0


def test_not_even_root_ever_holds_a_socket_in_repair(lab):
    host, size = mirrored_host(lab, on_port=True), 64 * KIB
    peer = [sys.executable, "-I", PROGRAMS / "peer.py"]
    command = [*peer, "listen", host.address, PORT, "echo_and_pass_on", size, 0]
    server = host.start(command, shim=True)
    server.wait_for_text("listening")
    talk = (
        f"import socket; s = socket.create_connection(('{MIRROR}', {PORT})); input();"
        f"s.sendall(b'x' * {size}); assert s.recv({size}, socket.MSG_WAITALL) == b'x' * {size};"
        "print('echoed', flush=True); input()"
    )
    client = host.start([sys.executable, "-I", "-c", talk], shim=True)
    server.wait_for_text("connected")

    with contextlib.ExitStack() as stack:
        theirs = stack.enter_context(kernel_socket(client, STATE_CLOSE))
        ours = stack.enter_context(kernel_socket(server, STATE_CLOSE))
        client.tell("go\n")
        client.wait_for_text("echoed")

        host.daemon.wait_for_stats(handed_back_passed=1)
        assert state_of(ours) == STATE_CLOSE
        assert host.daemon.control("drain").returncode == 0
        host.daemon.wait_for_stats(handed_back_stopping=1)
        assert state_of(theirs) == STATE_CLOSE


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_hand_back_into_new_sockets_is_as_on_linux(lab, netdev):
    host, options = place(lab, netdev)
    suite = lab.build.shim.parent / "tests/sockets/socket-suite"
    groups = ["handback_exec", "handback_routes"]

    command = [*WITHOUT_NET_ADMIN, suite, "--expect-accel", *options, *groups]
    process = host.start(command, shim=True)

    assert process.wait(120) == 0, process.errors
    stats = host.stats()
    assert stats["connections_handed_back"] >= process.output.count("[       OK ]") > 0
    assert stats["hand_back_failures"] == 0


def test_new_socket_needs_no_free_descriptor(lab):
    ours, theirs = make_ends(lab, "tc", "accel-linux")
    theirs.listen("echo")
    program = f"""if True:
        import contextlib, os, resource, socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        sock = socket.create_connection(("{theirs.host.address}", {PORT}))
        sock.sendall(b"before ")
        with contextlib.suppress(OSError):
            while True:
                os.dup(0)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, 3)
        sock.sendall(b"after")
        print(sock.recv(12, socket.MSG_WAITALL).decode(), sock.get_inheritable())
    """

    output = ours.host.run([*WITHOUT_NET_ADMIN, sys.executable, "-I", "-c", program], shim=True)

    assert output == "before after False\n"
    ours.host.daemon.wait_for_stats(handed_back_option=1)
