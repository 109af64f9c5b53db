"""memcached accepts in one thread and serves in four others, after it has given up root."""

import re

from deployment import Deployment, content, everywhere_and_forced

REQUESTS = 40_000
VALUE_BYTES = 2000


def figures(text):
    return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)$", text, re.M)}


@everywhere_and_forced("loopback", "memcached")
def test_four_threads_return_what_was_stored(lab, placement, installed):
    site = Deployment(lab, placement)
    options = ["--user=nobody", "--threads=4", f"--listen={site.address}", "--memory-limit=256"]
    server = site.serve([installed("/usr/bin/memcached"), *options])
    servers = f"--servers={site.address}:11211"

    load = f"--threads=2 --concurrency=32 --verify=1 -x {REQUESTS} -X {VALUE_BYTES}"
    seen = figures(site.run_client([installed("/usr/bin/memcaslap"), servers, *load.split()]))
    large = site.write("large", content(900_000))
    site.run_client(["/usr/bin/memccp", servers, large])
    site.run_client(["/usr/bin/memccat", servers, f"--file={large}.copy", "large"])

    assert (seen["get_misses"], seen["verify_misses"], seen["verify_failed"]) == (0, 0, 0)
    assert large.with_suffix(".copy").read_bytes() == large.read_bytes()
    served = figures(site.run_client(["/usr/bin/memcstat", servers]))
    assert served["threads"] == 4
    assert served["get_hits"] > REQUESTS / 2
    site.assert_account(
        site.ends(served["total_connections"] - 1),  # it counts its listener
        received=served["bytes_read"],
        sent=served["bytes_written"],
    )
    assert server.stop() == 0
