"""Which appends enter the write log, when they leave it, and what other processes see."""

import contextlib
import errno
import os
import stat

import pytest

from lab import wait_for
from support.ends import KIB, MIB
from support.forcing import FORCE
from support.write_log import blocks, contents, on_both_media

HELLO = "fd = start(); append(fd, b'hello')"
ROUNDS = 2


def logged(report):
    return report["log_bytes_copied"] + report["log_bytes_referenced"]


@pytest.mark.parametrize("unset", ("ACCEL_PMEM_DIR", "ACCEL_PMEM_FILES"))
def test_it_is_off_unless_both_variables_are_set(store, unset):
    actor = store.actor(**{unset: ""})
    actor.do(HELLO)

    assert (store.files / "a.log").read_bytes() == b"hello"
    assert logged(actor.finish()) == 0
    assert not store.directory.exists()


@pytest.mark.parametrize("size", ("lots", "-1", "1K", "99999999999999999999G"))
def test_a_bad_size_is_named_and_loses_nothing(store, size):
    actor = store.actor(ACCEL_PMEM_SIZE=size)
    actor.finish(HELLO)

    assert "ACCEL_PMEM_SIZE" in actor.process.errors
    assert (store.files / "a.log").read_bytes() == b"hello"


def test_patterns_choose_files_by_name_or_by_path(store):
    matches = {
        "a.log": True,
        "deep/er/b.log": True,
        "journal7": True,
        "deep/er/c.data": True,
        "deep/../deep/d.data": True,
        "a.logs": False,
        "journal": False,
        "e.data": False,
        "deep/../f.data": False,
    }
    (store.files / "deep/er").mkdir(parents=True)
    actor = store.actor(ACCEL_PMEM_FILES=f"*.log::journal[0-9]:{store.files}/deep/*.data")
    sizes = {name: 1 << number for number, name in enumerate(matches)}

    report = actor.finish(*(f"append(start({name!r}), bytes({n}))" for name, n in sizes.items()))

    assert {name: bool(logged(report) & n) for name, n in sizes.items()} == matches
    assert {name: (store.files / name).stat().st_size for name in sizes} == sizes
    assert f"logging appends to {store.files}/a.log" in actor.process.errors


def test_only_regular_files_enter(store):
    os.mkfifo(store.files / "pipe.log")
    (store.files / "null.log").symlink_to("/dev/null")
    actor = store.actor()

    actor.do("append(start('null.log'), b'gone')", "pipe = start('pipe.log')")
    assert actor.do("append(pipe, b'through')", "return os.read(pipe, 99)") == b"through"
    assert logged(actor.finish(HELLO)) == 5


def test_a_pattern_that_matches_everything_spares_the_logs_own_files(store):
    store.actor(ACCEL_PMEM_FILES="*").die_after(HELLO)
    report = store.actor(ACCEL_PMEM_FILES="*").finish(HELLO)

    assert logged(report) == 5
    assert (store.files / "a.log").read_bytes() == 2 * b"hello"


SYNCS = {
    "fsync": "fd = start(); append(fd, b'hello'); os.fsync(fd)",
    "fdatasync": "fd = start(); append(fd, b'hello'); os.fdatasync(fd)",
    "O_SYNC": "append(start(flags=os.O_WRONLY | os.O_SYNC), b'hello')",
    "O_DSYNC": "append(start(flags=os.O_WRONLY | os.O_DSYNC), b'hello')",
    "RWF_DSYNC": "os.pwritev(start(), [b'hel', b'lo'], 0, os.RWF_DSYNC)",
}


@pytest.mark.parametrize("sync", SYNCS)
def test_a_sync_waits_for_the_records_and_not_for_the_file(store, sync):
    store.crash(SYNCS[sync])

    assert store.recover()["bytes_written"] == 5
    report = store.actor().finish("os.remove('a.log')", SYNCS[sync])
    assert (report["log_records"], report["log_syncs"]) == (1, 1)


