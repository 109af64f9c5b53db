"""node, Java and Go each relay streams between their clients and an echo server beside them."""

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
    site.server.start_peer("listen", "127.0.0.1", "echo", flows=0, port=ECHO_PORT)
    site.server.host.wait_for_listener(ECHO_PORT, shim=True)
    return site


def relay_through(site, command, *arguments):
    relay = site.server.host.start([*command, PORT, ECHO_PORT, *arguments], shim=True)
    relay.wait_for_text("listening", timeout=60)
    assert_verified(site.client.connect(site.server, "exchange", SIZE, flows=FLOWS), SIZE, FLOWS)
    relay.require_running()
    assert relay.errors == ""
    return relay


@pytest.fixture
def node(installed):
    return [installed("/usr/bin/node"), PROGRAMS / "relay.js"]


@everywhere_and_forced("xdp", "node")
def test_node(site, node):
    relay_through(site, node, "single")

    site.assert_counters(site.ends(FLOWS, inner=FLOWS), received=TOTAL, sent=TOTAL, inner=2 * TOTAL)


@everywhere
def test_node_cluster_that_passes_connections(site, node):
    relay_through(site, node, "passed")

    site.assert_counters(
        site.ends(FLOWS, inner=FLOWS), inner=2 * TOTAL, **site.handed_back("passed", FLOWS)
    )


@everywhere
def test_node_cluster_that_shares_its_listener(site, node):
    relay_through(site, node, "shared")

    site.assert_counters(
        site.ends(0, inner=FLOWS),
        inner=2 * TOTAL,
        kernel_no_listener=FLOWS if site.local else 0,
    )


@everywhere_and_forced("eager", "java")
def test_java_nio(site, installed):
    java = next(Path("/usr/lib/jvm").glob("java-17-openjdk-*"), Path("/usr/lib/jvm/java-17"))
    installed(java / "bin/javac")

    relay = relay_through(site, [java / "bin/java", "-XX:-UsePerfData", PROGRAMS / "Relay.java"])

    assert relay.output == "reader released\nlistening\n"
    site.assert_counters(
        site.ends(FLOWS, inner=FLOWS + 1), received=TOTAL, sent=TOTAL, inner=2 * TOTAL
    )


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

    relay = relay_through(site, [site.directory / "relay"])

    loaded = "libaccel.so" in Path(f"/proc/{relay.pid}/maps").read_text()
    assert loaded == (linking == "dynamic")
    site.assert_counters(0, kernel_no_listener=FLOWS if site.local else 0)
