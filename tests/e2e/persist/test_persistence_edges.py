"""What the write log's own descriptors, mappings and rights must not do to a program."""

import errno
import os
import signal
from pathlib import Path

import pytest

from lab import wait_for
from support.ends import KIB
from support.mounts import Mounts
from support.write_log import HELLO, LIBC, blocks, is_locked


@pytest.mark.parametrize("call", ["setuid(65534)", "setresuid(65534, 65534, 0)", "chroot('.')"])
def test_a_program_that_gives_up_rights_gives_up_the_log(store, call):
    actor = store.actor()
    actor.do(HELLO, f"os.{call}", "append(fd, *20 * [b'!'])")

    maps = Path(f"/proc/{actor.process.pid}/maps").read_text()
    assert "logging appends to" in actor.process.errors
    assert f"{store.directory}/log" not in maps
    assert os.listdir(store.directory) == ["lock"]
    assert (store.files / "a.log").read_bytes() == b"hello" + 20 * b"!"


def test_a_program_that_keeps_its_rights_starts_a_new_log(store):
    report = store.actor().finish(HELLO, "os.setuid(0)", "append(fd, b'again')")

    assert report["log_records"] == 2
    assert (store.files / "a.log").read_bytes() == b"helloagain"


def test_messages_for_a_closed_standard_error_stay_out_of_the_log(store):
    store.crash(
        LIBC,
        "fd = start(); libc.execl(b'missing', b'missing', None); os.close(1); os.close(2)",
        "append(fd, b'hello'); os.fsync(fd)",
    )

    assert store.recover()["bytes"] == 5
    assert (store.files / "a.log").read_bytes() == b"hello"


def test_a_record_lock_outlasts_an_exec(store):
    actor = store.actor()
    actor.begin(
        HELLO,
        "os.set_inheritable(fd, True); os.lockf(fd, os.F_LOCK, 0)",
        "os.execv('/bin/sh', ['sh', '-c', 'echo begun; read line'])",
    )
    actor.process.wait_for_text("begun")

    assert "logging appends to" in actor.process.errors
    assert is_locked(store.files / "a.log")


def test_fclose_flushes_before_the_record_lock_goes(store):
    """The flush exceeds RLIMIT_FSIZE, and the SIGXFSZ handler then blocks inside fclose()."""
    actor = store.actor()
    actor.begin(
        HELLO,
        LIBC,
        "os.lockf(fd, os.F_LOCK, 0)",
        "libc.fdopen.restype = c.c_void_p; stream = c.c_void_p(libc.fdopen(fd, b'a'))",
        "libc.fputs(b'more', stream)",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5, -1))",
        f"libc.signal({signal.SIGXFSZ}, libc.getchar)",
        "libc.fclose(stream)",
    )
    pid = actor.process.pid
    blocked = f"SigBlk:\t{1 << signal.SIGXFSZ - 1:016x}"
    wait_for(lambda: blocked in Path(f"/proc/{pid}/status").read_text(), "the handler to run")

    assert is_locked(store.files / "a.log")


@pytest.mark.parametrize(
    "call",
    [
        "os.open('a.log', os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_TRUNC)",
        "os.ftruncate(reader, 0)",
        "os.seteuid(65534); os.truncate('a.log', 0)",
    ],
)
def test_a_refused_truncation_costs_no_record_on_a_full_disk(store, call):
    mounts = Mounts(store)
    mounts.tmpfs(store.files, "256k")
    mounts.files.chmod(0o755)
    (mounts.files / "ballast").write_bytes(bytes(240 * KIB))
    actor = store.actor()
    actor.do("fd = start(); reader = start(flags=os.O_RDONLY)", "append(fd, block(0, 50000))")

    assert actor.attempt(call)
    (mounts.files / "ballast").unlink()
    assert actor.do("os.seteuid(0)", "return os.pread(fd, 99999, 0)") == blocks(1, 50000)


def test_a_file_that_has_lost_its_name_but_not_its_last_link_bypasses_the_log(store):
    (store.files / "new").mkdir()
    store.actor().die_after(
        "fd = start(); os.link('a.log', 'new/a'); os.unlink('a.log')",
        "append(fd, b'hello'); os.fsync(fd)",
    )

    assert store.recover()["unplaced"] == []
    assert (store.files / "new" / "a").read_bytes() == b"hello"


def test_write_back_writes_to_no_file_that_has_taken_its_descriptor(store):
    actor = store.actor()
    actor.do(
        LIBC,
        HELLO,
        "os.fchmod(fd, 0o644); append(fd, b'!'); os.fstat(fd); other = start('other')",
        "links = {n: os.path.realpath(f'/proc/self/fd/{n}') for n in os.listdir('/proc/self/fd')}",
        "(own,) = (int(n) for n in links if links[n].endswith('a.log') and int(n) != fd)",
        # Under a low soft limit, write-back's descriptor lies above it, out of dup2's reach.
        "import resource as r; hard = r.getrlimit(r.RLIMIT_NOFILE)[1]",
        "r.setrlimit(r.RLIMIT_NOFILE, (hard, hard))",
        "assert c.CDLL('libc.so.6').dup2(other, own) == own",
    )
    actor.attempt("append(fd, b'more')")

    assert actor.attempt("os.fstat(fd)") == errno.EBADF
    assert (store.files / "other").read_bytes() == b""
