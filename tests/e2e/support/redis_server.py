"""Redis on kernel sockets or on accel's, with one connection for requests of any bytes."""

import contextlib
import itertools
import os
import re
import signal
import socket

from lab import share_link, veth_pair, wait_for
from support.deployment import ROUTINE, fallbacks
from support.forcing import Reports

PROGRAM = "/usr/bin/redis-server"
SERVER = [PROGRAM, "--protected-mode", "no", "--save", "", "--bind", "0.0.0.0"]
SERVER += ["--enable-debug-command", "yes"]
LOGGED = ("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", 0)
REPLY_TIMEOUT = 60


def encode(requests):
    parts = []
    for request in requests:
        parts.append(b"*%d\r\n" % len(request))
        for word in request:
            word = word if isinstance(word, bytes) else str(word).encode()
            parts += [b"$%d\r\n" % len(word), word, b"\r\n"]
    return b"".join(parts)


class Site:
    """Where Redis runs under the shim. Its client is always plain Linux."""

    def __init__(self, lab, sockets):
        self.accelerated = sockets == "accel"
        if self.accelerated:
            self.host, self.client = veth_pair(lab).ends
            share_link(self.host)
        else:
            self.host = self.client = lab.host("alone")
        self.reports = Reports(self.host.directory)
        self.env = self.reports.env
        if not self.accelerated:
            self.env |= {"ACCEL_NET": "0", "ACCEL_REQUIRE": ""}
        self._ports = itertools.count(6379)

    def start(self, *options, elide=None):
        """Starts Redis under the shim with ACCEL_ELIDE=`elide`, or with no shim if that is None."""
        return Server(self, next(self._ports), options, elide)


class Server:
    def __init__(self, site, port, options, elide):
        self.site, self.port = site, port
        self.directory = site.host.directory / f"redis{port}"
        self.directory.mkdir()
        self.process = site.host.start(
            [*SERVER, "--port", port, "--dir", self.directory, *options],
            shim=bool(elide),
            env=elide and site.env | {"ACCEL_ELIDE": elide},
        )
        self.process.wait_for_text("Ready to accept connections")
        self.reconnect()

    def reconnect(self):
        with self.connect() as connection:
            self._stream = connection.makefile("rwb")

    def connect(self):
        with self.site.client.entered():
            address = (self.site.host.address, self.port)
            connection = socket.create_connection(address, REPLY_TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _reply(self):
        line = self._stream.readline()
        assert line.startswith((b"+", b":", b"$")), f"{line}: {self.process.describe()}"
        if not line.startswith(b"$"):
            return line[1:-2]
        length = int(line[1:])
        return None if length < 0 else self._stream.read(length + 2)[:-2]

    def ask_all(self, requests):
        """Sends all requests before it reads any reply, and returns the replies."""
        self._stream.write(encode(requests))
        self._stream.flush()
        return [self._reply() for _ in requests]

    def ask(self, *request):
        return self.ask_all([request])[0]

    def digest(self):
        """Returns Redis's hash of its data. Redis reads every value for it, so none stays lazy."""
        return self.ask("DEBUG", "DIGEST")

    def info(self):
        return dict(re.findall(r"^(\w+):(\S+)", self.ask("INFO").decode(), re.M))

    def wait_for_info(self, **wanted):
        wait_for(lambda: wanted.items() <= self.info().items(), f"Redis to report {wanted}")

    @contextlib.contextmanager
    def child_held(self):
        """Stops Redis's first child inside the block.

        Set rdb-key-save-delay, or it may end first.
        """
        self.process.wait_for_text("started by pid")
        child = int(re.search(r"started by pid (\d+)", self.process.output)[1])
        os.kill(child, signal.SIGSTOP)
        yield
        os.kill(child, signal.SIGCONT)

    def finish(self):
        """Stops it, checks that its sockets were of the intended kind, and returns its report."""
        self._stream.close()
        assert self.process.stop() == 0
        (report,) = self.site.reports.matching(pid=self.process.pid)
        assert bool(report["connections_accelerated"]) == self.site.accelerated, report
        if self.site.accelerated:
            # A replica's connection is inside the host.
            assert set(fallbacks(self.site.host.stats())) <= set(ROUTINE)
        return report
