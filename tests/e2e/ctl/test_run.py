"""`accelctl run`."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from lab import MIRROR, Lab, mirrored_host
from support.binaries import elf, write_program

# Debian's ldconfig is statically linked. With --version it changes nothing.
STATIC = "/sbin/ldconfig"
TALK = f"""
import socket
listener = socket.create_server(("", 0))
client = socket.create_connection(("{MIRROR}", listener.getsockname()[1]))
server, _ = listener.accept()
client.sendall(b"hello")
print(server.recv(5).decode())
"""


@pytest.fixture(scope="module")
def host(build):
    with Lab(build) as lab:
        yield mirrored_host(lab)


@pytest.fixture
def run(host, tmp_path):
    """Returns a function for `accelctl run` of a program that opens no socket.

    tmp_path comes first in its PATH.
    """

    def run(*command, accelctl=host.build.accelctl, **env):
        env = {"ACCEL_SOCKET": str(host.socket), "PATH": f"{tmp_path}:/usr/bin:/bin"} | env
        return subprocess.run(
            [accelctl, "run", *command],
            env=env,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
        )

    return run


@pytest.fixture
def judge(run, tmp_path):
    """Returns a function that gives accelctl's warnings about a command, without running it.

    accelctl inspects the program that `env` would start, and this fake `env` starts nothing.
    """
    write_program(tmp_path / "env", "#!/bin/true\n")

    def judge(command):
        done = run("env", *command.split())
        assert done.returncode == 0
        return done.stderr

    return judge


def test_the_program_is_accelerated_in_silence(host):
    command = [host.build.accelctl, "run", "--socket", host.socket.name, "--"]
    command += ["env", "--chdir=/", sys.executable, "-IS", "-c", TALK]
    program = host.start(command, env={"ACCEL_SOCKET": "", "ACCEL_TAKEOVER": "eager"})

    assert (program.finish(), program.errors) == ("hello\n", "")
    host.daemon.wait_for_stats(connections_opened=2, rx_bytes=5)


def test_arguments_and_exit_status_are_the_programs(run):
    done = run("sh", "-c", 'printf "[%s]" "$@"; exit 7', "sh", "--help", "", "--", "a b")

    assert (done.returncode, done.stdout, done.stderr) == (7, "[--help][][--][a b]", "")


@pytest.mark.parametrize(
    "before, kept",
    [
        ("", ""),
        ("libm.so.6", "libm.so.6:"),
        (" libm.so.6 {shim}::librt.so.1", "libm.so.6:librt.so.1:"),
    ],
)
def test_an_existing_preload_is_kept_and_the_shim_is_there_once(run, build, before, kept):
    done = run("printenv", "LD_PRELOAD", LD_PRELOAD=before.format(shim=build.shim))

    assert done.stdout == f"{kept}{build.shim}\n"


def test_a_build_in_a_folder_that_ld_preload_cannot_name(run, build, tmp_path):
    for name in ("my build", "a:b"):
        (tmp_path / name).mkdir()
        for part in (build.accelctl, build.shim):
            shutil.copy(part, tmp_path / name)

    spaced = run("cat", "/proc/self/maps", accelctl=tmp_path / "my build/accelctl")
    refused = run("true", accelctl=tmp_path / "a:b/accelctl")

    assert "/my build/libaccel.so" in spaced.stdout and spaced.stderr == ""
    assert refused.returncode == 125 and "would split" in refused.stderr


@pytest.mark.parametrize(
    "command, status, complaint",
    [
        ([], 2, "no program"),
        (["--"], 2, "no program"),
        (["no-such-program"], 127, "cannot run no-such-program"),
        ([""], 127, "cannot run"),
        (["/"], 126, "cannot run /"),
        (["--socket", "nowhere", "true"], 0, "cannot reach acceld at nowhere"),
    ],
)
def test_what_cannot_work_is_said(run, command, status, complaint):
    done = run(*command)

    assert done.returncode == status and complaint in done.stderr


@pytest.mark.parametrize("command", (f"{STATIC} --version", "script"))
def test_a_static_program_is_named_and_runs(run, tmp_path, command):
    write_program(tmp_path / "script", f"#!{STATIC} --version\n")

    done = run(*command.split())

    assert done.returncode == 0 and "ldconfig" in done.stdout
    assert f"warning: {STATIC} is statically linked" in done.stderr


@pytest.mark.parametrize(
    "content, mode, warning",
    [
        (elf(), 0o755, None),
        (elf(loader=""), 0o755, "is statically linked"),
        (elf(section=".go.buildinfo"), 0o755, "is a Go program"),
        (elf(loader="", section=".go.buildinfo"), 0o755, "is a Go program"),
        (elf(machine=0xFFFF), 0o755, "is built for another"),
        (elf(loader="/lib/ld-musl-x86_64.so.1"), 0o755, "is built for another"),
        (elf(), 0o4755, "is setuid"),
        (elf(), 0o2755, "is setgid"),
    ],
    ids=("plain", "static", "cgo", "go", "foreign", "musl", "setuid", "setgid"),
)
def test_a_warning_names_the_file_behind_path_and_scripts(judge, tmp_path, content, mode, warning):
    server = write_program(tmp_path / "server", content, mode)
    write_program(tmp_path / "direct", f"#! {server} -x\n", 0o4755)
    write_program(tmp_path / "nested", f"#!{tmp_path}/direct")
    write_program(tmp_path / "searched", "#!/usr/bin/env -S A=1 server -x\n")

    for command in ("server", "./server", "direct", "nested", "searched", "-u B A=1 nested"):
        said = judge(command)
        assert f"/server {warning}" in said if warning else said == "", command


def test_damaged_files_and_loops_do_no_harm(judge, tmp_path):
    chance = random.Random(7)
    os.mkfifo(tmp_path / "pipe", 0o755)
    contents = [b"", b"#!", b"#!\n", b"#!" + b"x " * 999, "#!file\n", "#!pipe"]
    contents += [elf()[:length] for length in (4, 63, 64, 100, 150, 190)]
    for _ in range(20):
        damaged = bytearray(elf())
        for at in chance.sample(range(20, 184), 12):
            damaged[at] = chance.choice((0, 127, 255))
        contents.append(bytes(damaged))

    for content in contents:
        write_program(tmp_path / "file", content)
        assert len(judge("file").splitlines()) <= 1, content
