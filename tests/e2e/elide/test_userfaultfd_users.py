"""An unprivileged program elides copies only if acceld lists its user, and is right either way."""

import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from support.ends import MIB, PROGRAMS
from support.forcing import FORCE, Reports

NOBODY = 65534
AS_NOBODY = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups".split()
SIZE = 2 * MIB
# More than Python reads before it runs the first line of a program.
START_UP = SIZE // 8


@pytest.fixture
def host(lab):
    if not os.path.exists("/dev/userfaultfd"):
        pytest.skip("this machine has no /dev/userfaultfd")
    host = lab.host("alone")
    allowed = Path("/proc/sys/vm/unprivileged_userfaultfd").read_text() != "0\n"
    if allowed or host.start([*AS_NOBODY, "test", "-w", "/dev/userfaultfd"]).wait() == 0:
        pytest.skip("this machine gives every user a userfaultfd")
    return host


def copy_as_nobody(host, starts_as_root=False, **env):
    """Returns the reports of the child and of its parent."""
    original = random.Random(0).randbytes(SIZE)
    (host.directory / "original").write_bytes(original)
    copies = host.directory / "copies"
    copies.mkdir()
    os.chown(copies, NOBODY, NOBODY)
    # The build and the tests may lie where only their owner can read.
    env["LD_PRELOAD"] = shutil.copy(host.build.shim, host.directory)
    command = [sys.executable, "-I", shutil.copy(PROGRAMS / "copier.py", host.directory)]
    reports = Reports(host.directory)

    command = [*command, NOBODY] if starts_as_root else [*AS_NOBODY, *command]
    host.run(command, shim=True, env=FORCE | reports.env | env)

    for name in ("parent", "inherited", "child"):
        assert (copies / name).read_bytes() == original, name
    child, parent = reports.matching()
    return child, parent


def assert_elided(reports):
    for report in reports:
        assert report["bytes_elided"] > SIZE / 2, report
        assert report["copied_no_userfaultfd"] == 0, report


def assert_copied(reports, elided_as_root=0):
    for report in reports:
        assert report["bytes_elided"] <= elided_as_root, report
        assert report["copied_no_userfaultfd"] > 0, report


def start_daemon(host, users):
    return host.start_daemon("--group", "nogroup", "--userfaultfd-users", users)


@pytest.mark.parametrize(
    "users, circumstances",
    [
        ("nobody", {}),
        (f"root, {NOBODY}", {"ACCEL_NET": "0"}),
        ("nobody", {"starts_as_root": True}),
    ],
    ids=("by name", "by id, on kernel sockets", "after setuid"),
)
def test_a_listed_user_elides_and_so_does_its_child(host, users, circumstances):
    daemon = start_daemon(host, users)

    assert_elided(copy_as_nobody(host, **circumstances))

    stats = daemon.stats()
    assert stats["userfaultfd_granted"] > 0 and stats["userfaultfd_refused"] == 0


def test_the_list_can_come_from_the_file(host):
    (host.directory / "accel.conf").write_text("group = nogroup\nuserfaultfd-users = bin nobody\n")
    host.start_daemon("--config", "accel.conf")

    assert_elided(copy_as_nobody(host))


@pytest.mark.parametrize(
    "users, starts_as_root",
    [("", False), (str(NOBODY - 1), False), ("root", True)],
    ids=("no list", "another user", "the user that it was"),
)
def test_a_user_that_is_not_listed_copies(host, users, starts_as_root):
    daemon = start_daemon(host, users)

    assert_copied(copy_as_nobody(host, starts_as_root), START_UP if starts_as_root else 0)

    stats = daemon.stats()
    assert stats["userfaultfd_granted"] == 0 and stats["userfaultfd_refused"] > 0


def test_with_no_daemon_it_copies(host):
    assert_copied(copy_as_nobody(host, ACCEL_REQUIRE=""))