@on_both_media
def test_other_processes_catch_up_with_an_idle_writer(store):
    actor = store.actor()
    actor.do("fd = start()")
    for rounds in (1, 2):
        actor.do("append(fd, b'hello')")
        wait_for(lambda: (store.files / "a.log").read_bytes() == rounds * b"hello", "write-back")

    report = actor.finish()
    assert logged(report) == report["log_bytes_digested"] == 10


@pytest.mark.parametrize("look", ("len(open('a.log').read())", "os.stat('a.log').st_size"))
def test_processes_under_the_shim_do_not_lag(store, look):
    writer, reader = store.actor(), store.actor()
    writer.do("fd = start()")
    reader.do("pass")
    for rounds in range(1, 6):
        writer.do("append(fd, *20 * [b'hello'])")
        assert reader.do(f"return {look}") == 100 * rounds

    assert logged(writer.finish()) == 500


ENDINGS = {
    "exit": "sys.exit()",
    "_exit": "os._exit(0)",
    "exec": "os.execve('/bin/true', ['true'], {})",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_clean_end_leaves_the_file_whole_and_no_log(store, ending):
    actor = store.actor()
    actor.begin(HELLO, ENDINGS[ending])
    actor.process.finish()

    assert "logging appends to" in actor.process.errors
    assert (store.files / "a.log").read_bytes() == b"hello"
    assert os.listdir(store.directory) == ["lock"]


WRITE_BACKS = {
    "close": "os.close(fd)",
    "rename": "os.rename('a.log', 'b.log'); os.rename('b.log', 'a.log')",
    "truncate": "os.ftruncate(fd, 5)",
    "mmap": "import mmap; mmap.mmap(fd, 5)",
    "fork": "os.fork() or os._exit(0); os.wait()",
    "spawn": "os.posix_spawn('/bin/true', ['true'], {}); os.wait()",
    "setuid": "os.setuid(65534)",
}


@pytest.mark.parametrize("call", WRITE_BACKS)
def test_the_file_is_whole_after(store, call):
    actor = store.actor()
    actor.die_after(HELLO, WRITE_BACKS[call])

    assert "logging appends to" in actor.process.errors
    assert (store.files / "a.log").read_bytes() == b"hello"
    assert store.recover()["bytes_written"] == 0


def test_logging_resumes_after_a_write_back(store):
    many = "append(fd, *20 * [b'hello'])"
    calls = [WRITE_BACKS[name] for name in ("rename", "fork", "spawn")] + ["os.fchmod(fd, 0o600)"]

    report = store.actor().finish("fd = start()", many, *(f"{call}; {many}" for call in calls))

    assert (logged(report), report["log_bytes_bypassed"]) == (500, 0)


BYPASSES = {
    "mmap": "import mmap; mapping = mmap.mmap(fd, 5)",
    "standard_input": "os.dup2(fd, 0)",
    "inherited": "os.set_inheritable(fd, True); os.posix_spawn('/bin/true', ['true'], {})",
    "size_limit": "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**9, 10**9))",
}


@pytest.mark.parametrize("use", BYPASSES)
def test_appends_bypass_the_log_after(store, use):
    report = store.actor().finish(HELLO, BYPASSES[use], "append(fd, *20 * [b'!'])")

    assert (logged(report), report["log_bytes_bypassed"]) == (5, 20)
    assert (store.files / "a.log").read_bytes() == b"hello" + 20 * b"!"


LIBC = "import ctypes, struct; libc = ctypes.CDLL(None)"
CONFINEMENTS = {
    "io_uring": "libc.syscall(425, 1, ctypes.create_string_buffer(120))",
    "seccomp": "allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7FFF0000));"
    "assert libc.prctl(22, 2, struct.pack('HP', 1, ctypes.addressof(allow))) == 0",
}


@pytest.mark.parametrize("confinement", CONFINEMENTS)
def test_logging_ends_for_good_with(store, confinement):
    actor = store.actor()
    actor.do(LIBC, HELLO, CONFINEMENTS[confinement], "append(fd, *20 * [b'!'])")
    actor.do("append(start('b.log'), b'new')")

    assert contents(store.files) == {"a.log": b"hello" + 20 * b"!", "b.log": b"new"}
    assert logged(actor.finish()) == 5


@pytest.mark.parametrize("store", ("disk",), indirect=True)
def test_direct_writes_keep_their_rules(store):
    """Whether an unaligned O_DIRECT write is refused depends on the file system."""
    outcomes = []
    for shim in (False, True):
        actor = store.actor(shim)
        actor.do("import mmap; page = mmap.mmap(-1, 4096)")
        actor.do("append(fd := start(flags=os.O_WRONLY | os.O_TRUNC | os.O_DIRECT), page)")
        outcomes.append((actor.attempt("os.write(fd, b'unaligned')"), contents(store.files)))

    assert outcomes[0] == outcomes[1]
    assert logged(actor.finish("append(start('b.log'), b'hello')")) == 5


def test_a_size_limit_cuts_a_write_short_as_on_linux(store):
    actor = store.actor(ACCEL_LOG="")
    actor.do(HELLO, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))")

    assert actor.do("return os.write(fd, bytes(10000))") == 9000 - 5
    assert actor.attempt("os.write(fd, b'!')") == errno.EFBIG
    assert logged(actor.finish()) == 5


