"""Redis with every copy elided holds, saves and replicates the same bytes as plain Redis."""

import random
import shutil

import pytest

from lab import wait_for
from support.deployment import content
from support.ends import KIB, MIB
from support.redis_server import LOGGED, PROGRAM, Site

KEYS = [f"key{number}" for number in range(40)]
# Either side of a page, of Redis's limit for reading a value in place, and of a receive chunk.
SIZES = (100, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 100_000, 300_000, MIB)
NOISE = content(4 * MIB)
SLOW_CHILD = ("--rdb-key-save-delay", 15_000)


class Twins:
    """The same requests go to Redis under force and to plain Redis."""

    def __init__(self, site, *options):
        self.tested = site.start(*options, elide="force")
        self.plain = site.start()
        self.random = random.Random(1)
        self.written = 0
        self.rounds = 0

    def value(self):
        size = self.random.choice(SIZES) + self.random.randint(-20, 20)
        start = self.random.randrange(len(NOISE) - size)
        self.written += size
        return NOISE[start:start + size]

    def any_request(self):
        key, other = self.random.sample(KEYS, 2)
        offset = self.random.randrange(self.random.choice(SIZES))
        makers = (
            lambda: ("SET", key, self.value()),
            lambda: ("APPEND", key, self.value()),
            lambda: ("SETRANGE", key, offset, self.value()),
            lambda: ("SETRANGE", key, offset, self.random.randbytes(3)),
            lambda: ("GET", key),
            lambda: ("GETRANGE", key, offset, offset + self.random.choice(SIZES)),
            lambda: ("COPY", key, other, "REPLACE"),
            lambda: ("DEL", key),
        )
        return self.random.choices(makers, weights=(4, 2, 2, 1, 4, 1, 1, 1))[0]()

    def compare(self, requests):
        replies = zip(self.tested.ask_all(requests), self.plain.ask_all(requests))
        differing = [request[:2] for request, (a, b) in zip(requests, replies) if a != b]
        assert differing == []

    def work(self, batches=60):
        """Replaces every value, and then changes and reads them in pipelines of a few requests.

        It sets a few aside for good, so that later writes cannot hide a wrong byte in a file.
        """
        self.rounds += 1
        for key in KEYS:
            self.compare([("SET", key, self.value())])
        for _ in range(batches):
            self.compare([self.any_request() for _ in range(self.random.randint(1, 5))])
        for key in KEYS[::3]:
            self.compare([("SETNX", key, "deleted"), ("RENAME", key, f"{key}.{self.rounds}")])

    def work_beside_a_child(self, in_progress):
        """Works while the child that Redis has just forked is held, and again as it runs."""
        with self.tested.child_held():
            self.work()
            assert self.tested.info()[in_progress] == "1"
        self.work()

    def save_amid_work(self, command, in_progress, status):
        self.tested.ask(command)
        self.work_beside_a_child(in_progress)
        self.tested.wait_for_info(**{in_progress: "0", status: "ok"})

    def finish(self):
        assert self.tested.digest() == self.plain.digest()
        report = self.tested.finish()
        assert report["bytes_elided"] > self.written / 2, report
        if self.tested.site.accelerated:
            assert report["bytes_borrowed"] and report["bytes_sent_by_reference"], report


@pytest.fixture(params=("kernel", "accel"))
def site(lab, request, installed):
    installed(PROGRAM)
    return Site(lab, request.param)


def digest_of_files(twins, *options):
    """Loads what the tested Redis has written into another under force."""
    copy = shutil.copytree(twins.tested.directory, twins.tested.directory.with_name("copy"))
    return twins.tested.site.start("--dir", copy, *options, elide="force").digest()


def test_replies_and_values(site):
    twins = Twins(site)

    for _ in range(2):
        twins.work(batches=200)
        twins.compare([("GET", key) for key in KEYS] + [("DEBUG", "DIGEST")])

    twins.finish()


def test_a_snapshot_holds_the_values_of_its_moment(site):
    twins = Twins(site, *SLOW_CHILD)
    twins.work()
    at_the_fork = twins.plain.digest()

    twins.save_amid_work("BGSAVE", "rdb_bgsave_in_progress", "rdb_last_bgsave_status")

    twins.finish()
    assert digest_of_files(twins) == at_the_fork


def test_a_rewritten_log_holds_every_write(site):
    twins = Twins(site, *LOGGED, *SLOW_CHILD, "--aof-use-rdb-preamble", "no")
    twins.work()

    twins.save_amid_work("BGREWRITEAOF", "aof_rewrite_in_progress", "aof_last_bgrewrite_status")

    twins.finish()
    assert digest_of_files(twins, *LOGGED) == twins.plain.digest()


def test_a_replica_that_joins_amid_writes_ends_up_equal(site):
    twins = Twins(site, *SLOW_CHILD, "--repl-diskless-sync-delay", 0)
    twins.work()

    replica = site.start("--replicaof", site.host.address, twins.tested.port, elide="force")
    twins.work_beside_a_child("rdb_bgsave_in_progress")
    twins.compare([("SET", "last", "write")])
    replica.wait_for_info(master_link_status="up")
    wait_for(lambda: replica.ask("GET", "last"), "the replica to catch up")

    assert replica.digest() == twins.plain.digest()
    assert twins.tested.info()["sync_full"] == "1"
    assert replica.finish()["bytes_elided"] > 0
    twins.finish()
