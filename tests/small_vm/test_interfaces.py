"""--interface on Debian's Linux 6.1, on kinds of link that a network namespace cannot stand in for.

    server                                  client, in a network namespace
    e1000e, with vlan on it  ---- hub ----  to-e1000e, with to-vlan on it
    bond of slave0, slave1   ==== hub ----  to-bond
"""

import contextlib
import itertools

import pytest

from lab import IPV4, IPV6
from machine import until
from programs import CONNECTIONS, IN_CLIENT, MESSAGE_BYTES, Daemon, Load, Server

SUBNETS = {"e1000e": 1, "vlan": 2, "bond": 3}
SLAVES = ("slave0", "slave1")
ALL_INTERFACES = " ".join(f"--interface {link}" for link in SUBNETS)
# The client's kernel counts these when a connection is reset, or a segment is damaged.
HARM = "TcpEstabResets TcpInCsumErrors TcpInErrs"

LINKS = f"""
    ip link set lo up
    ip netns add client
    for link in to-e1000e to-bond; do ip link set $link netns client; done
    ip link add vlan link e1000e type vlan id 7
    ip -n client link add to-vlan link to-e1000e type vlan id 7
    ip link add bond type bond mode active-backup miimon 100
    for link in {" ".join(SLAVES)}; do ip link set $link master bond; done
"""

ports = itertools.count(7000)


def address_of(link, family=IPV4, host=1):
    return family.address(SUBNETS[link], host)


def wait_until_up(machine, link):
    until(lambda: machine.run(f"cat /sys/class/net/{link}/operstate") == "up", f"{link} to be up")


@pytest.fixture(scope="module", autouse=True)
def network(machine):
    assert machine.run("uname -r").startswith("6.1.")
    machine.run(LINKS)
    for link in SUBNETS:
        for ip, name, host in (("ip", link, 1), ("ip -n client", f"to-{link}", 2)):
            machine.run(
                f"""{ip} address add {address_of(link, IPV4, host)}/24 dev {name}
                {ip} address add {address_of(link, IPV6, host)}/64 dev {name} nodad
                {ip} link set {name} up"""
            )
    for link in SUBNETS:
        wait_until_up(machine, link)


@pytest.fixture
def start(machine):
    """Starts a program of programs.py for the length of the test."""
    with contextlib.ExitStack() as cleanup:
        yield lambda kind, *arguments: kind(machine, cleanup, *arguments)
    assert machine.run("dmesg | grep -A30 -E 'BUG|Oops|WARNING: CPU' || true") == ""


def harm(machine):
    lines = machine.run(f"{IN_CLIENT} nstat --ignore --noupdate --zeros {HARM}").splitlines()
    return {name: int(count) for name, count, _ in map(str.split, lines[1:])}


def start_echoes(start, link, family=IPV4, listen_on=None, takeover="eager"):
    address, port = address_of(link, family), next(ports)
    start(Server, listen_on or address, port, takeover)
    load = start(Load, address, port)
    load.go_on()
    return load


def fail_over(machine, load):
    """Pulls the cable of the bond's active slave, and plugs it in again once the other serves."""
    read = "cat /sys/class/net/bond/bonding/active_slave"
    active = machine.run(read)
    (backup,) = set(SLAVES) - {active}
    wait_until_up(machine, backup)
    machine.set_cable(active, plugged=False)
    try:
        until(lambda: machine.run(read) == backup, "the fail-over")
        load.go_on()
    finally:
        machine.set_cable(active, plugged=True)


def echo_over(machine, start, link, **options):
    """Returns the bytes that were echoed, all of them right. A bond fails over meanwhile."""
    before = harm(machine)
    load = start_echoes(start, link, **options)
    if link == "bond":
        fail_over(machine, load)
    echoed = load.finish()
    assert harm(machine) == before
    return echoed


def assert_accel_carried(daemon, echoed):
    daemon.wait_until(lambda: daemon.stats()["tx_bytes"] >= echoed, "all bytes to be counted")
    counted = daemon.stats()
    assert counted["connections_opened"] == CONNECTIONS
    assert counted["connections_handed_back"] == counted["dropped_checksum"] == 0
    assert counted["tx_bytes"] == echoed
    # The kernel may have received each connection's first message.
    assert echoed - CONNECTIONS * MESSAGE_BYTES <= counted["rx_bytes"] <= echoed