def test_files_beyond_the_limit_bypass_the_log(store):
    report = store.actor().finish(
        "fds = [start(f'{number}.log') for number in range(40)]",
        "for number, fd in enumerate(fds): append(fd, block(number, 10))",
    )

    assert (logged(report), report["log_bytes_bypassed"]) == (320, 80)
    assert b"".join((store.files / f"{n}.log").read_bytes() for n in range(40)) == blocks(40, 10)


def test_closed_files_make_room_for_others(store):
    lines = "for n in range(100): fd = start(f'{n}.log'); append(fd, b'hello'); os.close(fd)"

    assert logged(store.actor().finish(lines)) == 500


@on_both_media
@pytest.mark.parametrize("count, size", ((60, 100_003), (2, 3 * MIB + 1)), ids=("many", "huge"))
def test_a_full_log_holds_the_writer_up(store, count, size):
    actor = store.actor()
    actor.do(f"pieces = [block(number, {size}) for number in range({count})]")
    # The write-back thread could keep up with the writer. So both get one CPU, and the writer gets
    # a real-time priority: write-back then runs only while the writer waits.
    os.sched_setaffinity(actor.process.pid, [min(os.sched_getaffinity(0))])
    with contextlib.suppress(PermissionError):
        policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
        os.sched_setscheduler(actor.process.pid, policy, os.sched_param(1))
    for _ in range(ROUNDS):
        actor.do("fd = start(flags=os.O_WRONLY | os.O_TRUNC); append(fd, *pieces)")
        written = (store.files / "a.log").stat().st_size
        assert count * size - written <= MIB
        actor.do("os.close(fd)")
        assert (store.files / "a.log").read_bytes() == blocks(count, size)
    report = actor.finish()

    assert report["log_waits"] > 0
    assert logged(report) == ROUNDS * count * size


@pytest.mark.parametrize(
    "store, references, expected",
    (("emulated", "", True), ("emulated", "0", False), ("disk", "", False)),
    indirect=["store"],
)
def test_references_need_persistent_memory_and_can_be_declined(store, references, expected):
    data = blocks(4, 64 * KIB)
    (store.files / "source").write_bytes(data)

    report = store.actor(ACCEL_PMEM_REFERENCES=references, **FORCE).finish(
        HELLO,
        "import mmap; buffer = mmap.mmap(-1, 256 << 10, mmap.MAP_PRIVATE)",
        "os.readv(os.open('source', os.O_RDONLY), [buffer]); append(fd, buffer)",
        "buffer[:] = bytes(len(buffer))",
    )

    assert logged(report) == 5 + len(data)
    assert (report["log_bytes_referenced"] > len(data) / 2) == expected
    assert (store.files / "a.log").read_bytes() == b"hello" + data


