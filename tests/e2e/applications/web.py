"""What the tests of HTTP servers share: files, nginx, and a load that checks every answer."""

import sys

from deployment import PROGRAMS, content
from ends import MIB
from lab import wait_for

NGINX = "/usr/sbin/nginx"
FILE_SIZES = (0, 1, 1448, 4096, 65537, MIB + 1)

NGINX_CONFIG = """
user nobody nogroup;
worker_processes 2;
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
    root files;
    {servers}
}}
"""


def make_files(site):
    (site.directory / "files").mkdir()
    for size in FILE_SIZES:
        site.write(f"files/{size}", content(size, seed=size))


def configure_nginx(site, servers, daemon="off"):
    """Returns the command that starts it."""
    config = site.write("nginx.conf", NGINX_CONFIG.format(servers=servers))
    return [NGINX, "-e", "stderr", "-p", site.directory, "-c", config, "-g", f"daemon {daemon};"]


class Fetcher:
    def __init__(self, site, port):
        command = [sys.executable, "-I", PROGRAMS / "fetcher.py", site.address, port]
        self.process = site.start_client([*command, site.directory / "files"])

    def wait_for_answers(self, count, generation=None):
        """Waits for that many more answers with that X-Generation header."""

        def answers():
            self.process.require_running()
            return self.process.output.count(f" {generation}\n")

        wanted = answers() + count
        wait_for(lambda: answers() >= wanted, f"answers of generation {generation}")

    def finish(self):
        """Returns the number of requests, all of which succeeded, and the bytes of the bodies."""
        self.process.tell("stop\n")
        sizes = [int(line.split()[0]) for line in self.process.finish().splitlines()]
        return len(sizes), sum(sizes)
