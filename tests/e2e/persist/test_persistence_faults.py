"""The write log beside file systems that fill up, fail, or lose what was not synced."""

import errno
import os
import shutil

import pytest

from lab import wait_for
from support.ends import KIB, MIB
from support.mounts import DATA, Disk, Full, Mounts
from support.write_log import blocks, recovered_bytes

APPEND = "append(fd, *(block(n, 10000) for n in range(5))); os.fsync(fd)"


def test_a_full_file_system_is_reported_until_there_is_room(store):
    full = Full(store)
    calls = ("os.write(fd, b'refused')", "os.fdatasync(fd)", "os.pread(fd, 9, 0)", "os.fstat(fd)")
    assert {call: full.actor.attempt(call) for call in calls} == dict.fromkeys(calls, errno.ENOSPC)

    full.make_room()
    wait_for(lambda: not full.actor.attempt("os.fsync(fd)"), "a write-back to succeed")
    report = full.actor.finish("append(fd, b'more')")

    assert full.path.read_bytes() == DATA + b"more"
    assert report["log_errors"] > 0 and report["log_bytes_copied"] >= len(DATA)


def test_a_file_on_a_full_file_system_can_be_cut_back(store):
    full = Full(store)

    report = full.actor.finish("os.ftruncate(fd, 100)", "append(fd, b'more'); os.fsync(fd)")

    assert report["log_errors"] > 0
    assert store.recover()["bytes_written"] == 0
    assert full.path.read_bytes() == DATA[:100] + b"more"


@pytest.mark.parametrize("ending", ("kill", "exit", "close"))
def test_records_outlast_their_program_and_a_failed_recovery(store, ending):
    full = Full(store)
    if ending == "close":
        assert full.actor.attempt("os.close(fd)") == errno.ENOSPC
    if ending == "kill":
        full.actor.die_after()
    else:
        full.actor.finish()

    recovery = store.start_recovery()
    assert recovery.wait() == 1 and os.strerror(errno.ENOSPC) in recovery.errors
    successor = store.actor()
    assert successor.attempt("start()") in (errno.ENOSPC, errno.EIO)

    full.make_room()
    assert successor.finish("append(start(), b'more')")["log_bytes_recovered"] > 0
    assert full.path.read_bytes() == DATA + b"more"


def test_a_full_log_fails_a_write_that_it_can_never_take(store):
    mounts = Mounts(store)
    mounts.tmpfs(store.files, "256k")
    actor = store.actor()
    actor.do("fd = start(); data = b''.join(block(n, 10000) for n in range(300)); done = 0")

    loop = "while done < len(data): done += os.write(fd, data[done:done + 700000])"
    assert actor.attempt(loop) == errno.ENOSPC
    accepted = actor.do("return done")
    actor.die_after()

    mounts.run("mount", "-o", "remount,size=8m", store.files)
    assert store.recover()["bytes_written"] == accepted - 256 * KIB > 0
    assert (mounts.files / "a.log").read_bytes() == blocks(300, 10000)[:accepted]


def test_without_room_for_the_log_appends_go_through_the_kernel(store):
    store.directory.mkdir()
    Mounts(store).tmpfs(store.directory, "64k")
    actor = store.actor(ACCEL_LOG="")

    report = actor.finish("fd = start()", *4 * [APPEND])

    assert report["log_records"] == 0 and os.strerror(errno.ENOSPC) in actor.process.errors
    assert (store.files / "a.log").read_bytes() == 4 * DATA


def test_a_failing_disk_is_reported_and_its_records_are_kept(store):
    disk = Disk(store)
    actor = store.actor()
    actor.do("fd = start(); append(fd, b'first'); os.fsync(fd)")
    disk.fail()

    # This append succeeds unless a write-back has already met the failure.
    taken = not actor.attempt("append(fd, b'second')")
    wait_for(lambda: actor.attempt("os.fsync(fd)") == errno.EIO, "a failed write-back")
    assert actor.attempt("append(fd, b'refused')") == errno.EIO
    assert actor.finish()["log_errors"] > 0
    assert store.start_recovery().wait() == 1

    disk.remount()
    assert store.recover()["bytes_written"] > 0
    assert (disk.files / "a.log").read_bytes() == b"first" + b"second" * taken


@pytest.mark.parametrize("laps", (0, 3))
def test_synced_appends_outlast_a_disk_that_loses_its_cache(store, laps):
    """The file is new, so that its name is at stake too."""
    disk = Disk(store)
    count = 5 + laps * MIB // 10000
    actor = store.actor()
    actor.die_after(
        f"fd = start(); append(fd, *(block(n, 10000) for n in range({count})))",
        "os.fstat(fd); append(fd, b'last'); os.fsync(fd)",
    )
    disk.fail()
    disk.remount()

    assert "logging appends to" in actor.process.errors
    store.recover()
    disk.fail()
    disk.remount()
    assert (disk.files / "a.log").read_bytes() == blocks(count, 10000) + b"last"


def test_a_sync_also_covers_writes_that_bypassed_the_log(store):
    disk = Disk(store)
    (disk.files / "a.log").write_bytes(b"unsynced")
    actor = store.actor()
    actor.die_after(
        "fd = start(flags=os.O_RDWR); os.pwrite(fd, b'U', 0); os.lseek(fd, 0, os.SEEK_END)", APPEND
    )
    disk.fail()
    disk.remount()

    assert "logging appends to" in actor.process.errors
    store.recover()
    assert (disk.files / "a.log").read_bytes() == b"Unsynced" + DATA


def crash_on(disk):
    disk.store.crash("fd = start()", APPEND, folder=disk.files)
    return disk.files / "a.log"


def test_a_new_file_with_the_old_inode_number_is_left_alone(store):
    path = crash_on(Disk(store))
    number = path.stat().st_ino
    path.unlink()
    path.touch()
    assert path.stat().st_ino == number

    assert len(store.recover(status=1)["unplaced"]) == 1
    assert path.read_bytes() == b""


def test_a_disk_may_come_back_under_another_device_number(store):
    disk = Disk(store)
    path = crash_on(disk)
    device = path.stat().st_dev
    disk.run("mount", "-o", "remount,ro", store.files)
    disk.image = shutil.copy(disk.image, disk.image.with_name("copy"))
    disk.mount()
    assert path.stat().st_dev != device

    process = store.start(["true"])
    process.finish()
    assert recovered_bytes(process) == len(DATA) and path.read_bytes() == DATA
