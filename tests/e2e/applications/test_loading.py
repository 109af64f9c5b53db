"""The shim as a library: what it exports and imports, and how it works beside other libraries."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from lab import loopback_host
from support.deployment import PROGRAMS, Deployment
from support.ends import MIB, assert_verified

LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))


SOURCE = Path(__file__).parents[3]
OLDEST_GLIBC = (2, 34)
TALKER_BYTES = 20 * 100_000

# Names that no library replaces, or whose replacement should run. Any other function that the
# shim needs goes into shim/runtime/imports.c.
IMPORTS = """
    environ __environ in6addr_loopback __libc_single_threaded __progname _r_debug
    program_invocation_short_name __stack_chk_guard

    __errno_location __getauxval __sched_cpucount strerrordesc_np __chk_fail __stack_chk_fail
    _IO_list_lock _IO_list_resetlock _IO_list_unlock

    pthread_self pthread_key_create pthread_setspecific pthread_testcancel __sigsetjmp
    _pthread_cleanup_push _pthread_cleanup_pop __pthread_register_cancel
    __pthread_unregister_cancel __pthread_unwind_next

    dlopen dlsym __lsan_do_leak_check __tsan_init
""".split()

# System calls that a filter need not allow: sockets work when they fail, or the shim makes them
# only when the program itself has called them.
DISPENSABLE_CALLS = """
    bind close_range fstatfs getcwd getresuid kill mlock2 mlockall munlockall pidfd_open prctl
    tgkill
