"""Ordinary habits of programs, which must turn out with the write log as they do on Linux."""

import errno
import os
import signal

import pytest

from lab import mirrored_host, wait_for
from support.mounts import Disk, Full
from support.write_log import HELLO, LIBC, Store, as_nobody, is_locked

with_and_without = pytest.mark.parametrize("shim", (False, True), ids=("linux", "accel"))
only_x86_64 = pytest.mark.skipif(
    os.uname().machine != "x86_64", reason="only for x86-64: it uses the numbers of system calls"
)
# Enough appends to avoid a penalty: when a file leaves the log after only a few, some of its next
# appends bypass the log.
MANY = "append(fd, *20 * [b'!'])"


@with_and_without
@pytest.mark.parametrize(
    "flags, kind", (("O_RDWR", "LOCK_EX"), ("O_RDONLY", "LOCK_SH")), ids=("writer", "reader")
)
def test_a_record_lock_outlasts_the_recovery_of_its_file(store, shim, flags, kind):
    first, second = store.actor(shim), store.actor(shim)
    first.do("fd = start()")
    second.do(f"import fcntl; fd = start(flags=os.{flags}); fcntl.lockf(fd, fcntl.{kind})")
    first.die_after("append(fd, b'hello')")

    assert second.do("return os.stat('a.log').st_size") == 5
    assert is_locked(store.files / "a.log")
    second.do("os.close(fd)")
    assert not is_locked(store.files / "a.log")
    held = second.do("return [os.path.realpath(e) for e in os.scandir('/proc/self/fd')]")
    assert str(store.files / "a.log") not in held


@with_and_without
@pytest.mark.parametrize(
    "removal",
    (
        "os.unlink('a.log')",
        "os.unlink('a.log', dir_fd=os.open('.', os.O_RDONLY))",
        "libc.remove(b'a.log')",
    ),
    ids=("unlink", "unlinkat", "remove"),
)
def test_synced_bytes_follow_a_file_that_is_moved_by_link_and_unlink(store, shim, removal):
    (store.files / "new").mkdir()
    store.actor(shim).die_after(LIBC, HELLO, "os.fsync(fd); os.link('a.log', 'new/a')", removal)

    assert not shim or store.recover()["unplaced"] == []
    assert (store.files / "new" / "a").read_bytes() == b"hello"


@with_and_without
def test_a_file_that_is_made_read_only_while_open_outlasts_a_kill(store, shim):
    with as_nobody(store):
        actor = store.actor(shim)
    actor.die_after("fd = start(); os.fchmod(fd, 0o444); append(fd, b'hello'); os.fsync(fd)")

    assert not shim or store.recover()["unplaced"] == []
    assert (store.files / "a.log").read_bytes() == b"hello"


@with_and_without
def test_a_file_that_was_opened_as_root_outlasts_a_kill(store, shim):
    store.directory.mkdir(0o700)
    os.chown(store.directory, 65534, 65534)
    actor = store.actor(shim)
    actor.do("fd = start(); os.setuid(65534); import time; time.sleep(1.1)")
    actor.die_after("append(fd, b'hello'); os.fsync(fd)")

    assert not shim or store.recover()["unplaced"] == []
    assert (store.files / "a.log").read_bytes() == b"hello"


@with_and_without
def test_a_sync_covers_what_another_process_has_appended(store, shim):
    disk = Disk(store)
    actor = store.actor(shim)
    actor.do(HELLO, "import time; time.sleep(0.5)")
    with (disk.files / "a.log").open("ab") as file:
        file.write(b", world")
    actor.die_after("os.fsync(fd)")
    disk.fail()
    disk.remount()

    assert not shim or store.recover()["unplaced"] == []
    assert (disk.files / "a.log").read_bytes() == b"hello, world"


@pytest.mark.parametrize(
    "way_out",
    ("os.ftruncate(fd, 0)", "os.unlink('a.log'); libc.close(fd); fd = start()"),
    ids=("truncate", "delete"),
)
def test_a_full_disk_is_not_reported_after_its_records_were_given_up(store, way_out):
    actor = Full(store).actor
    actor.do(LIBC, way_out, "import time; time.sleep(1.5)")

    assert actor.finish(MANY, "os.fsync(fd)")["log_records"] > 1


@with_and_without
def test_close_range_may_unshare_the_descriptors(store, shim):
    actor = store.actor(shim)
    actor.do(LIBC, "fd = start()", MANY, "near, far = os.pipe2(os.O_NONBLOCK)")
    actor.do("assert libc.close_range(far, far, 2) == 0", "append(start('b.log'), b'hello')")

    assert actor.do("return os.read(near, 1)") == b""
    wait_for((store.files / "b.log").read_bytes, "write-back")


@with_and_without
def test_a_backtrace_follows_its_heading(store, shim):
    store.actor(shim).die_after(
        LIBC, HELLO, "libc.backtrace_symbols_fd((c.c_void_p * 1)(16), 1, fd)", "append(fd, b'end')"
    )

    assert not shim or store.recover()["unplaced"] == []
    assert (store.files / "a.log").read_bytes() == b"hello[0x10]\nend"


