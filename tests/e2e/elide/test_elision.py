"""The programs in tests/elision see the same bytes on Linux and with their copies elided."""

import collections
import re
import signal
from pathlib import Path

import pytest

from lab import MIRROR, REPOSITORY, Lab, mirrored_host
from lab.waiting import SLOWNESS
from support.ends import MIB
from support.forcing import FORCE, Reports
from support.suites import place

SKIPPED = 77
OPEN_TO_ALL = Path("/proc/sys/vm/unprivileged_userfaultfd")
MODEL_TIMEOUT = 300
NO_DAEMON = {"ACCEL_NET": "0", "ACCEL_REQUIRE": ""}

CASES = [
    f"{path.stem}/{name}"
    for path in sorted((REPOSITORY / "tests" / "elision" / "cases").glob("*.c"))
    for name in re.findall(r"\bCASE\((\w+)\)", path.read_text())
]

SETTINGS = {
    "inspection/traced_from_the_start": {"ACCEL_ELIDE": "1"},
    "limits/cap_collects_the_least_recently_used": {"ACCEL_ELIDE_MEMORY": "4M"},
    "limits/read_larger_than_the_cap": {"ACCEL_ELIDE_MEMORY": "1M"},
    "policy/is_switched_off": {"ACCEL_ELIDE": "0"},
}

# The counters that a case must raise, where that is not bytes_elided alone.
RAISES = {
    "confinement/filter_before_any_read": "copied_confined",
    "confinement/filter_for_all_threads": "bytes_elided copied_confined",
    "confinement/filter_while_lazy": "bytes_elided copied_confined",
    "confinement/without_privileges": "copied_no_userfaultfd",
    "foreign/own_userfaultfd": "bytes_elided copied_confined",
    "foreign/pinned": "copied_pinned",
    "foreign/pinned_unseen": "copied_pinned",
    "foreign/pinned_unseen_while_lazy": "bytes_elided copied_pinned",
    "foreign/pinned_while_lazy": "bytes_elided copied_pinned",
    "limits/address_space_limit_while_lazy": "bytes_elided copied_memory",
    "limits/data_limit_while_lazy": "bytes_elided copied_memory",
    "inspection/traced_from_the_start": "copied_confined",
    "limits/cap_collects_the_least_recently_used": "bytes_elided bytes_collected",
    "limits/no_address_space": "copied_memory",
    "limits/no_descriptors": "copied_memory",
    "limits/no_mappings": "copied_memory",
    "limits/no_more_address_space": "bytes_elided copied_memory",
    **dict.fromkeys(
        (
            f"mappings/{name}"
            for name in "shared_anonymous shared_file private_file shared_over_lazy locked "
            "system_v_over_lazy locked_while_lazy wiped_on_fork left_out_of_a_core_dump".split()
        ),
        "bytes_elided copied_mapping",
    ),
}

MOST_FAULTS = {
    "footprint/first_touches_beside_a_buffer": 4096 // 4,
    "footprint/first_touches_in_falling_order": 4096 // 4,
    "footprint/partial_reads_with_terminators": 200 // 4,
    "footprint/reused_buffers_stay_absent": 0,
}

SENT_BY_REFERENCE = """sent_then_overwritten sent_on_several_connections sender_exits_first
    small_writes_between_references handed_back""".split()

# What each call site in the policy cases copies: 1,000 rounds, of three copies of 256 KiB.
COPIED = 750 * MIB


def program(build, name):
    path = build.shim.parent / "tests" / "elision" / name
    assert path.exists(), "run scripts/setup.sh and scripts/build.sh first, or set ACCEL_BUILD"
    return path


def group(name):
    return [case for case in CASES if case.startswith(f"{name}/")]


@pytest.fixture(scope="module")
def shared_lab(build):
    """Most cases take less time than making a host does."""
    with Lab(build, takeover="eager") as lab:
        yield lab


@pytest.fixture(scope="module")
def host(shared_lab):
    return shared_lab.host("alone")


