"""Debian's nginx under wrk."""

import math
from dataclasses import dataclass
from pathlib import Path

from lab import LabError, Pair

from .workload import Load, accelerated

PROGRAM = "/usr/sbin/nginx"
PORT = 80
PAGE_BYTES = 1024
REQUEST = "GET /page HTTP/1.1\r\n\r\n"

CONFIG = """
daemon {daemon};
worker_processes {workers};
user nobody nogroup;
pid nginx.pid;
error_log stderr notice;
events {{}}
http {{
    access_log off;
    client_body_temp_path spool;
    proxy_temp_path spool;
    fastcgi_temp_path spool;
    uwsgi_temp_path spool;
    scgi_temp_path spool;
    sendfile on;
    tcp_nopush on;
    {http}
}}
"""
SITE = f"open_file_cache max=10; keepalive_requests 1000000000; server {{ listen {PORT}; root .; }}"

# Exact figures, where wrk's own report rounds. It runs once, after the load.
SUMMARY = """
function done(run, latency)
    local e = run.errors
    print(run.requests, run.duration, latency:percentile(50), latency:percentile(99),
          e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def configure(directory: Path, http: str, workers: int = 1, daemon: str = "off") -> list[str]:
    """Returns the command for an nginx that keeps all its files in `directory`."""
    config = directory / "nginx.conf"
    config.write_text(CONFIG.format(http=http, workers=workers, daemon=daemon))
    return [PROGRAM, "-e", "stderr", "-p", str(directory), "-c", str(config)]


@dataclass(frozen=True)
class Nginx:
    connections: int

    @property
    def description(self) -> str:
        return f"nginx, a file of {PAGE_BYTES} bytes by sendfile, {self.connections} connections"

    @property
    def caveat(self) -> str:
        return "wrk runs for whole seconds, with no warm-up."

    def prepare(self, pair: Pair) -> float:
        server, client = pair.ends
        (server.directory / "page").write_bytes(bytes(PAGE_BYTES))
        (server.directory / "page").chmod(0o644)
        (client.directory / "summary.lua").write_text(SUMMARY)
        process = server.start(configure(server.directory, SITE), shim=accelerated(server))
        process.wait_for_text("start worker process ")
        return 0.0  # drive() needs no rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        load = f"-t 1 -c {self.connections} -d {math.ceil(seconds)} -s summary.lua"
        output = pair.client.run(
            ["/usr/bin/wrk", *load.split(), f"http://{pair.server.address}:{PORT}/page"],
            shim=accelerated(pair.client),
            timeout=30 + seconds,
        )
        requests, microseconds, p50, p99, errors = map(int, output.split()[-5:])
        if errors or not requests:
            raise LabError(f"wrk met errors:\n{output}")
        return Load(
            requests=requests,
            seconds=microseconds / 1e6,
            p50_us=p50,
            p99_us=p99,
            connections=self.connections,
            bytes_to_server=requests * len(REQUEST),
            bytes_to_client=requests * PAGE_BYTES,
        )
