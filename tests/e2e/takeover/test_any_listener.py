"""Busy clients on another host are accelerated, whoever has made the listener or accepts on it."""

import contextlib
import http.client
import itertools
import json
import mmap
import os
import sys

import pytest

from compare import nginx
from lab import wait_for
from support.ends import PORT, PROGRAMS
from support.links import Program, in_both_modes, remote_talker, wait_for_fast_path_traffic
from support.relatives import shared_files
from support.restarts import LISTEN, restart

TCP_FASTOPEN_CONNECT = 30
# Both web servers answer with their pid and the request's path, in one write.
NGINX_SITE = f"""
    keepalive_requests 1000000000;
    server {{ listen {PORT} reuseport; add_header X-Answer "$pid $uri"; return 204; }}
"""
ASGI_APP = """
import os

async def app(scope, receive, send):
    headers = [(b"x-answer", b"%d %s" % (os.getpid(), scope["raw_path"]))]
    await send({"type": "http.response.start", "status": 204, "headers": headers})
    await send({"type": "http.response.body"})
"""


@pytest.fixture
def host(pair):
    pair.server.takeover = ""
    return pair.server


def test_socket_activation(pair, host):
    """As under systemd, a process without the shim listens, and execs the server with it."""
    server = "import links, socket; links.serve(socket.socket(fileno=3))"
    manager = Program(host, LISTEN, env={"LD_PRELOAD": ""})
    client = remote_talker(pair.client, host)

    manager.begin(
        "os.dup2(listener.fileno(), 3); os.set_inheritable(3, True)",
        "activated = dict(LISTEN_FDS='1', LISTEN_PID=str(os.getpid()))",
        f"activated |= dict(LD_PRELOAD='{host.build.shim}', PYTHONPATH='{PROGRAMS}')",
        f"os.execve(sys.executable, ['python3', '-BSc', {server!r}], os.environ | activated)",
    )

    wait_for_fast_path_traffic(host)
    client.do("link.hush()")


@in_both_modes
def test_a_listener_with_fast_open(pair, host, takeover):
    host.takeover = takeover
    for end in pair.ends:
        end.sysctl("net.ipv4.tcp_fastopen", 3)
    option = "listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, 16)"
    Program(host, LISTEN, option, "start(serve, listener)")

    # The first connection fetches the cookie, and the second has data in its SYN.
    client = Program(
        pair.client,
        "for _ in range(2):",
        "    sock = socket.socket()",
        f"    sock.setsockopt(socket.IPPROTO_TCP, {TCP_FASTOPEN_CONNECT}, 1)",
        f"    sock.connect(('{host.address}', {PORT}))",
        "    link = Link(sock, offset=0); link.put(100); link.take(100)",
        "link.talk(SMALL_SIZES)",
        env={"LD_PRELOAD": ""},
    )

    assert host.kernel_counter("TcpExtTCPFastOpenPassive") == 1
    wait_for_fast_path_traffic(host)
    client.do("link.hush()")


def ask(connection, path):
    """Returns the pid of the worker that has answered."""
    connection.request("GET", path)
    with connection.getresponse() as answer:
        pid, echo = answer.getheader("X-Answer").split()
    assert (answer.status, echo) == (204, path)
    return int(pid)


@contextlib.contextmanager
def client_of_each_worker(pair):
    """Yields a connection to each of two workers, by pid."""
    with contextlib.ExitStack() as stack:
        clients = {}

        def found_both():
            connection = http.client.HTTPConnection(pair.server.address, PORT, timeout=20)
            stack.callback(connection.close)
            with pair.client.entered():
                connection.connect()
            clients[ask(connection, "/")] = connection
            return len(clients) == 2

        pair.server.wait_for_listener(PORT)
        wait_for(found_both, "both workers to answer", timeout=60)
        yield clients


def keep_busy_until_carried(host, pid, connection, path="/"):
    """Asks until the fast path has carried a whole batch of requests for that worker."""
    serial = itertools.count()

    def bytes_sent():
        listing = json.loads(host.daemon.control("connections", "--json", "--pid", str(pid)).stdout)
        port = connection.sock.getsockname()[1]
        return sum(one["bytes_acked"] for one in listing["connections"] if one["peer_port"] == port)

    def carried():
        before = bytes_sent()
        for _ in range(100):
            assert ask(connection, f"{path}{next(serial)}") == pid
        return 0 < before < bytes_sent()

    wait_for(carried, f"the fast path to carry the client of {pid}", longest_pause=0)


def test_the_workers_of_uvicorn(pair, host, installed):
    installed("/usr/lib/python3/dist-packages/uvicorn")
    (host.directory / "app.py").write_text(ASGI_APP)
    options = f"--host {host.address} --port {PORT} --workers 2 --timeout-keep-alive 600"
    options += " --no-access-log --lifespan off"
    command = [sys.executable, "-B", "-m", "uvicorn", *options.split(), "app:app"]
    server = host.start(command, shim=True)

    with client_of_each_worker(pair) as clients:
        for pid, connection in clients.items():
            keep_busy_until_carried(host, pid, connection)

    assert server.stop() == 0 and "Traceback" not in server.errors


def arenas_hold(pid, text):
    """Whether the text lies in any arena that the process maps."""
    for entry in os.scandir(f"/proc/{pid}/map_files"):
        if "accel-arena" not in os.readlink(entry):
            continue
        with open(entry, "rb") as arena, contextlib.suppress(OSError):
            fd, end = arena.fileno(), 0
            while True:  # until lseek() finds no more data
                start = os.lseek(fd, end, os.SEEK_DATA)
                end = os.lseek(fd, start, os.SEEK_HOLE)
                with mmap.mmap(fd, end - start, offset=start, prot=mmap.PROT_READ) as part:
                    if part.find(text.encode()) >= 0:
                        return True
    return False


@in_both_modes
def test_the_workers_of_nginx_are_accelerated_and_kept_apart(pair, host, installed, takeover):
    installed(nginx.PROGRAM)
    host.takeover = takeover
    master = host.start(nginx.configure(host.directory, NGINX_SITE, workers=2), shim=True)

    with client_of_each_worker(pair) as clients:
        # As nobody, the workers cannot reach the control socket of either acceld.
        for generation in ("first", "second"):
            for pid, connection in clients.items():
                secret = f"/{generation}-secret-of-{pid}-"
                keep_busy_until_carried(host, pid, connection, secret)
                assert arenas_hold(pid, secret)
                for other in {master.pid, *clients} - {pid}:
                    assert not arenas_hold(other, secret)
                    assert not shared_files(other) & shared_files(pid)
            restart(host)
