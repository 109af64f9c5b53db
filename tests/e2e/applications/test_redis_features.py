"""Redis where it forks, replicates, uses threads and encrypts."""

import contextlib
import re

import pytest

from lab import wait_for
from support.deployment import Deployment, content, everywhere_and_forced, everywhere_busy
from support.links import ring_mappings
from support.redis_server import SERVER

CLIENTS = 50
KEYS = 20_000


class Redis:
    def __init__(self, site, *options, client_options=()):
        self.site = site
        self.options = ["-h", site.address, *client_options]
        self.process = site.serve([*SERVER, *options])
        self.process.wait_for_text("Ready to accept connections")

    def ask(self, *words):
        return self.site.run_client(["/usr/bin/redis-cli", "-e", *self.options, *words]).strip()

    def info(self):
        return dict(re.findall(r"^(\w+):(\S+)", self.ask("INFO"), re.M))

    def wait_for_info(self, **wanted):
        wanted = {name: str(value) for name, value in wanted.items()}
        wait_for(lambda: wanted.items() <= self.info().items(), f"Redis to report {wanted}")

    def benchmark(self, requests, *words):
        load = ["-q", "-c", CLIENTS, "-n", requests, *words]
        return self.site.start_client(["/usr/bin/redis-benchmark", *self.options, *load])

    @contextlib.contextmanager
    def under_load(self):
        """redis-benchmark ends at the first error, closed connection or garbled reply."""
        load = self.benchmark(10_000_000, "-r", KEYS, "INCR", "count:__rand_int__")
        wait_for(lambda: int(self.info()["connected_clients"]) > CLIENTS, "the load to start")
        self.site.wait_for_carried_traffic()
        yield
        self.site.wait_for_carried_traffic()
        load.require_running()
        load.stop()
        wait_for(lambda: int(self.info()["connected_clients"]) == 1, "the load to end")

    def count_requests(self):
        self.benchmark(20_000, "INCR", "counter").finish(60)
        assert self.ask("GETDEL", "counter") == "20000"

    def check_requests_and_values(self):
        self.site.run_accelerated(self.count_requests)
        value = content(50_000).hex()
        assert self.ask("SET", "value", value) == "OK"
        assert self.ask("-r", 20, "GET", "value").split() == [value] * 20

    def assert_all_carried(self):
        info = self.info()
        self.site.assert_counters(
            int(info["total_connections_received"]),
            received=int(info["total_net_input_bytes"]),
            sent=int(info["total_net_output_bytes"]),
        )


@pytest.fixture
def site(lab, placement, installed):
    installed(SERVER[0])
    return Deployment(lab, placement)


@everywhere_busy
@pytest.mark.parametrize("diskless", ("yes", "no"))
def test_a_replica_that_joins_under_load_ends_up_equal(site, diskless):
    redis = Redis(site, "--repl-diskless-sync", diskless, "--repl-diskless-sync-delay", 0)
    redis.ask("DEBUG", "POPULATE", KEYS, "key", 200)
    socket = site.directory / "replica.sock"
    replica = ["--port", 0, "--unixsocket", socket, "--dbfilename", "replica.rdb"]

    def ask_replica(*words):
        return site.client.host.run(["/usr/bin/redis-cli", "-s", socket, *words]).strip()

    with redis.under_load():
        process = site.start_client([*SERVER, *replica, "--replicaof", site.address, 6379])
        process.wait_for_text("Finished with success")

    digest = redis.ask("DEBUG", "DIGEST")
    wait_for(lambda: ask_replica("DEBUG", "DIGEST") == digest, "the replica to catch up")
    assert redis.info()["sync_full"] == "1"
    redis.assert_all_carried()


@everywhere_busy
def test_saving_and_rewriting_under_load_lose_nothing(site):
    redis = Redis(site, "--appendonly", "yes")
    redis.ask("DEBUG", "POPULATE", KEYS, "key", 200)

    with redis.under_load():
        for number in (1, 2, 3):
            redis.ask("BGSAVE")
            redis.wait_for_info(rdb_saves=number, rdb_bgsave_in_progress=0)
            redis.ask("BGREWRITEAOF")
            redis.wait_for_info(aof_rewrites=number, aof_rewrite_in_progress=0)

    redis.wait_for_info(rdb_last_bgsave_status="ok", aof_last_bgrewrite_status="ok")
    digest = redis.ask("DEBUG", "DIGEST")
    redis.assert_all_carried()
    assert redis.process.stop() == 0
    assert "RDB looks OK" in site.server.host.run(["/usr/bin/redis-check-rdb", "dump.rdb"])
    assert Redis(site, "--appendonly", "yes").ask("DEBUG", "DIGEST") == digest


@pytest.mark.parametrize("placement", ["eager"])
def test_connections_keep_their_rings_while_a_child_saves(site):
    """Under eager no connection is handed back for being idle, so any hand-back is the fork's."""
    redis = Redis(site, "--rdb-key-save-delay", 1_000_000)
    redis.ask("DEBUG", "POPULATE", 1000)

    with redis.under_load():
        redis.ask("BGSAVE")
        site.wait_for_carried_traffic()
        child = int(re.search(r"saving started by pid (\d+)", redis.process.output)[1])
        wait_for(lambda: len(ring_mappings(redis.process.pid)) >= CLIENTS, "the clients' rings")
        assert not ring_mappings(child)
        assert redis.info()["rdb_bgsave_in_progress"] == "1"
        assert site.stats()["connections_handed_back"] == 0


# The threads spin, so on a busy machine no connection is fast enough for default settings.
@everywhere_and_forced("eager", "redis-server")
def test_io_threads(site):
    redis = Redis(site, "--io-threads", 2, "--io-threads-do-reads", "yes")

    redis.check_requests_and_values()

    info = redis.info()
    assert int(info["io_threaded_reads_processed"]) and int(info["io_threaded_writes_processed"])
    redis.assert_all_carried()


@everywhere_busy
def test_tls(site, installed):
    key, certificate = site.directory / "key.pem", site.directory / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    site.server.host.run(
        [installed("/usr/bin/openssl"), *request.split(), "-keyout", key, "-out", certificate]
    )
    tls = ["--port", 0, "--tls-port", 6379, "--tls-auth-clients", "no"]
    tls += ["--tls-key-file", key, "--tls-cert-file", certificate]
    redis = Redis(site, *tls, client_options=["--tls", "--cacert", certificate])

    redis.check_requests_and_values()

    redis.assert_all_carried()