@pytest.fixture(scope="module")
def served(shared_lab):
    """A host with a daemon, and the options that say where the peers are."""
    host, options = place(shared_lab, "tc")
    yield host, options
    host.daemon.stop()


def run_counted(host, command, env, timeout=30):
    """Runs a command under the shim, and adds up the counters of its processes."""
    directory = host.directory / f"{len(host.processes)}.reports"
    directory.mkdir()
    reports = Reports(directory)
    process = host.start(command, shim=True, env=env | reports.env)
    try:
        process.finish(timeout)
    finally:
        process.kill()
    total = collections.Counter()
    for report in reports.matching():
        total.update({name: count for name, count in report.items() if name != "program"})
    assert "bytes_elided" in total, "the shim wrote no counters"
    return dict(total)


@pytest.fixture
def run_case(build):
    """Runs a case on Linux and then under the shim, and returns the counters."""

    def run(host, case, env, options=()):
        command = [program(build, "elision-suite"), "--in-process", case, *options]
        on_linux = host.start(command)
        if on_linux.wait() == SKIPPED:
            pytest.skip(on_linux.errors)
        on_linux.finish()
        if host.daemon:
            command.append("--expect-accel")
        else:
            env = env | NO_DAEMON
        return run_counted(host, command, env | SETTINGS.get(case, {}))

    return run


def test_every_case_is_known(build, host):
    assert sorted(host.run([program(build, "elision-suite"), "--list"]).split()) == sorted(CASES)
    assert {*SETTINGS, *RAISES, *MOST_FAULTS} <= set(CASES)


def test_the_shims_tables_get_no_huge_pages(host):
    maps = host.start(["cat", "/proc/self/smaps"], shim=True, env=NO_DAEMON)
    maps.finish()
    flags = re.findall(r"^VmFlags:(.*)", maps.output.rpartition("/libaccel.so")[2], re.MULTILINE)

    # The shim's .bss is the mapping after the last one of its file. nh means no huge pages.
    assert "nh" in flags[1].split()


def test_a_case_fails_when_nothing_is_lazy(build, host):
    process = host.start([program(build, "elision-suite"), "children/by_fork"], env=FORCE)

    assert process.wait() == 1
    assert "pages are absent" in process.errors


@pytest.mark.parametrize("case", sorted({*CASES} - {*group("policy"), *group("chunks")}))
def test_forced(run_case, host, case):
    if case.endswith("without_privileges") and OPEN_TO_ALL.read_text() == "1\n":
        pytest.skip("this machine gives every user a userfaultfd")
    counters = run_case(host, case, FORCE)

    for name in RAISES.get(case, "bytes_elided").split():
        assert counters[name] > 0, counters
    if case in MOST_FAULTS:
        assert counters["elision_faults"] <= MOST_FAULTS[case]


@pytest.mark.parametrize("case", group("chunks"))
def test_on_accels_sockets(run_case, served, case):
    host, options = served
    counters = run_case(host, case, FORCE, options)

    assert counters["bytes_borrowed"] > 0
    if case.partition("/")[2] in SENT_BY_REFERENCE:
        assert counters["bytes_sent_by_reference"] > 0
    assert host.daemon.wait_for_stats(processes=0)["hand_back_failures"] == 0


def test_borrowed_bytes_outlive_the_daemon(lab):
    host, options = place(lab, "tc")
    daemon = host.daemon
    command = [program(lab.build, "elision-suite"), "--in-process", "chunks/outlive_the_daemon"]
    command += options
    counters = run_counted(host, command, FORCE | {"DAEMON_TO_KILL": str(daemon.process.pid)})

    assert counters["bytes_borrowed"] > 0
    assert daemon.process.wait() == -signal.SIGKILL


def test_default_elides_where_it_pays(run_case, host):
    counters = run_case(host, "policy/forwards", {})

    assert counters["bytes_elided"] > 0.8 * COPIED
    assert counters["elision_tests_won"] > 0
    assert counters["elision_backoffs"] == counters["elision_tests_lost"] == 0


