"""node, Java and Go each relay streams between their clients and an echo server."""

from pathlib import Path

import pytest

from support.deployment import PROGRAMS, Deployment, everywhere, everywhere_and_forced
from support.ends import MIB, PORT, assert_verified

ECHO_PORT = PORT + 1
FLOWS = 8
SIZE = 4 * MIB
TOTAL = FLOWS * SIZE


@pytest.fixture
def site(lab, placement):
    site = Deployment(lab, placement)
    site.client.listen("echo", flows=0, port=ECHO_PORT)
    return site


def relay_through(site, command, *arguments, direct_ends=4):
    """Inside one host, `direct_ends` is how many ends of the two connections get rings."""
    command = [*command, PORT, site.origin_address, ECHO_PORT, *arguments]
    relay = site.server.host.start(command, shim=True)
    relay.wait_for_text("listening", timeout=60)
    site.converse(direct_ends)
    assert_verified(site.client.connect(site.server, "exchange", SIZE, flows=FLOWS), SIZE, FLOWS)
    relay.require_running()
    assert relay.errors == ""
    return relay


def assert_carried(site, legs, others=0, **expected):
    """`legs` is how many of the two connections of each flow stay on the fast path."""
    if site.local:
        # A stream's half-close hands it back, and may come before its takeover.
        site.assert_counters(legs, **expected)
    else:
        connections = legs * FLOWS + others + sum(expected.values())
        site.assert_counters(connections, received=legs * TOTAL, sent=legs * TOTAL, **expected)


@pytest.fixture
def node(installed):
    return [installed("/usr/bin/node"), PROGRAMS / "relay.js"]


@everywhere_and_forced("remote_eager", "node")
def test_node(site, node):
    relay_through(site, node, "single")

    assert_carried(site, 2)


@everywhere
def test_node_cluster_that_passes_connections(site, node):
    relay_through(site, node, "passed", direct_ends=2)

    assert_carried(site, 1, handed_back_passed=FLOWS)


@everywhere
def test_node_cluster_that_shares_its_listener(site, node):
    relay_through(site, node, "shared")

    assert_carried(site, 2)


@everywhere_and_forced("remote_eager", "java")
def test_java_nio(site, installed):
    java = next(Path("/usr/lib/jvm").glob("java-17-openjdk-*"), Path("/usr/lib/jvm/java-17"))
    installed(java / "bin/javac")

    relay = relay_through(site, [java / "bin/java", "-XX:-UsePerfData", PROGRAMS / "Relay.java"])

    assert relay.output == "reader released\nlistening\n"
    assert_carried(site, 2, others=1)


@pytest.fixture(scope="module")
def go_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("go")


@everywhere
@pytest.mark.parametrize("linking", ("dynamic", "static"))
def test_go_runs_unharmed_on_the_kernel(site, installed, go_cache, linking):
    """Go makes its own system calls, whether or not the loader brings the shim in."""
    settings = {"CGO_ENABLED": str(int(linking == "dynamic")), "GOCACHE": go_cache, "GOENV": "off"}
    go = ["env", "--unset=GOROOT", installed("/usr/lib/go-1.19/bin/go")]
    site.server.host.run([*go, "build", PROGRAMS / "relay.go"], env=settings, timeout=120)

    relay = relay_through(site, [site.directory / "relay"], direct_ends=0)

    loaded = "libaccel.so" in Path(f"/proc/{relay.pid}/maps").read_text()
    assert loaded == (linking == "dynamic")
    assert site.stats()["connections_opened"] == 0
    site.assert_counters(0)
