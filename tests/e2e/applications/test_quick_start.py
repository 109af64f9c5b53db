"""The commands that the README gives for trying accel by hand."""

import json
import re

from lab import REPOSITORY, wait_for

HEADING = "To try it by hand"


def commands():
    """Returns those after the first, which builds."""
    text = (REPOSITORY / "README.md").read_text().partition(HEADING)[2]
    build, *lines = re.search(r"```sh\n(.*?)```", text, re.S)[1].splitlines()
    assert "meson compile" in build
    return lines


def test_they_accelerate_redis_and_show_it(lab, installed):
    installed("/usr/bin/redis-server")
    host = lab.host("alone")
    (host.directory / "build").symlink_to(host.build.directory)
    daemon, server, benchmark, listing = commands()

    # Each runs once the one before is ready, as when a person types them.
    for line in (daemon, server):
        assert line.endswith(" &")
    host.start(["sh", "-c", f"exec {daemon[:-2]} --config /dev/null"])
    wait_for(lambda: host.start([host.build.accelctl, "status"]).wait() == 0, "acceld to serve")
    host.start(["sh", "-c", f"exec env {server[:-2]}"]).wait_for_text("Ready to accept")

    def listing_shows_traffic():
        assert "requests per second" in host.run(["sh", "-c", benchmark], timeout=90)
        heads, *rows = map(str.split, host.run(["sh", "-c", listing]).splitlines())
        print(heads, rows)
        received = [row[heads.index("RX-BYTES")] for row in rows if "redis-server" in row[-1]]
        return received and received != ["0"]

    wait_for(listing_shows_traffic, "the listing to show Redis's traffic", timeout=90)
    assert json.loads(host.run([host.build.accelctl, "stats", "--json"]))["direct_ring_bytes"]
