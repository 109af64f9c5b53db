"""Redis with `appendfsync always`, and its append-only file in the write log.

ACCEL_TEST_KILLS=200 makes that many kills in all, and ACCEL_TEST_SEED chooses other moments.
"""

import collections
import contextlib
import itertools
import mmap
import os
import random
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import wait_for
from support import procfs
from support.deployment import content
from support.ends import KIB, MIB
from support.redis_server import PROGRAM, SERVER, Site, encode
from support.restarts import restart
from support.write_log import ATTEMPTS, Store, file_program, recovered_bytes

KILLS = int(os.environ.get("ACCEL_TEST_KILLS") or 25)
SEED = os.environ.get("ACCEL_TEST_SEED") or "1"
ALWAYS = ("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", 0)
CHECKER = "/usr/bin/redis-check-aof"
NOISE = content(2 * MIB)
LARGE = 512 * KIB
KEYS = 16
PAGE = 4 * KIB
SELECT = ("SELECT", 0)
LACKING = "restarts whose files had lacked bytes"


class Database:
    """The files and the write log that successive Redis processes use."""

    def __init__(self, lab, sockets, medium="emulated", on_disk=False):
        self.site = Site(lab, sockets)
        self.store = Store(lab, self.site.host, medium)
        self.store.env |= {"ACCEL_PMEM_FILES": "*.aof", "ACCEL_PMEM_SIZE": "16M"}
        if on_disk:
            self.store.files = self.site.host.directory / "files"
            self.store.files.mkdir()
        self.folder = self.store.files / "appendonlydir"
        self.options = (*ALWAYS, "--dir", self.store.files, "--hz", 200)

    def start(self, elide="1", **settings):
        ours = {name: value for name, value in self.store.env.items() if "PMEM" in name}
        self.site.env |= ours | {"ACCEL_LOG": "info"} | settings
        return self.site.start(*self.options, elide=elide)

    def size(self):
        return sum(path.stat().st_size for path in self.folder.glob("*.incr.aof"))

    def check(self):
        output = self.site.host.run([CHECKER, self.folder / "appendonly.aof.manifest"])
        assert "All AOF files and manifest are valid" in output


@pytest.fixture(autouse=True)
def needs_redis(installed):
    installed(PROGRAM)
    installed(CHECKER)


def noise(chance, size):
    start = chance.randrange(len(NOISE) - size)
    return NOISE[start:start + size]


class Writer:
    """Keeps several requests on their way, and knows what Redis may hold after a kill.

    Each SET has a key of its own until the next check, and each APPEND shows if it is repeated.
    """

    def __init__(self, chance, sizes):
        self.chance, self.sizes = chance, sizes
        self.values = {}
        self.sent, self.acknowledged = [], 0

    def attach(self, server):
        self.connection = server.connect()
        self.window = self.chance.choice((1, 2, 8))

    def _send(self):
        if len(self.sent) % 2:
            request = ("APPEND", "trail", self.chance.randbytes(4))
        else:
            size = self.chance.randint(*self.chance.choice(self.sizes))
            request = ("SET", f"key{len(self.sent)}", noise(self.chance, size))
        self.sent.append(request)
        self.connection.sendall(encode([request]))

    def _receive(self):
        replies = self.connection.recv(4096)
        assert b"-" not in replies, replies
        self.acknowledged += replies.count(b"\n")
        return replies

    def write(self, count):
        """Sends `count` requests, and returns while the last are still unanswered."""
        for _ in range(count):
            while len(self.sent) - self.acknowledged >= self.window:
                assert self._receive(), "Redis has gone"
            self._send()

    def detach(self):
        self.connection.setblocking(False)
        with self.connection, contextlib.suppress(BlockingIOError, ConnectionError):
            while self._receive():
                pass

    def check(self, server):
        """Redis must hold the result of all acknowledged requests and perhaps some of the next."""
        keys = list({*self.values, *(request[1] for request in self.sent)})
        found = dict(zip(keys, server.ask_all([("GET", key) for key in keys])))
        found = {key: value for key, value in found.items() if value is not None}
        assert int(server.ask("DBSIZE")) == len(found)
        for done, request in enumerate([*self.sent, None]):
            if done >= self.acknowledged and self.values == found:
                break
            wrong = [key for key in keys if self.values.get(key) != found.get(key)]
            assert request, f"{self.acknowledged} of {done} were acknowledged; {wrong} differ"
            command, key, value = request
            self.values[key] = (self.values.get(key, b"") if command == "APPEND" else b"") + value
        self.sent, self.acknowledged = [], 0


