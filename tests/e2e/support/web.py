"""What the tests of HTTP servers share: files, nginx, and a load that checks every answer."""

import sys

from compare import nginx
from lab import wait_for
from support.deployment import PROGRAMS, content
from support.ends import MIB

NGINX = nginx.PROGRAM
FILE_SIZES = (0, 1, 1448, 4096, 65537, MIB + 1)


def make_files(site):
    (site.directory / "files").mkdir()
    for size in FILE_SIZES:
        site.write(f"files/{size}", content(size, seed=size))


def configure_nginx(site, servers, daemon="off"):
    """Writes nginx's configuration, and returns the command that starts nginx."""
    return nginx.configure(site.directory, f"root files; {servers}", workers=2, daemon=daemon)


def start_origin(site):
    """Starts the nginx that a proxy fetches the files from, and returns its address and port."""
    directory, origin = site.directory / "origin", f"{site.origin_address}:81"
    directory.mkdir()
    servers = f"root {site.directory}/files; server {{ listen {origin}; }}"
    site.start_client(nginx.configure(directory, servers, workers=2, daemon="off"))
    site.client.host.wait_for_listener(81)
    return origin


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
