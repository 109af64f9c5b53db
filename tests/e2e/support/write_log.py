"""Helpers and fixtures for the tests of the write log, which is a write-ahead log.

The test's own process has no shim, so it sees only the bytes that have been written back.
"""

import ast
import collections
import contextlib
import fcntl
import json
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from lab import Lab, wait_for
from support.ends import PROGRAMS
from support.forcing import Reports
from support.procfs import NOBODY
from support.users import User

# emulated: cache flushes on a tmpfs. disk: msync on the lab's own file system.
MEDIA = ("emulated", "disk")
on_both_media = pytest.mark.parametrize("store", MEDIA, indirect=True)
SETTINGS = {"ACCEL_NET": "0", "ACCEL_PMEM_FILES": "*.log", "ACCEL_PMEM_SIZE": "1M"}
# On a busy machine, write-back may finish before the kill that was meant to precede it. A test
# tries this many times to get the kill in first.
ATTEMPTS = 10
HELLO = "fd = start(); append(fd, b'hello')"
LIBC = "import ctypes as c; libc = c.CDLL(None, use_errno=True)"


def file_program(build, name):
    path = build.shim.parent / "tests" / "files" / name
    assert path.exists(), "run scripts/build.sh first, or set ACCEL_BUILD"
    return path


def blocks(count, size):
    """Returns the first `count` blocks that block() in programs/file_actor.py makes."""
    return b"".join((b"<%d>" % number * size)[:size] for number in range(count))


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def recovered_bytes(process):
    return sum(map(int, re.findall(r"recovered (\d+) bytes in \d+ records", process.errors)))


def is_locked(path):
    with open(path, "ab") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextlib.contextmanager
def as_nobody(store):
    """Gives the store's files to nobody, and starts the block's programs as that user."""
    for owned in (store.files.parent, store.files, *store.files.iterdir()):
        os.chown(owned, NOBODY, NOBODY)
    store.shim, store.accelctl = map(User(store.host, NOBODY).copy, (store.shim, store.accelctl))
    store.launcher = ["setpriv", f"--reuid={NOBODY}", "--regid=nogroup", "--clear-groups"]
    yield
    store.launcher = []


class FileActor:
    """programs/file_actor.py: it runs the lines of Python that a test sends it."""

    def __init__(self, store, process):
        self.store, self.process = store, process
        self._lines = 0

    def begin(self, *lines):
        self._lines += 1
        self.process.tell(repr("\n".join(lines)) + "\n")

    def result(self):
        def answered():
            ended = self.process.status is not None
            done = self.process.output.count("\n") >= self._lines
            assert done or not ended, self.process.describe()
            return done

        wait_for(answered, "the program to answer")
        error, value = ast.literal_eval(self.process.output.splitlines()[-1])
        if error:
            raise OSError(error, os.strerror(error))
        return value

    def do(self, *lines):
        """Returns what a last line of "return ..." gives, or raises the program's OSError."""
        self.begin(*lines)
        return self.result()

    def attempt(self, *lines):
        """Returns the error's number, or 0."""
        try:
            self.do(*lines)
        except OSError as error:
            return error.errno
        return 0

    def die_after(self, *lines):
        self.begin(*lines, "die()")
        assert self.process.wait() == -signal.SIGKILL, self.process.describe()

    def finish(self, *lines):
        """Runs `lines`, makes the program exit, and returns the shim's counters."""
        self.begin(*lines, "sys.exit()")
        self.process.finish()
        return self.store.reports.matching(pid=self.process.pid)[-1]


class Store:
    """A write log's directory, and a folder for the logged files."""

    def __init__(self, lab, host, medium="emulated"):
        self.host = host
        own = Path(tempfile.mkdtemp(dir=host.directory))
        memory = lab.memory_directory()
        for directory in (own, memory):
            directory.chmod(0o755)
        home = own if medium == "disk" else memory
        self.directory, self.files = home / "pmem", home / "files"
        self.files.mkdir()
        self.reports = Reports(own)
        self.env = SETTINGS | self.reports.env
        self.env |= {"ACCEL_PMEM_DIR": str(self.directory), "ACCEL_LOG": "info"}
        self.env |= {"PMEM_IS_PMEM_FORCE": "" if medium == "disk" else "1"}
        self.shim, self.accelctl = host.build.shim, host.build.accelctl
        self.launcher = []  # runs before the shim is loaded

    def start(self, command, shim=True, **settings):
        """Starts a program in the folder of files. A setting with an empty value is left unset."""
        env = self.env | settings | {"LD_PRELOAD": self.shim} if shim else settings
        words = [f"{name}={value}" for name, value in env.items() if value]
        return self.host.start([*self.launcher, "env", "-C", self.files, *words, *command])

    def actor(self, shim=True, **settings):
        program = (PROGRAMS / "file_actor.py").read_text()
        process = self.start([sys.executable, "-ISc", program], shim, **settings)
        process.title = "file_actor.py"
        return FileActor(self, process)

    def totals(self):
        totals = collections.Counter()
        for report in self.reports.matching():
            totals.update({name: n for name, n in report.items() if name.startswith("log_")})
        return totals

    def start_recovery(self, *options):
        command = [self.accelctl, "recover", *options, self.directory]
        return self.start(command, shim=False, PMEM_IS_PMEM_FORCE=self.env["PMEM_IS_PMEM_FORCE"])

    def recover(self, status=0):
        process = self.start_recovery("--json")
        assert process.wait() == status, process.describe()
        return json.loads(process.output)

    def crash(self, *lines, before=None, folder=None):
        """Kills a program when its appends are in the log, and none has been written back.

        `before` has the files' bytes at the start, by name. `lines` append to them.
        """
        before, folder = before or {"a.log": b""}, folder or self.files
        for _ in range(ATTEMPTS):
            for name, data in before.items():
                (folder / name).write_bytes(data)
            self.actor().die_after(*lines)
            if all((folder / name).read_bytes() == data for name, data in before.items()):
                return
            self.recover()
        pytest.fail("the appends always reached their files before the kill")


@pytest.fixture(name="shared_host", scope="module")
def shared_host_fixture(build):
    """Most of these tests take less time than making a host does."""
    with Lab(build) as lab:
        yield lab, lab.host("alone")


@pytest.fixture(name="store")
def store_fixture(shared_host, request):
    lab, host = shared_host
    first = len(host.processes)
    yield Store(lab, host, getattr(request, "param", "emulated"))
    for process in reversed(host.processes[first:]):
        print(process.describe())  # pytest shows it when the test has failed
        process.kill()
