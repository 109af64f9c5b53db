"""A server on Rust's async-io. Version 1 waits through libc, and version 2 by raw system calls."""

import shutil
import subprocess

import pytest

from support.deployment import PROGRAMS
from support.ends import PORT
from support.links import Program, host_with, talker, wait_for_ring_traffic

DEBIANS_CRATES = "/usr/share/cargo/registry"
MANIFEST = """
[package]
name = "echo"
version = "0.0.0"
edition = "2021"
[[bin]]
name = "echo"
path = "{source}"
[dependencies]
async-io = "{version}"
[profile.dev]
debug = false
"""


def start_server(host, version, *cargo):
    manifest = MANIFEST.format(source=PROGRAMS / "echo.rs", version=version)
    (host.directory / "Cargo.toml").write_text(manifest)
    command = ["env", f"CARGO_HOME={host.directory}/cargo", *cargo, "build", "--quiet"]
    subprocess.run(command, cwd=host.directory, check=True, timeout=300)
    server = host.start([host.directory / "target/debug/echo", f"{host.address}:{PORT}"], shim=True)
    server.wait_for_text("listening")
    return server


def test_debians_version_is_accelerated(lab, installed):
    installed(f"{DEBIANS_CRATES}/async-io-1.11.0")
    cargo = ["PATH=/usr/bin:/bin", installed("/usr/bin/cargo"), "--offline"]
    cargo += ["--config", "source.crates-io.replace-with='debian'"]
    cargo += ["--config", f"source.debian.directory='{DEBIANS_CRATES}'"]
    host = host_with(lab, "auto")
    server = start_server(host, "1", *cargo)

    clients = [talker(host) for _ in range(2)]

    wait_for_ring_traffic(host, ends=4)
    for client in clients:
        client.wait_for_progress()
        client.do("link.hush()", "link.sock.shutdown(socket.SHUT_WR)")
        assert client.ask("link.take_rest()") == (0, "end")
    assert server.errors == ""


@pytest.mark.long
def test_a_current_version_works_on_the_kernel(lab):
    if not shutil.which("rustup"):
        pytest.skip("async-io 2 comes from crates.io, and needs a newer Rust than Debian's")
    host = host_with(lab, "auto")
    server = start_server(host, "2", "cargo")

    Program(
        host,
        "idle, link = dial(ADDRESS), dial(ADDRESS)",
        "for size in SIZES * 3000: link.put(size); link.take(size)",
        "idle.put(100); idle.take(100)",
    )

    assert server.errors == ""
    assert host.stats()["connections_opened"] == 0