class KillRun:
    """Kills and restarts Redis many times. Each method in MOMENTS ends with one SIGKILL."""

    MOMENTS = ("writing", "recovering", "rewriting", "orphaning", "rewritten")
    MOMENTS += ("writing", "recovering", "writing", "rewrite_ending", "writing")

    def __init__(self, database, name, large):
        self.database, self.store = database, database.store
        self.chance = random.Random(f"{SEED} {name}")
        sizes = ((1, 100), (30 * KIB, 70 * KIB), (200 * KIB, 600 * KIB)) if large else ((1, 3000),)
        self.writer = Writer(self.chance, sizes)
        self.most = 30 if large else 150
        self.tally = collections.Counter()
        self.orphan = None
        self.size = 0  # of the files after the last kill

    def revive(self):
        """Recovers the log, by accelctl or at Redis's start, and checks what Redis holds."""
        recovered = 0
        if self.tally["kills"] and self.chance.random() < 0.25:
            recovered = self.store.recover()["bytes"]
            self.tally["recoveries by accelctl"] += 1
        self.server = self.database.start(
            elide=self.chance.choice(("1", "force")),
            ACCEL_PMEM_SIZE=self.chance.choice(("1M", "4M", "16M", "16M")),
        )
        recovered += recovered_bytes(self.server.process)
        self.tally["bytes recovered"] += recovered
        self.tally[LACKING] += self.database.size() > self.size
        assert not list(self.store.directory.glob("unplaced-*"))
        self.tally["acknowledged writes"] += self.writer.acknowledged
        self.writer.check(self.server)
        self.database.check()

    def begin(self):
        self.revive()
        self.writer.attach(self.server)
        self.write()
        if self.orphan:
            os.kill(self.orphan, signal.SIGCONT)
            wait_for(lambda: not procfs.is_running(self.orphan), "the orphan to end")
            self.orphan = None

    def write(self):
        self.writer.write(self.writer.window + self.chance.randint(1, self.most))

    def kill(self, group=True):
        time.sleep(self.chance.choice((0, self.chance.random() / 500)))
        process = self.server.process
        process.require_running()
        (os.killpg if group else os.kill)(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
        self.writer.detach()
        assert "logging appends to" in process.errors and "in use" not in process.errors
        self.size = self.database.size()
        self.tally["kills"] += 1
        rewrites = [process.output.count(text) for text in ("started by pid", "finished success")]
        self.tally["kills during a rewrite"] += rewrites[0] > rewrites[1]

    def rewrite(self, microseconds_per_key=0):
        self.server.ask("CONFIG", "SET", "rdb-key-save-delay", microseconds_per_key)
        self.server.ask("CONFIG", "SET", "aof-use-rdb-preamble", self.chance.choice(("yes", "no")))
        self.server.ask("BGREWRITEAOF")
        return int(re.search(r"started by pid (\d+)", self.server.process.output)[1])

    def writing(self):
        self.begin()
        self.kill()

    def rewriting(self):
        self.begin()
        self.rewrite(1_000_000)
        self.write()
        self.kill()

    def orphaning(self):
        """The child lives until the next Redis has taken some writes."""
        self.begin()
        self.orphan = self.rewrite(300_000 // (1 + int(self.server.ask("DBSIZE"))))
        self.write()
        self.kill(group=False)
        try:
            os.kill(self.orphan, signal.SIGSTOP)
            self.tally["kills that left a child"] += 1
        except ProcessLookupError:
            self.orphan = None

    def rewrite_ending(self):
        """Redis is about to rename the new file and remove the old ones."""
        self.begin()
        self.rewrite()
        self.write()
        self.server.process.wait_for_text("Successfully created the temporary AOF base file")
        self.writer.write(2)
        self.kill()

    def rewritten(self):
        self.begin()
        self.rewrite()
        self.write()
        self.server.process.wait_for_text("rewrite finished successfully")
        self.write()
        self.kill()

    def recovering(self):
        """Kills Redis during recovery. kill-at's first step is the message that recovery begins."""
        killer = file_program(self.store.host.build, "kill-at")
        self.store.launcher = [killer, self.chance.randint(2, 4)]
        process = self.store.start([*SERVER, "--port", 1, *self.database.options])
        self.store.launcher = []
        assert process.wait() == 128 + signal.SIGKILL
        self.tally["kills"] += 1
        landed = "recovering the log" in process.errors and "recovered" not in process.errors
        self.tally["kills during recovery"] += landed


KILL_RUNS = (
    ("kernel", "large", "emulated"),
    ("accel", "large", "emulated"),
    ("kernel", "small", "emulated"),
    ("accel", "small", "emulated"),
    ("kernel", "large", "disk"),
)


@pytest.mark.parametrize("sockets, values, medium", KILL_RUNS)
def test_kills_lose_no_acknowledged_write(lab, capsys, sockets, values, medium):
    database = Database(lab, sockets, medium, on_disk=True)
    run = KillRun(database, f"{sockets} {values} {medium}", large=values == "large")
    kills = max(KILLS // len(KILL_RUNS), 5)
    moments = list(itertools.islice(itertools.cycle(KillRun.MOMENTS), kills))
    tally, least_lacking = run.tally, kills // 5

    for moment in moments:
        getattr(run, moment)()
    # In a short run, write-back may have finished before every kill.
    while tally[LACKING] < least_lacking and tally["kills"] < kills + ATTEMPTS:
        run.writing()
    run.revive()

    with capsys.disabled() if "ACCEL_TEST_KILLS" in os.environ else contextlib.nullcontext():
        print(f"\n{sockets}, {values}, {medium}: {dict(tally)}")
    assert tally["kills during recovery"] == moments.count("recovering")
    assert tally["kills during a rewrite"] >= moments.count("rewriting")
    assert tally[LACKING] >= least_lacking
    run.server.finish()


def label(number):
    return b"<%10d>" % number


def count_labels(path, number):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        return len(re.findall(label(number), mapping))


class Load:
    """SETs of 512 KiB, one at a time. Each page of a value bears its number."""

    def __init__(self, server):
        self.server = server
        self.sent = 0

    @staticmethod
    def request(number):
        value = bytearray(noise(random.Random(number), LARGE))
        for offset in range(0, LARGE, PAGE):
            value[offset:offset + 12] = label(number)
        return ("SET", f"key{number % KEYS}", bytes(value))

    def run(self, count):
        for _ in range(count):
            assert self.server.ask(*self.request(self.sent)) == b"OK"
            self.sent += 1

    def values(self):
        return dict(self.request(number)[1:] for number in range(self.sent)[-KEYS:])

    def assert_in(self, database):
        (path,) = database.folder.glob("*.incr.aof")
        with path.open("rb") as file:
            for request in itertools.chain([SELECT], map(self.request, range(self.sent))):
                expected = encode([request])
                same = file.read(len(expected)) == expected
                assert same, f"the file differs before offset {file.tell()}"
            assert not file.read(1)


def assert_holds(server, values):
    found = server.ask_all([("GET", key) for key in values])
    assert [key for key, value in zip(values, found) if value != values[key]] == []


@pytest.mark.parametrize("sockets", ("kernel", "accel"))
def test_large_values_reach_the_log_by_reference(lab, sockets):
    database = Database(lab, sockets)
    load = Load(database.start())

    load.run(200)
    report = load.server.finish()

    fraction = report["log_bytes_referenced"] / (200 * LARGE)
    print(f"\n{sockets}: {fraction:.1%} by reference")
    assert fraction >= 0.9, report
    assert report["log_bytes_bypassed"] == 0 and report["log_syncs"] >= 200
    assert report["bytes_borrowed"] > 100 * LARGE or sockets == "kernel"
    load.assert_in(database)


def kill_fast_path(host):
    os.kill(host.stats()["fastpath_pid"], signal.SIGKILL)


@pytest.mark.parametrize("fault", (restart, kill_fast_path))
def test_references_outlast_the_daemons(lab, fault):
    database = Database(lab, "accel")
    host = database.site.host
    load = Load(database.start(elide="force", ACCEL_PMEM_SIZE="8M"))
    load.run(5)

    with ThreadPoolExecutor() as threads:
        running = threads.submit(load.run, 25)
        wait_for(lambda: load.sent > 6 or running.done(), "the load")
        fault(host)
        running.result()
    wait_for(lambda: load.server.ask("PING") and host.stats()["connections"], "a takeover")
    before = host.stats()["rx_bytes"]
    load.run(10)
    load.server.process.kill()

    assert host.stats()["rx_bytes"] - before > 10 * LARGE
    assert host.stats()["fastpath_restarts"] == (fault is kill_fast_path)
    # A killed program leaves no counters, so this looks where the last value lies.
    assert count_labels(database.store.directory / "log", load.sent - 1) < LARGE // PAGE // 2
    assert count_labels(database.store.directory / "pool", load.sent - 1) > LARGE // PAGE // 2
    assert_holds(database.start(), load.values())
    load.assert_in(database)


@pytest.mark.parametrize("sockets", ("kernel", "accel"))
def test_a_snapshot_keeps_its_values_while_the_pool_file_is_reused(lab, sockets):
    database = Database(lab, sockets)
    load = Load(database.start(elide="force", ACCEL_PMEM_SIZE="6M"))
    server = load.server
    server.ask("CONFIG", "SET", "rdb-key-save-delay", 20_000)
    load.run(KEYS)
    at_the_fork = load.values()

    server.ask("BGSAVE")
    with server.child_held():
        load.run(3 * KEYS)
        assert server.info()["rdb_bgsave_in_progress"] == "1"
    load.run(KEYS)
    server.wait_for_info(rdb_bgsave_in_progress="0", rdb_last_bgsave_status="ok")

    assert server.finish()["log_bytes_referenced"] > KEYS * LARGE
    load.assert_in(database)
    shutil.rmtree(database.folder)
    assert_holds(database.site.start("--dir", database.store.files), at_the_fork)