def test_all_programs_load_and_every_link_is_proven(start):
    """The first test, so acceld itself must have the kernel load the modules that it needs."""
    assert "cannot" not in start(Daemon, ALL_INTERFACES).log()


@pytest.mark.parametrize("link", SUBNETS)
def test_tc_accelerates_every_kind_of_link(machine, start, link):
    daemon = start(Daemon, f"--interface {link}")

    assert_accel_carried(daemon, echo_over(machine, start, link))


def test_xdp_accelerates_a_nic_that_has_only_generic_xdp(machine, start):
    daemon = start(Daemon, "--steering xdp --interface e1000e")

    assert "xdpgeneric" in machine.run("ip link show e1000e")
    assert_accel_carried(daemon, echo_over(machine, start, "e1000e"))


@pytest.mark.parametrize("link", ("vlan", "bond"))
def test_xdp_leaves_a_link_whose_frames_it_cannot_get_to_the_kernel(machine, start, link):
    daemon = start(Daemon, f"--steering xdp --interface {link}", 1)

    echo_over(machine, start, link)

    assert f"leaving {link} to the kernel: it is a {link} device" in daemon.log()
    counted = daemon.stats()
    assert (counted["interfaces_unserved"], counted["connections_opened"]) == (1, 0)


@pytest.mark.parametrize("family", (IPV6, IPV4), ids=("IPv6", "IPv4-mapped"))
def test_ipv6_sockets_are_taken_over(machine, start, family):
    daemon = start(Daemon, "--interface vlan")

    assert_accel_carried(daemon, echo_over(machine, start, "vlan", family=family, listen_on="::"))


def test_connections_move_to_and_fro_on_all_links_at_once(machine, start):
    daemon, before = start(Daemon, ALL_INTERFACES), harm(machine)

    loads = [start_echoes(start, link, takeover="random:1") for link in SUBNETS]
    daemon.wait_for_growth("handed_back_seeded", 200)
    daemon.wait_for_growth("connections_opened")

    for load in loads:
        load.finish()
    assert harm(machine) == before
    assert daemon.stats()["hand_back_failures"] == 0


def test_busy_connections_return_after_a_restart(machine, start):
    daemon, before = start(Daemon, ALL_INTERFACES), harm(machine)
    load = start_echoes(start, "bond")
    assert daemon.stats()["connections"] == CONNECTIONS

    assert daemon.stop() == 0
    load.go_on()
    daemon = start(Daemon, ALL_INTERFACES)

    daemon.wait_until(lambda: daemon.stats()["connections"] == CONNECTIONS, "the takeovers")
    daemon.wait_for_growth("tx_bytes")
    load.finish()
    assert harm(machine) == before


@pytest.mark.parametrize("family", (IPV4, IPV6), ids=lambda family: family.name)
def test_connections_outlast_a_link_that_goes_down(machine, start, family):
    """They are rebuilt with no route, and for IPv6 with no address either."""
    daemon, before = start(Daemon, "--interface vlan"), harm(machine)
    load = start_echoes(start, "vlan", family=family)

    machine.run("ip link set vlan down")
    try:
        daemon.wait_until(lambda: daemon.stats()["connections"] == 0, "the hand-backs")
    finally:
        machine.run(
            f"""ip address replace {address_of("vlan", IPV6)}/64 dev vlan nodad
            ip link set vlan up"""
        )

    load.go_on()
    load.finish()
    counted = daemon.stats()
    assert counted["handed_back_route"] >= CONNECTIONS and counted["hand_back_failures"] == 0
    assert harm(machine) == before


def test_the_filter_of_a_killed_daemon_is_replaced(machine, start):
    """Before Linux 6.6, a tc filter outlives the process that has attached it."""

    def filters():
        return machine.run("tc filter show dev e1000e ingress").count("direct-action")

    start(Daemon, "--interface e1000e").stop("KILL")
    assert filters() == 1

    daemon = start(Daemon, "--interface e1000e")

    assert filters() == 1
    assert_accel_carried(daemon, echo_over(machine, start, "e1000e"))
    assert daemon.stop() == 0 == filters()
