"""Debian's nginx under wrk."""

import math
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

from lab import Host, LabError, Pair, Process
from lab.waiting import TIMEOUT

from .workload import MOSTLY_DIRECT, DirectShare, Load, accelerated

PROGRAM = "/usr/sbin/nginx"
PORT = 80
PROXY_PORT = 8080
PAGE_BYTES = 1024
PAGE = "".join(f"{number:04}" for number in range(PAGE_BYTES // 4))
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
PROXY = f"""
    keepalive_requests 1000000000;
    upstream origin {{{{ server {{address}}:{PORT}; keepalive_requests 1000000000; {{pool}} }}}}
    server {{{{ listen {PROXY_PORT}; location / {{{{ proxy_pass http://origin; {{headers}} }}}} }}}}
"""
KEEP_ALIVE = 'proxy_http_version 1.1; proxy_set_header Connection "";'
# Without keep-alive, the half of the bytes that passes between the two nginx stays in the kernel.
# The shim may hand the other half back too, if the readers sleep too much to use the rings.
ONE_LEG_DIRECT = DirectShare(0, 0.75)

WARM_UP_REQUESTS = 500
# After SIGINT, wrk goes on until its 100 ms timer next fires: this long on average.
STOP_LAG_SECONDS = 0.05
# wrk's script for the warm-up: it checks each reply, and exits after WARM_UP_REQUESTS. The timed
# run does without it, because a response() function slows wrk down.
CHECK = f"""
left = {WARM_UP_REQUESTS}
function response(status, headers, body)
    if body ~= "{PAGE}" then io.stderr:write("a wrong page\\n"); os.exit(1) end
    left = left - 1
    if left == 0 then print("checked"); os.exit(0) end
end
"""
# wrk's script for the timed run. It prints exact figures after the load; wrk's own report rounds.
SUMMARY = """
io.stdout:setvbuf("line")
function done(run, latency)
    local e = run.errors
    print(run.requests, run.bytes, run.duration, latency:percentile(50), latency:percentile(99),
          e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def configure(directory: Path, http: str, workers: int = 1, daemon: str = "off") -> list[str]:
    """Returns the command for an nginx that keeps all its files in `directory`."""
    config = directory / "nginx.conf"
    config.write_text(CONFIG.format(http=http, workers=workers, daemon=daemon))
    return [PROGRAM, "-e", "stderr", "-p", str(directory), "-c", str(config)]


def _start(host: Host, directory: Path, http: str) -> None:
    process = host.start(configure(directory, http), shim=accelerated(host))
    process.wait_for_text("start worker process ")


@dataclass(frozen=True)
class Nginx:
    connections: int
    port = PORT

    @property
    def description(self) -> str:
        return f"nginx, a file of {PAGE_BYTES} bytes by sendfile, {self.connections} connections"

    @property
    def caveat(self) -> str:
        return "wrk checks the status of every reply, and during its warm-up every byte."

    def prepare(self, pair: Pair) -> float:
        server, client = pair.ends
        (server.directory / "page").write_text(PAGE)
        (server.directory / "page").chmod(0o644)
        (client.directory / "summary.lua").write_text(SUMMARY)
        (client.directory / "check.lua").write_text(CHECK)
        self._serve(server)
        if "checked" not in (output := self._start_wrk(pair, TIMEOUT, "check.lua").finish(60)):
            raise LabError(f"wrk got too few answers:\n{output}")
        return 0.0  # drive() needs no rate

    def _serve(self, host: Host) -> None:
        _start(host, host.directory, SITE)

    def _start_wrk(self, pair: Pair, seconds: float, script: str) -> Process:
        load = f"-t 1 -c {self.connections} -d {math.ceil(seconds)} -s {script}"
        return pair.client.start(
            ["/usr/bin/wrk", *load.split(), f"http://{pair.server.address}:{self.port}/page"],
            shim=accelerated(pair.client),
        )

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        wrk = self._start_wrk(pair, seconds, "summary.lua")
        # wrk accepts only whole seconds, but it reports in full when it is interrupted.
        wrk.wait_for_text("Running")
        time.sleep(seconds - STOP_LAG_SECONDS)
        wrk.send_signal(signal.SIGINT)
        output = wrk.finish()
        requests, received, microseconds, p50, p99, errors = map(int, output.split()[-6:])
        if errors or not requests:
            raise LabError(f"wrk met errors:\n{output}")
        return Load(
            requests=requests,
            seconds=microseconds / 1e6,
            p50_us=p50,
            p99_us=p99,
            connections=self.connections,
            bytes_to_server=requests * len(REQUEST),
            bytes_to_client=received,
        )


@dataclass(frozen=True)
class NginxProxy(Nginx):
    """A proxy nginx in front of the origin nginx, on one host, whose daemon counts both legs."""

    keep_alive: bool  # towards the origin. Without it, nginx's default, each request reconnects
    port = PROXY_PORT

    @property
    def description(self) -> str:
        upstream = "with" if self.keep_alive else "without"
        return f"nginx as a proxy, {upstream} keep-alive to nginx, {self.connections} connections"

    def _serve(self, host: Host) -> None:
        super()._serve(host)
        (directory := host.directory / "proxy").mkdir()
        pool = f"keepalive {self.connections};" if self.keep_alive else ""
        headers = KEEP_ALIVE if self.keep_alive else ""
        _start(host, directory, PROXY.format(address=host.address, pool=pool, headers=headers))

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        load = super().drive(pair, seconds, rate)
        return replace(
            load,
            connections=load.connections + (0 if self.keep_alive else load.requests),
            bytes_to_server=2 * load.bytes_to_server,
            bytes_to_client=2 * load.bytes_to_client,
            direct=MOSTLY_DIRECT if self.keep_alive else ONE_LEG_DIRECT,
        )
