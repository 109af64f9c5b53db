"""What becomes of the write log's records after a crash."""

import errno
import itertools
import json
import os
import signal
import struct
from pathlib import Path

import pytest

from support.procfs import NOBODY
from support.write_log import (
    as_nobody,
    blocks,
    contents,
    file_program,
    on_both_media,
    recovered_bytes,
)

OLD = b"what the file had before\n"
NEW = blocks(5, 1000)
APPEND = "fd = start(); append(fd, *(block(n, 1000) for n in range(5))); os.fsync(fd)"
NOTHING = {"records": 0, "bytes": 0, "bytes_written": 0, "torn": False, "unplaced": []}
EVERYTHING = NOTHING | {"records": 5, "bytes": len(NEW), "bytes_written": len(NEW)}


@pytest.fixture
def path(store):
    """Returns the path of a file that holds OLD. NEW was appended, but is only in the log."""
    store.crash(APPEND, before={"a.log": OLD})
    return store.files / "a.log"


def saved_bytes(store, entry):
    return (store.directory / entry["saved_as"]).read_bytes()


def edit(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@on_both_media
def test_accelctl_recovers_once(store, path):
    assert store.recover() == EVERYTHING
    assert path.read_bytes() == OLD + NEW
    assert store.recover() == NOTHING
    assert path.read_bytes() == OLD + NEW


def test_a_program_recovers_at_its_start(store, path):
    process = store.start(["true"])
    process.finish()

    assert path.read_bytes() == OLD + NEW
    assert f"recovered {len(NEW)} bytes in 5 records from {store.directory}" in process.errors
    assert store.totals()["log_bytes_recovered"] == len(NEW)


LOOKS = {
    "stat": "os.stat('a.log').st_size",
    "open": "len(os.read(os.open('a.log', os.O_RDONLY), 99999))",
    "append": "os.lseek(start(), 0, os.SEEK_END)",
}


@pytest.mark.parametrize("look", LOOKS)
def test_a_running_program_recovers_before_it_looks(store, look):
    reader = store.actor()
    reader.do("pass")
    store.crash(APPEND)

    assert reader.do(f"return {LOOKS[look]}") == len(NEW)
    assert reader.finish()["log_bytes_recovered"] == len(NEW)


def test_programs_that_start_together_all_see_the_whole_file(store, path):
    readers = [store.start(["cat", "a.log"]) for _ in range(4)]

    assert [reader.finish() for reader in readers] == 4 * [(OLD + NEW).decode()]
    assert sum(map(recovered_bytes, readers)) == len(NEW)


def test_a_log_of_another_size_is_recovered(store, path):
    report = store.actor(ACCEL_PMEM_SIZE="2M").finish("append(start(), b'more')")

    assert (report["log_bytes_recovered"], report["log_bytes_copied"]) == (len(NEW), 4)
    assert path.read_bytes() == OLD + NEW + b"more"


@pytest.mark.parametrize("present", (1, 2500, len(NEW)))
def test_bytes_that_the_file_has_are_not_written_twice(store, path, present):
    edit(path, len(OLD), NEW[:present])

    assert store.recover() == EVERYTHING | {"bytes_written": len(NEW) - present}
    assert path.read_bytes() == OLD + NEW


def test_recovery_can_be_killed_at_every_step(store):
    killer = file_program(store.host.build, "kill-at")
    lines = ("b = start('b.log')", APPEND, "append(b, b'b')", "append(fd, b'a')")
    for step in itertools.count(1):
        store.crash(*lines, before={"a.log": OLD, "b.log": b""})
        command = [killer, step, store.accelctl, "recover", store.directory]
        status = store.start(command, shim=False).wait()

        assert store.recover()["unplaced"] == []
        assert contents(store.files) == {"a.log": OLD + NEW + b"a", "b.log": b"b"}
        if status != 128 + signal.SIGKILL:
            break
    assert status == 0 and step > 4


@pytest.mark.parametrize("record", (0, 2, 4))
def test_recovery_stops_at_a_torn_record(store, path, record):
    log = store.directory / "log"
    whole = NEW[:1000 * record]
    edit(log, log.read_bytes().index(NEW[len(whole):][:1000]) + 500, b"?")

    sizes = {"bytes": len(whole), "bytes_written": len(whole)}
    assert store.recover() == NOTHING | sizes | {"records": record, "torn": True}
    assert path.read_bytes() == OLD + whole


def test_records_of_an_earlier_lap_are_not_replayed(store):
    """Equal records go round the log several times, so old ones lie where new ones would."""
    actor = store.actor()
    actor.die_after("fd = start()", "append(fd, *(block(n, 960) for n in range(4000)))")

    assert "logging appends to" in actor.process.errors
    assert store.recover()["unplaced"] == []
    assert (store.files / "a.log").read_bytes() == blocks(4000, 960)


@pytest.mark.parametrize("left", [b"", b"first, and another's"], ids=["emptied", "appended"])
def test_a_change_from_outside_before_an_append_does_not_cost_its_place(store, left):
    writer, path = store.actor(), store.files / "a.log"
    writer.do("fd = start(); append(fd, b'first'); os.fsync(fd); os.fstat(fd)")
    assert path.read_bytes() == b"first"
    path.write_bytes(left)
    writer.die_after("append(fd, b'second'); os.fsync(fd)")

    assert "logging appends" in writer.process.errors
    assert store.recover()["unplaced"] == []
    assert path.read_bytes() == left + b"second"


def test_recovery_follows_a_rename(store, path):
    moved = path.rename(path.with_name("moved"))
    path.write_bytes(OLD)

    assert store.recover() == EVERYTHING
    assert (moved.read_bytes(), path.read_bytes()) == (OLD + NEW, OLD)


def replace(path):
    path.with_name("new").write_bytes(OLD)
    path.with_name("new").replace(path)


def replace_by_link(path):
    path.with_name("target").write_bytes(OLD)
    path.unlink()
    path.symlink_to("target")


CHANGES = {
    "replaced": replace,
    "replaced_by_a_link": replace_by_link,
    "removed": Path.unlink,
    "truncated": lambda path: os.truncate(path, 5),
    "rewritten": lambda path: path.write_bytes(OLD.upper()),
    "appended_to": lambda path: edit(path, len(OLD), b"another's bytes"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_is_left_alone_and_its_records_are_saved(store, change):
    store.crash(APPEND, "append(start('b.log'), b'b')", before={"a.log": OLD, "b.log": b""})
    CHANGES[change](store.files / "a.log")
    expected = contents(store.files) | {"b.log": b"b"}

    (entry,) = store.recover(status=1)["unplaced"]

    assert entry["file"] == str(store.files / "a.log") and entry["reason"]
    assert saved_bytes(store, entry) == NEW
    assert (store.directory / entry["saved_as"]).stat().st_mode & 0o777 == 0o600
    assert store.recover() == NOTHING
    assert contents(store.files) == expected


def test_a_pipe_in_the_files_place_does_not_hold_recovery_up(store, path):
    path.unlink()
    os.mkfifo(path)

    (entry,) = store.recover(status=1)["unplaced"]
    assert saved_bytes(store, entry) == NEW


def test_a_program_tells_of_unplaced_records_and_keeps_earlier_ones(store):
    for data in (b"first", b"second"):
        store.crash(f"append(start(), {data})")
        replace(store.files / "a.log")
        actor = store.actor(ACCEL_LOG="")

        assert actor.finish("append(start(), b'!')")["log_bytes_copied"] == 1
        assert "unplaced-" in actor.process.errors
        assert (store.files / "a.log").read_bytes() == OLD + b"!"
    saved = [path.read_bytes() for path in store.directory.glob("unplaced-*")]
    assert sorted(saved) == [b"first", b"second"]


def test_odd_names_stay_text_in_the_report(store):
    names = ['quote" back\\slash.log', "line\nbreak\x1b[2J.log", "żółć %s%n.log", f"{1:0251}.log"]
    invalid = os.fsdecode(b"\xff\xc3.log")
    before = dict.fromkeys([*names, invalid], b"")
    store.crash(*(f"append(start({name!a}), b'hello')" for name in before), before=before)
    for name in before:
        (store.files / name).unlink()

    process = store.start_recovery("--json")
    assert process.wait() == 1
    unplaced = json.loads(process.output)["unplaced"]

    assert {entry["file"] for entry in unplaced} > {str(store.files / name) for name in names}
    assert [saved_bytes(store, entry) for entry in unplaced] == 5 * [b"hello"]
    assert "\x1b" not in process.output + process.errors


DAMAGE = {
    "magic": (lambda log: edit(log, 0, b"?"), "corrupt"),
    "header": (lambda log: edit(log, 17, bytes([log.read_bytes()[17] ^ 1])), "corrupt"),
    "cut_short": (lambda log: os.truncate(log, 8192), "corrupt"),
    "newer": (lambda log: edit(log, 8, struct.pack("<I", 2)), "version"),
}


def assert_refused_by_programs(store, word):
    actor = store.actor(ACCEL_LOG="")
    for call in ("start()", "start(flags=os.O_RDWR | os.O_TRUNC)", *LOOKS.values()):
        assert actor.attempt(call) == errno.EIO
    actor.do("append(start('../unrelated'), b'hello')")
    actor.finish()
    assert word in actor.process.errors and str(store.directory) in actor.process.errors


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_log_that_cannot_be_read_is_refused_and_kept(store, path, damage):
    spoil, word = DAMAGE[damage]
    log = store.directory / "log"
    sound = log.read_bytes()
    spoil(log)
    spoiled = log.read_bytes()

    recovery = store.start_recovery()
    assert recovery.wait() == 1 and word in recovery.errors
    assert_refused_by_programs(store, word)

    assert log.read_bytes() == spoiled and path.read_bytes() == OLD
    log.write_bytes(sound)
    assert store.recover() == EVERYTHING


def test_root_recovers_a_users_log_only_as_that_user(store):
    path = store.files / "a.log"
    path.touch()
    with as_nobody(store):
        store.crash(APPEND)

    assert_refused_by_programs(store, "user")
    os.chown(path, 0, 0)
    assert store.start_recovery().wait() == 1
    assert path.read_bytes() == b""
    os.chown(path, NOBODY, NOBODY)
    assert store.recover() == EVERYTHING
    assert {path.stat().st_uid for path in store.directory.iterdir()} == {NOBODY}


def test_a_file_that_was_created_read_only_is_recovered(store):
    """The program's descriptor may write, but only root could open the file for writing again."""
    with as_nobody(store):
        actor = store.actor()
    actor.die_after("append(os.open('a.log', os.O_WRONLY | os.O_CREAT, 0o400), b'hello')")

    store.recover()
    assert (store.files / "a.log").read_bytes() == b"hello"


def test_accelctl_explains_bad_arguments(store):
    (store.files / "file").touch()
    for arguments in ([], ["file"], ["missing"], [".", "."], ["--jason", "."]):
        process = store.start([store.accelctl, "recover", *arguments], shim=False)
        assert process.wait() in (1, 2) and process.errors, process.describe()

    store.directory.mkdir(0o700)
    assert store.recover() == NOTHING
    assert os.listdir(store.files) == ["file"]