def test_threads_keep_their_own_order(store):
    report = store.actor().finish(
        "import threading; fd = start()",
        "def work(name):",
        "    for n in range(1000):",
        "        append(fd, b'%c %d %s\\n' % (name, n, 900 * b'.')); os.fsync(fd)",
        "threads = [threading.Thread(target=work, args=[name]) for name in b'abc']",
        "[thread.start() for thread in threads]; [thread.join() for thread in threads]",
    )

    lines = (store.files / "a.log").read_text().splitlines()
    assert report["log_records"] >= len(lines) == 3000
    for name in "abc":
        own = [line for line in lines if line[0] == name]
        assert own == [f"{name} {number} {900 * '.'}" for number in range(1000)]


def test_two_programs_under_the_shim_append_in_order(store):
    owner, second = store.actor(), store.actor(ACCEL_LOG="")
    for actor in (owner, second):
        actor.do("fd = start()")
    for number in range(10):
        (second if number % 2 else owner).do(f"append(fd, block({number}, 10))")

    assert logged(second.finish()) == 0
    assert logged(owner.finish()) > 0
    assert (store.files / "a.log").read_bytes() == blocks(10, 10)


def test_appends_from_outside_are_never_overwritten(store):
    actor = store.actor()
    actor.do("fd = start()")
    for _ in range(5):
        actor.do("append(fd, *20 * [b'ours\\n'])")
        with (store.files / "a.log").open("ab") as file:
            file.write(b"theirs\n")

    assert logged(actor.finish()) > 0
    lines = (store.files / "a.log").read_bytes().splitlines()
    assert sorted(lines) == 100 * [b"ours"] + 5 * [b"theirs"]


def test_a_file_that_is_emptied_from_outside_goes_on_from_its_start(store):
    """As logrotate's copytruncate does."""
    path = store.files / "a.log"
    actor = store.actor()
    actor.do(HELLO)
    wait_for(path.read_bytes, "write-back")
    os.truncate(path, 0)

    assert logged(actor.finish("append(fd, b'again')")) >= 5
    assert path.read_bytes() == b"again"


def test_a_directory_in_use_is_refused(store):
    owner, second = store.actor(), store.actor(ACCEL_LOG="")
    owner.do(HELLO)
    in_use = f"in use by process {owner.process.pid}"

    second.do("append(start('b.log'), b'second')")
    assert (store.files / "b.log").read_bytes() == b"second"
    assert logged(second.finish()) == 0 and in_use in second.process.errors
    recovery = store.start_recovery()
    assert recovery.wait() == 1 and in_use in recovery.errors

    owner.die_after("append(fd, b'!')")
    store.recover()
    assert (store.files / "a.log").read_bytes() == b"hello!"


def test_a_forked_child_neither_keeps_the_directory_nor_clears_it(store):
    os.mkfifo(store.files / "fifo")
    first = store.actor()
    first.die_after(HELLO, "if not os.fork(): os.open('fifo', os.O_RDONLY); sys.exit()")
    second = store.actor()
    second.do(HELLO)

    os.close(os.open(store.files / "fifo", os.O_WRONLY))
    wait_for(lambda: store.host.pids() == {second.process.pid}, "the child to exit")

    assert (store.directory / "log").exists() and "in use" not in second.process.errors
    second.die_after("append(fd, b'!')")
    store.recover()
    assert (store.files / "a.log").read_bytes() == b"hellohello!"


def test_the_directory_and_its_files_are_private(store):
    actor = store.actor()
    actor.do("os.umask(0)", HELLO)

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in store.directory.iterdir()}
    assert modes.keys() >= {"lock", "log"} and set(modes.values()) == {0o600}
    assert stat.S_IMODE(store.directory.stat().st_mode) == 0o700
    assert logged(actor.finish()) == 5