def test_default_copies_where_the_process_measures_slower(run_case, host):
    counters = run_case(host, "policy/pays_elsewhere", {})

    assert counters["elision_tests_lost"] > 0
    assert counters["elision_backoffs"] == counters["elision_tests_won"] == 0
    assert 0 < counters["bytes_elided"] < 0.2 * COPIED


@pytest.mark.parametrize("what", ("small_requests", "copying_what_it_has"))
def test_default_ends_when_only_small_requests_come(run_case, host, what):
    assert run_case(host, f"policy/goes_over_to_{what}", {})["elision_backoffs"] == 1


def test_default_backs_off_where_every_byte_is_read(run_case, host):
    counters = run_case(host, "policy/reads_every_byte", {})

    assert counters["elision_backoffs"] > 0 and counters["copied_policy"] > 0
    assert counters["bytes_materialized"] < 0.05 * COPIED


def test_default_backs_off_by_call_site(run_case, host):
    counters = run_case(host, "policy/does_both_in_different_places", {})

    assert counters["bytes_elided"] > 0.8 * COPIED
    assert counters["bytes_materialized"] < 0.05 * COPIED


def test_default_adds_few_mappings_to_a_growing_heap(run_case, host):
    assert run_case(host, "policy/keeps_every_buffer", {})["bytes_elided"] > 0


def test_default_does_little_in_vain_where_glibc_unmaps_each_buffer(run_case, host):
    counters = run_case(host, "policy/allocates_each_buffer", {})

    assert counters["bytes_materialized"] < 0.05 * COPIED


@pytest.mark.parametrize(
    "name",
    ("never_copies", "has_small_messages", "copies_no_input", "only_shifts", "is_switched_off"),
)
def test_nothing_starts_where_nothing_is_gained(run_case, host, name):
    counters = run_case(host, f"policy/{name}", {})

    assert counters["bytes_elided"] == counters["elision_faults"] == 0


ALLOCATORS = ("glibc", "shared-jemalloc", "static-jemalloc")
SMALL_CAP = {"ACCEL_ELIDE_MEMORY": "1M"}
# glibc then maps, remaps and unmaps most blocks, by calls that no hook sees.
MAPPED_BLOCKS = {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=32768"}
EAGER_PURGE = {"MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}

# seed, allocator, operations, threads, whether a daemon runs, settings
MODEL_RUNS = [
    (1, "glibc", 300_000, 1, False, {}),
    (2, "glibc", 150_000, 4, False, SMALL_CAP),
    (3, "glibc", 100_000, 3, False, MAPPED_BLOCKS),
    (4, "glibc", 100_000, 2, True, {}),
    (5, "shared-jemalloc", 150_000, 3, False, {}),
    (6, "static-jemalloc", 100_000, 3, False, EAGER_PURGE),
    (7, "static-jemalloc", 100_000, 2, True, SMALL_CAP),
]
assert sum(run[2] for run in MODEL_RUNS) >= 1_000_000


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_model_on_linux(build, host, allocator):
    host.run([program(build, f"elision-model-{allocator}"), 1, 30_000, 3])


@pytest.mark.parametrize("run", MODEL_RUNS, ids=lambda run: f"seed{run[0]}-{run[1]}")
def test_model(lab, run):
    seed, allocator, operations, threads, with_daemon, settings = run
    # Under emulation the whole million takes most of an hour.
    operations = int(operations / SLOWNESS)
    host = mirrored_host(lab) if with_daemon else lab.host("alone")
    command = [program(lab.build, f"elision-model-{allocator}"), seed, operations, threads]
    if with_daemon:
        command += ["--mirror", MIRROR]
    env = FORCE | settings | ({} if with_daemon else NO_DAEMON)
    counters = run_counted(host, command, env, MODEL_TIMEOUT)

    # Elision must go on throughout, and not only until something turns it off.
    assert counters["bytes_elided"] > 1000 * operations
    assert counters["elision_faults"] > operations / 100
    assert counters["bytes_collected"] > 0 or settings is not SMALL_CAP
    if with_daemon:
        assert counters["bytes_borrowed"] > 0 and counters["bytes_sent_by_reference"] > 0