""".split()


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols(library, which):
    listing = output_of("nm", "--dynamic", which, "--format=just-symbols", library)
    return {symbol.partition("@")[0] for symbol in listing.split()}


def exports(library):
    return symbols(library, "--defined-only")


def build_talker(lab, *options, compiler="cc"):
    program = lab.directory / "talker"
    options += ("-O1", "-pthread", "-D_GNU_SOURCE")
    output_of(compiler, *options, PROGRAMS / "talker.c", "-o", program)
    return program


def assert_talks(lab, command, env):
    """The talker has both ends on the fast path, and then both on rings."""
    for placement in ("mirror", "eager"):
        site = Deployment(lab, placement)
        process = site.server.host.start([*command, site.address], shim=True, env=env)

        assert (process.finish(), process.errors) == ("done\n", "")
        site.assert_counters(1, received=TALKER_BYTES)


def test_it_exports_only_names_from_libc_and_liburing(build, installed):
    known = exports(LIBRARIES / "libc.so.6") | exports(installed(LIBRARIES / "liburing.so.2"))
    ours = exports(build.shim)

    assert {"socket", "read", "epoll_wait"} <= ours
    assert ours - known == {"__asan_default_options", "accel_stop_eliding"}


def test_it_exports_each_function_that_a_hook_passes_on(build):
    hooks = "".join(path.read_text() for path in (SOURCE / "shim" / "hooks").glob("*.c"))
    passed_on = set(re.findall(r"\b(?:REAL\(|PASS_ON\w*\(front, )(\w+)", hooks))
    passed_on &= exports(LIBRARIES / "libc.so.6")

    assert {"read", "fopen", "chmod"} <= passed_on
    assert passed_on - exports(build.shim) == set()


def test_it_imports_nothing_that_other_libraries_replace(build):
    imports = symbols(build.shim, "--undefined-only")

    assert "__errno_location" in imports
    assert imports - set(IMPORTS) == set()


def test_the_calls_that_a_seccomp_filter_must_allow_are_all_listed():
    listed = set(re.findall(r"X\((\w+)\)", (SOURCE / "common/abi/shim_calls.h").read_text()))
    folders = "daemon files process runtime socket".split()
    files = [path for folder in folders for path in (SOURCE / "shim" / folder).rglob("*.[ch]")]
    # Pinning runs only with ACCEL_PIN, and `accelctl doctor` checks for it separately.
    files.remove(SOURCE / "shim/daemon/pin.c")
    made = {call for path in files for call in re.findall(r"\bSYS_(\w+)", path.read_text())}

    assert "sched_yield" in made
    assert made - listed - set(DISPENSABLE_CALLS) == set()


def test_it_needs_no_glibc_newer_than_that_of_rhel_9(build):
    needs = re.findall(r"Name: GLIBC_(\S+)", output_of("readelf", "--version-info", build.shim))

    assert needs and all(re.fullmatch(r"[\d.]+", need) for need in needs), needs
    assert max(tuple(map(int, need.split("."))) for need in needs) <= OLDEST_GLIBC


@pytest.mark.long
def test_it_carries_traffic_on_the_oldest_glibc(lab, tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is missing, and fetches glibc 2.34 from conda-forge")
    machine, root = os.uname().machine, tmp_path / "root"
    package = f"sysroot_linux-{'64' if machine == 'x86_64' else machine}=2.34"
    output_of("micromamba", "create", "--yes", "--prefix", root, "--channel=conda-forge", package)
    (loader,) = root.glob("*/sysroot/lib64/ld-linux-*")

    assert "version 2.34" in output_of(loader, "--version")
    assert_talks(lab, [loader, "--library-path", loader.parent, build_talker(lab)], {})


SANITIZERS = [
    ("cc", "address", "{shim}"),
    ("cc", "address", "libasan.so.8 {shim}"),
    ("cc", "thread", "{shim}"),
    ("cc", "thread", "libtsan.so.2 {shim}"),
    ("clang", "address", "{shim}"),
    ("clang", "thread", "{shim}"),
]


@pytest.mark.parametrize("compiler, sanitizer, order", SANITIZERS)
def test_it_carries_a_sanitized_program(lab, compiler, sanitizer, order):
    talker = build_talker(lab, f"-fsanitize={sanitizer}", compiler=compiler)
    preload = order.format(shim=lab.build.shim)
    # Older sanitizers cannot cope with all the layouts that newer kernels choose.
    command = ["setarch", "--addr-no-randomize", "env", f"LD_PRELOAD={preload}", talker]

    assert_talks(lab, command, {"LD_PRELOAD": "", "ACCEL_ELIDE": "force"})


@pytest.mark.parametrize("order", ("{shim} {faketime}", "{faketime} {shim}"))
def test_its_time_outs_end_beside_a_stopped_clock(lab, installed, order):
    faketime = installed(LIBRARIES / "faketime" / "libfaketime.so.1")
    env = {"LD_PRELOAD": order.format(shim=lab.build.shim, faketime=faketime)}
    env["FAKETIME"] = "2020-01-01 00:00:00"

    assert loopback_host(lab).run(["date", "+%Y"], shim=True, env=env) == "2020\n"
    assert_talks(lab, [build_talker(lab)], env)


@pytest.mark.parametrize("order", ("{shim} {allocator}", "{allocator} {shim}"))
@pytest.mark.parametrize("allocator", ("libjemalloc.so.2", "libtcmalloc_minimal.so.4"))
def test_it_starts_in_silence_beside_an_allocator(lab, installed, allocator, order):
    preload = order.format(shim=lab.build.shim, allocator=installed(LIBRARIES / allocator))
    env = {"LD_PRELOAD": preload}
    site = Deployment(lab, "mirror")

    shell = site.server.host.start(["/bin/sh", "-c", "/bin/true | /bin/cat"], shim=True, env=env)
    server = site.server.listen("echo", env=env)
    assert allocator in Path(f"/proc/{server.pid}/maps").read_text()
    client = site.client.connect(site.server, "exchange", MIB, env=env)

    assert_verified(client, MIB)
    assert (shell.finish(), server.finish()) == ("", "listening\nconnected\n")
    assert shell.errors == server.errors == client.errors == ""
    site.assert_counters(1, received=MIB, sent=MIB)
