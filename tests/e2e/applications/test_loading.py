"""The shim as a library: what it exports, and how it starts beside other allocators."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

from deployment import Deployment
from ends import MIB, assert_verified

LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))


def exports(library):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {symbol.partition("@")[0] for symbol in listing.split()}


def test_it_exports_only_names_from_libc_and_liburing(build, installed):
    known = exports(LIBRARIES / "libc.so.6") | exports(installed(LIBRARIES / "liburing.so.2"))
    ours = exports(build.shim)

    assert {"socket", "read", "epoll_wait"} <= ours
    assert ours - known == {"__asan_default_options"}


@pytest.mark.parametrize("order", ("{shim} {allocator}", "{allocator} {shim}"))
@pytest.mark.parametrize("allocator", ("libjemalloc.so.2", "libtcmalloc_minimal.so.4"))
def test_it_starts_in_silence_beside_an_allocator(lab, installed, allocator, order):
    preload = order.format(shim=lab.build.shim, allocator=installed(LIBRARIES / allocator))
    env = {"LD_PRELOAD": preload}
    site = Deployment(lab, "loopback")

    shell = site.server.host.start(["/bin/sh", "-c", "/bin/true | /bin/cat"], shim=True, env=env)
    server = site.server.listen("echo", env=env)
    assert allocator in Path(f"/proc/{server.pid}/maps").read_text()
    client = site.client.connect(site.server, "exchange", MIB, env=env)

    assert_verified(client, MIB)
    assert (shell.finish(), server.finish()) == ("", "listening\nconnected\n")
    assert shell.errors == server.errors == client.errors == ""
    site.assert_account(site.ends(1), received=MIB, sent=MIB)
