"""memcached accepts in one thread and serves in four others, after it has given up root."""

import re

from support import procfs
from support.deployment import BUSY_PLACEMENTS, AtLeast, Deployment, content, everywhere
from support.deployment import everywhere_and_forced

REQUESTS = 40_000
VALUE_BYTES = 2000


def figures(text):
    return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)$", text, re.M)}


@everywhere_and_forced("loopback", "memcached", others=BUSY_PLACEMENTS)
def test_four_threads_return_what_was_stored(lab, placement, installed):
    site = Deployment(lab, placement)
    options = ["--user=nobody", "--threads=4", f"--listen={site.address}", "--memory-limit=256"]
    server = site.serve([installed("/usr/bin/memcached"), *options])
    servers = f"--servers={site.address}:11211"

    load = f"--threads=2 --concurrency=32 --verify=1 -x {REQUESTS} -X {VALUE_BYTES}"

    def store_and_verify():
        seen = figures(site.run_client([installed("/usr/bin/memcaslap"), servers, *load.split()]))
        assert (seen["get_misses"], seen["verify_misses"], seen["verify_failed"]) == (0, 0, 0)

    site.run_accelerated(store_and_verify)
    large = site.write("large", content(900_000))
    site.run_client(["/usr/bin/memccp", servers, large])
    site.run_client(["/usr/bin/memccat", servers, f"--file={large}.copy", "large"])

    assert large.with_suffix(".copy").read_bytes() == large.read_bytes()
    served = figures(site.run_client(["/usr/bin/memcstat", servers]))
    assert served["threads"] == 4
    assert served["get_hits"] > REQUESTS / 2
    site.assert_counters(
        served["total_connections"] - 1,  # it counts its listener
        received=served["bytes_read"],
        sent=served["bytes_written"],
    )
    assert server.stop() == 0


@everywhere
def test_locking_its_memory_takes_what_it_takes_on_linux(lab, placement, installed):
    site = Deployment(lab, placement)
    command = [installed("/usr/bin/memcached"), "--user=root", "--lock-memory", "--memory-limit=64"]
    value = site.write("value", content(900_000))

    def kib_after_use(server, port, client):
        servers = f"--servers={site.address}:{port}"
        client(["/usr/bin/memccp", servers, value])
        client(["/usr/bin/memccat", servers, f"--file={value}.{port}", "value"])
        assert value.with_suffix(f".{port}").read_bytes() == value.read_bytes()
        return [procfs.status_sum(f"/proc/{server.pid}", name) for name in ("VmLck", "VmRSS")]

    plain = site.server.host.start([*command, f"--listen={site.address}", "--port=11212"])
    site.server.host.wait_for_listener(11212)
    locked, resident = kib_after_use(plain, 11212, site.server.host.run)
    server = site.serve([*command, f"--listen={site.address}"])

    our_locked, our_resident = kib_after_use(server, 11211, site.run_client)

    print(f"KiB locked and resident: {our_locked, our_resident}, on Linux {locked, resident}")
    assert 0.9 * locked < our_locked < 1.1 * locked
    assert our_resident < resident + 6 * 1024
    site.assert_counters(AtLeast(2), received=900_000, sent=900_000)