@with_and_without
def test_the_parent_of_a_daemon_leaves_no_log(store, shim):
    actor = store.actor(shim)
    actor.begin(LIBC, HELLO, "libc.daemon(1, 1); os._exit(0)")
    actor.process.finish()

    assert (store.files / "a.log").read_bytes() == b"hello"
    assert not (store.directory / "log").exists()


@with_and_without
@pytest.mark.parametrize("call", ("lutimes(b'a.log', times)", "futimesat(-100, b'a.log', times)"))
def test_times_that_are_set_stay(store, shim, call):
    store.actor(shim).do(
        LIBC, HELLO, "times = (c.c_long * 4)(7, 0, 7, 0)", f"libc.{call}; os.close(fd)"
    )

    assert (store.files / "a.log").stat().st_mtime == 7


@with_and_without
@pytest.mark.parametrize("call", ("lchown(b'a.log', 7, 7)", "lchmod(b'a.log', 0o600)"))
def test_a_sync_covers_a_new_owner_or_mode(store, shim, call):
    disk = Disk(store)
    store.actor(shim).die_after(LIBC, HELLO, f"assert not libc.{call}", "os.fsync(fd)")
    disk.fail()
    disk.remount()

    status = (disk.files / "a.log").stat()
    assert (status.st_uid, status.st_mode & 0o777) in ((7, 0o644), (0, 0o600))


@with_and_without
def test_a_handler_that_has_interrupted_malloc_may_open_and_append(store, shim):
    """malloc_stats() holds the heap's lock while it writes, here to a broken pipe."""
    actor = store.actor(shim, ACCEL_LOG="")
    actor.do(
        LIBC,
        "import _thread, time; _thread.start_new_thread(time.sleep, (99,))",
        "def handle(number):",
        f"    libc.signal(number, {signal.SIG_IGN:d}); append(start(b'a.log'), b'hello')",
        "handler = c.CFUNCTYPE(None, c.c_int)(handle)",
        f"libc.signal({signal.SIGPIPE:d}, handler)",
        "near, far = os.pipe(); os.close(near); os.dup2(far, 2); libc.malloc_stats()",
        "append(start(), b'!')",
    )

    assert actor.do("return os.read(start(), 9)") == b"hello!"
    assert not shim or actor.finish()["log_bytes_copied"] == 1


@only_x86_64
@with_and_without
@pytest.mark.parametrize("call", ("74, fd", "18, fd, b'!', 1, 5"), ids=("fsync", "pwrite"))
def test_a_raw_call_is_no_cancellation_point(store, shim, call):
    actor = store.actor(shim)

    result = actor.do(
        LIBC,
        HELLO,
        "import _thread; libc.pthread_cancel(c.c_ulong(_thread.get_ident()))",
        f"result = libc.syscall({call})",
        "libc.pthread_setcancelstate(1, None)",
        "return result",
    )

    assert result >= 0
    assert not shim or actor.finish()["log_bytes_copied"] == 5 + result


@only_x86_64
@with_and_without
def test_a_raw_lchown_of_a_link_leaves_its_target_in_the_log(store, shim):
    (store.files / "link").symlink_to("a.log")
    actor = store.actor(shim)

    actor.do(
        LIBC,
        "fd = start()",
        "for _ in range(10): append(fd, b'!'); assert not libc.syscall(94, b'link', 7, 8)",
    )

    link = (store.files / "link").lstat()
    assert (link.st_uid, link.st_gid, (store.files / "a.log").stat().st_uid) == (7, 8, 0)
    assert not shim or actor.finish()["log_bytes_copied"] == 10


@with_and_without
def test_a_raw_openat2_refuses_a_wild_pointer(store, shim):
    actor = store.actor(shim)
    call = "libc.syscall(437, -100, b'a.log', c.c_void_p(8), c.c_size_t(24))"

    assert actor.do(LIBC, HELLO, f"return {call}, c.get_errno()") == (-1, errno.EFAULT)
    assert not shim or actor.finish()["log_bytes_copied"] == 5


@with_and_without
def test_opens_get_every_number_below_the_limit(lab, shim):
    """The descriptors that the shim has for acceld must make way, as they do without a log."""
    host = mirrored_host(lab, on_port=True)
    actor = Store(lab, host).actor(shim, ACCEL_NET="1", ACCEL_TAKEOVER="eager")
    actor.do(
        "import resource, socket; resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 4096))",
        "listener = socket.create_server(('', 0)); numbers = []",
    )
    host.daemon.wait_for_stats(listeners=int(shim))

    assert actor.attempt("while True: numbers.append(os.open('/', os.O_RDONLY))") == errno.EMFILE
    numbers = actor.do("return numbers")
    assert numbers == list(range(numbers[0], 2048))
    actor.do("os.closerange(100, 2048)", HELLO)
    assert not shim or actor.finish()["log_bytes_copied"] == 5
