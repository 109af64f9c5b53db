"""The Debian package and `meson install`, each in an overlay from which the checkout is hidden.

Both take the programs from the build directory. scripts/test-install.sh compiles them afresh.
"""

import json
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from lab import REPOSITORY, Build, wait_for
from lab.waiting import TIMEOUT
from support.ends import MIB, NETDEVS, assert_echo_carried, make_ends
from support.overlay import Overlay

CONFIG = "/etc/accel/accel.conf"
DROP_IN = "/usr/share/accel/redis-server.conf"
UNIT = "/usr/lib/systemd/system/accel.service"
EAGER = "ACCEL_TAKEOVER=eager"
EDIT = "time-wait = 5\n"

# One worker builds the package, and one at a time writes meson's log.
pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture(scope="module")
def directory(build):
    directory = build.acceld.parent
    listing = directory / "meson-info/intro-installed.json"
    if not listing.exists() or "/usr/sbin/acceld" not in json.loads(listing.read_text()).values():
        pytest.skip(f"{directory} is not a meson build directory with the prefix /usr")
    yield directory
    # meson writes a log into the build directory, which must stay its owner's.
    for log in directory.glob("meson-logs/install-log.txt"):
        os.chown(log, directory.stat().st_uid, directory.stat().st_gid)


@pytest.fixture(scope="module")
def package(directory, tmp_path_factory):
    if os.environ.get("ACCEL_PACKAGE"):
        return Path(os.environ["ACCEL_PACKAGE"])
    command = [REPOSITORY / "scripts/package.sh", "--from-build", directory, "--output"]
    command.append(tmp_path_factory.mktemp("package"))
    env = os.environ | {"DEB_BUILD_OPTIONS": "nostrip", "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=120)
    return Path(os.fsdecode(done.stdout.strip()))


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    """The package's files, away from where they belong."""
    root = tmp_path_factory.mktemp("root")
    subprocess.run(["dpkg-deb", "--extract", package, root], check=True, timeout=60)
    return root


def unit_setting(path, name):
    (value,) = re.findall(rf"^{name}=(.*)", path.read_text(), re.MULTILINE)
    return value


def start_redis(overlay, environment, port):
    """Starts Redis with the drop-in's environment, as nobody with the extra group accel."""
    group = overlay.run("getent", "group", "accel").split(":")[2]
    redis = overlay.start(
        *("setpriv", "--reuid=nobody", "--regid=nogroup", f"--groups={group}"),
        *("env", environment, EAGER, "redis-server", "--port", port, "--save", ""),
    )
    redis.wait_for_text("Ready to accept connections")
    return redis


def assert_accelerates_redis(overlay):
    environment = unit_setting(overlay.path(DROP_IN), "Environment")
    assert environment.startswith("LD_PRELOAD=/usr/lib/")
    assert unit_setting(overlay.path(UNIT), "Type") == "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(overlay.host.directory / "notify.sock"))
        manager.settimeout(TIMEOUT)
        command = shlex.split(unit_setting(overlay.path(UNIT), "ExecStart"))
        daemon = overlay.start_daemon("env", f"NOTIFY_SOCKET={manager.getsockname()}", *command)
        assert b"READY=1" in manager.recv(4096).splitlines()
    redis = start_redis(overlay, environment, 7000)

    client = f"env {EAGER} accelctl run -- redis-benchmark -p 7000 -q -c 5 -n 1000 incr count"
    overlay.run(*client.split())

    assert overlay.run("redis-cli", "-p", 7000, "get", "count") == "1000\n"

    def has_carried():
        stats = json.loads(overlay.run("accelctl", "stats", "--json"))
        return stats["connections_opened"] >= 10 and stats["rx_bytes"] > 1000 * len("incr count")

    wait_for(has_carried, "the direct connections to be counted")
    assert redis.stop() == 0
    daemon.stop()


def test_the_package_accelerates_redis_until_it_is_removed(lab, package):
    overlay = Overlay(lab)
    copy = lab.directory / "accel.deb"
    copy.write_bytes(package.read_bytes())
    overlay.hide_checkout()
    dpkg = ("dpkg", "--no-triggers", "--force-unsafe-io")

    overlay.run(*dpkg, "--install", copy)
    files = overlay.run("dpkg-query", "--listfiles", "accel").splitlines()
    files = [name for name in files if name[0] == "/" and not overlay.path(name).is_dir()]
    assert CONFIG in overlay.run("dpkg-query", "--show", "--showformat=${Conffiles}", "accel")
    assert overlay.path("/etc/systemd/system/multi-user.target.wants/accel.service").is_symlink()
    link = overlay.path("/etc/systemd/system/redis-server.service.d/accel.conf")
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(DROP_IN)
    environment = unit_setting(overlay.path(DROP_IN), "Environment")
    assert_accelerates_redis(overlay)

    overlay.run(*dpkg, "--purge", "accel")
    assert [name for name in files if os.path.lexists(overlay.path(name))] == []
    assert not link.is_symlink()
    # Even a copy of the drop-in, which no removal can find, leaves Redis working.
    redis = start_redis(overlay, environment, 7001)
    assert overlay.run("redis-cli", "-p", 7001, "ping") == "PONG\n"
    assert "libaccel" not in Path(f"/proc/{redis.pid}/maps").read_text()


def test_meson_install_accelerates_redis_and_keeps_an_edited_config(lab, directory):
    overlay = Overlay(lab)
    install = ("meson", "install", "-C", directory, "--no-rebuild")
    overlay.path(CONFIG).unlink(missing_ok=True)

    overlay.run(*install)
    assert overlay.path(CONFIG).read_text() == (REPOSITORY / "packaging/accel.conf").read_text()
    overlay.path(CONFIG).write_text(EDIT)
    overlay.run(*install)
    assert overlay.path(CONFIG).read_text() == EDIT

    overlay.hide_checkout()
    assert_accelerates_redis(overlay)


@pytest.mark.parametrize("netdev", NETDEVS)
def test_moved_programs_find_one_another_and_carry_a_stream(lab, root, netdev):
    (shim,) = root.rglob("libaccel.so")
    lab.build = Build(root / "usr/sbin/acceld", root / "usr/bin/accelctl", shim)
    server, client = make_ends(lab, netdev, "accel-accel")

    assert_echo_carried(server, client, MIB)
    _, fast_path = server.host.daemon.pids()
    assert os.readlink(f"/proc/{fast_path}/exe") == str(root / "usr/sbin/accel-fastpath")
    assert server.host.daemon.control("run", "printenv", "LD_PRELOAD").stdout == f"{shim}\n"


@pytest.mark.parametrize("arguments", ("--output", "--frob", "--from-build /nonexistent"))
def test_the_package_script_refuses_bad_arguments(arguments):
    command = [REPOSITORY / "scripts/package.sh", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)

    assert done.returncode != 0 and done.stderr and not done.stdout
