"""`meson install` gives a set that works away from the build directory."""

import configparser
import os
import socket
import subprocess

import pytest

from ends import MIB, PORTS, assert_echo_carried, make_ends
from lab import Build
from lab.waiting import TIMEOUT


@pytest.fixture(scope="module")
def root(build, cannot_run, tmp_path_factory):
    directory = build.acceld.parent
    if not (directory / "build.ninja").exists():
        cannot_run(f"{directory} is not a meson build directory")
    root = tmp_path_factory.mktemp("root")
    install = ["meson", "install", "-C", directory, "--no-rebuild", "--destdir", root]
    # meson writes a log into the build directory, which must stay its owner's.
    owner = directory.stat()
    subprocess.run(install, check=True, timeout=60)
    os.chown(directory / "meson-logs/install-log.txt", owner.st_uid, owner.st_gid)
    return root


def installed(root, name):
    (path,) = root.rglob(name)
    return path


@pytest.mark.parametrize("port", PORTS)
def test_installed_programs_carry_a_stream(lab, root, port):
    lab.build = Build(*(installed(root, name) for name in ("acceld", "accelctl", "libaccel.so")))
    server, client = make_ends(lab, port, "accel-accel")

    assert_echo_carried(server, client, MIB)
    _, fast_path = server.host.daemon.pids()
    assert os.readlink(f"/proc/{fast_path}/exe") == str(installed(root, "accel-fastpath"))


def test_unit_starts_the_installed_daemon_which_reports_ready(lab, root):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(installed(root, "accel.service"))
    assert unit["Service"]["Type"] == "notify"
    acceld = f"{root}{unit['Service']['ExecStart']}"
    host = lab.host("alone")

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(host.directory / "notify.sock"))
        manager.settimeout(TIMEOUT)
        command = [acceld, *host.daemon_command()[1:]]
        host.start(command, env={"NOTIFY_SOCKET": manager.getsockname()})
        assert b"READY=1" in manager.recv(4096).splitlines()

    host.run([installed(root, "accelctl"), "status"])
