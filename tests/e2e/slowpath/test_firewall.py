"""A closed port never opens because accel runs, and what the operator lists is accelerated."""

import contextlib
import re
import select
import shutil
import signal
import socket
import struct
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest

from lab import IPV6, MIRROR, Daemon, mirrored_host, wait_for
from lab.waiting import TIMEOUT
from support import cgroups
from support.ends import MIB, PROGRAMS, End, make_pair, start_accel

CLOSED, OPEN, LISTED = 7001, 7002, 7003
FLOWS = 8
REJECT = f"tcp dport {CLOSED} reject with tcp reset"
SERVER6, CLIENT6 = IPV6.address(0, 1), IPV6.address(0, 2)


class Agent:
    """programs/agent.py on a host."""

    def __init__(self, host, *ports, shim=True, cgroup=None):
        self.process = host.start([sys.executable, "-IS", PROGRAMS / "agent.py"], shim=shim)
        self.asked = 0
        if cgroup:
            self.move_to(cgroup)
        for port in ports:
            assert self("listen", port) == "ok"

    def move_to(self, cgroup):
        (cgroup / "cgroup.procs").write_text(str(self.process.pid))

    def __call__(self, *words):
        self.process.tell(" ".join(map(str, words)) + "\n")

        def answer():
            self.process.require_running()
            return self.process.output.split("\n")[self.asked:-1]

        (line,) = wait_for(answer, f"the outcome of {words}")
        self.asked += 1
        return line.split()[1]


# The kernel makes the handshakes on the first, and acceld on the second.
either_handshake = pytest.mark.parametrize("netdev", ("tc", "packet"))


def dual_stack(lab, netdev, *options, rules=""):
    """Returns the server's host, which has those rules before its acceld starts, and another."""
    pair = make_pair(lab, netdev, *options)
    set_rules(pair.server, rules)
    start_accel(pair.server, netdev, *options)
    for host, address in zip(pair.ends, (SERVER6, CLIENT6)):
        host.add_address(address, host.link)
    return pair.ends


def base_chain(hook, body, family="inet", policy="accept", kind="filter", flags=""):
    head = f"type {kind} hook {hook} priority 0; policy {policy}"
    return f"table {family} guard {{\n{flags}\nchain base {{\n{head}\n{body}\n}}\n}}\n"


def set_rules(host, script=""):
    host.run(["nft", f"flush ruleset\n{script}"])


@contextlib.contextmanager
def counting(host, **changes):
    """Checks that the named counters rise by exactly these amounts during the block."""
    before = host.stats()
    yield
    host.daemon.wait_for_stats(**{name: before[name] + by for name, by in changes.items()})


@contextlib.contextmanager
def to_kernel(host, count, reason="firewall"):
    """A refused connection is offered again after a while, so it may be counted twice."""
    name = f"kernel_{reason}"
    goal = host.stats()[name] + count
    with counting(host, connections_opened=0):
        yield
        wait_for(lambda: host.stats()[name] >= goal, f"{name} to reach {goal}")


def accelerated(host, count):
    refusals = {f"kernel_{reason}": 0 for reason in ("firewall", "cgroup_filter", "unknown_rules")}
    return counting(host, connections_opened=count, **refusals)


def begin_connect(host, address, port):
    with host.entered():
        sock = socket.socket()
    sock.setblocking(False)
    sock.connect_ex((address, port))
    return sock


def is_settled(sock, timeout=0):
    return bool(select.select([], [sock], [], timeout)[1])


@contextlib.contextmanager
def stopped(process):
    stat = Path(f"/proc/{process.pid}/stat")
    process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: stat.read_text().rpartition(") ")[2][0] == "T", "acceld to stop")
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("netdev", ("tc", "memif"))
def test_rule_from_before_listen_closes_its_port_and_no_other(lab, netdev):
    server, client = dual_stack(lab, netdev, rules=base_chain("input", REJECT))
    Agent(server, CLOSED, OPEN)
    remote = Agent(client, shim=False)
    server.daemon.wait_for_stats(firewall_nftables=1, firewall_unreadable=0)
    assert "nftables, table guard, chain base" in server.daemon.process.errors

    with to_kernel(server, 2 if netdev == "tc" else 4):
        for address in (server.address, SERVER6):
            assert remote("probe", address, CLOSED) == "ECONNREFUSED"
            assert remote("probe", address, OPEN) == "ok"

    set_rules(server)
    with accelerated(server, 2):
        for address in (server.address, SERVER6):
            assert remote("probe", address, CLOSED) == "ok"


@either_handshake
def test_rule_from_after_listen_holds_at_once(lab, netdev):
    server, client = dual_stack(lab, netdev)
    daemon, sees_syns = server.daemon, netdev == "packet"
    Agent(server, CLOSED, OPEN)
    remote, caller = Agent(client, CLOSED, OPEN, shim=False), Agent(server)
    kept = [(remote, server.address), (remote, SERVER6), (caller, client.address)]
    with accelerated(server, 6):
        for agent, address in kept:
            for port in (CLOSED, OPEN):
                assert agent("open", f"{address}:{port}", address, port) == "ok"

    # acceld is stopped meanwhile, so it finds the new rule and the SYN pending at the same time.
    with to_kernel(server, sees_syns), counting(server, connections_handed_back=6):
        with stopped(daemon.process):
            set_rules(server, base_chain("input", REJECT) + base_chain("output", REJECT, "ip"))
            early = begin_connect(client, server.address, CLOSED)
        with early, pytest.raises(ConnectionRefusedError):
            assert is_settled(early, TIMEOUT)
            early.send(b"?")

    for agent, address in kept:
        assert agent("use", f"{address}:{CLOSED}") == "ECONNRESET"
        assert agent("use", f"{address}:{OPEN}") == "ok"
    with to_kernel(server, 1 + sees_syns):
        assert caller("probe", client.address, CLOSED) == "ECONNREFUSED"
        assert caller("probe", client.address, OPEN) == "ok"
    daemon.wait_for_stats(handed_back_firewall=6, hand_back_failures=0)

    # A SYN that acceld passes to the kernel also goes through the interface's ingress hook.
    drop = f"tcp dport {CLOSED} counter drop"
    set_rules(server, base_chain(f"ingress device {server.link}", drop, "netdev"))
    with begin_connect(client, server.address, CLOSED) as dropped:
        wait_for(lambda: "packets 0 " not in server.run(["nft", "list ruleset"]), "the drop")
        assert remote("probe", server.address, OPEN) == "ok"
        assert not is_settled(dropped)
    assert server.stats()["connections_opened"] == 6


def test_what_counts_as_a_rule(lab):
    host = mirrored_host(lab)
    agent = Agent(host, OPEN)
    unreached = "table inet spare {\nchain idle {\ndrop\n}\n}\n"
    redirect = f"tcp dport {CLOSED} redirect to {OPEN}"
    rule_sets = [
        (base_chain("input", ""), 0),
        (base_chain("input", "", policy="drop"), 1),
        (base_chain("input", "") + unreached, 0),
        (base_chain("input", 'iifname "lo" accept'), 1),
        (base_chain("input", "drop", policy="drop", flags="flags dormant"), 0),
        (base_chain("ingress device lo", "", "netdev", policy="drop"), 1),
        ("", 0),
        (base_chain("output", redirect, "ip", kind="nat"), 1),
    ]

    for script, counts in rule_sets:
        set_rules(host, script)
        host.daemon.wait_for_stats(firewall_nftables=counts, firewall_iptables=0)

    # A listener under accel has the port, but the rule sends its clients elsewhere.
    Agent(host, CLOSED).process.send_signal(signal.SIGSTOP)
    with to_kernel(host, 1):
        assert agent("probe", MIRROR, CLOSED) == "ok"


@either_handshake
def test_legacy_iptables(lab, netdev):
    server, client = dual_stack(lab, netdev)
    if not shutil.which("iptables-legacy"):
        pytest.skip("iptables is missing; run scripts/setup.sh")
    if client.start(["iptables-legacy", "--wait", "--list"]).wait() != 0:
        pytest.skip("this kernel has no legacy iptables")
    daemon = server.daemon
    Agent(server, CLOSED, OPEN)
    remote = Agent(client, shim=False)
    rule = f"INPUT -p tcp --dport {CLOSED} -j REJECT --reject-with tcp-reset"

    def change(tool, words):
        server.run([f"{tool}-legacy", "--wait", *words.split()])

    with accelerated(server, 1):
        assert remote("probe", server.address, CLOSED) == "ok"
    assert not server.run(["cat", "/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"])

    for tool, address in (("iptables", server.address), ("ip6tables", SERVER6)):
        with to_kernel(server, 1 if netdev == "tc" else 2):
            change(tool, f"-A {rule}")
            assert remote("probe", address, CLOSED) == "ECONNREFUSED"
            assert remote("probe", address, OPEN) == "ok"
        change(tool, "-F")
        with accelerated(server, 1):
            assert remote("probe", address, CLOSED) == "ok"
        change(tool, "-t mangle -P POSTROUTING DROP")
        daemon.wait_for_stats(firewall_iptables=1, firewall_nftables=0)
        change(tool, "-t mangle -P POSTROUTING ACCEPT")
        daemon.wait_for_stats(firewall_iptables=0)

    # With no new connection and no request, only acceld's own timer can find this rule.
    def kernel_sockets():
        listing = server.run(["ss", "-Htne", "state", "established", f"sport = :{CLOSED}"])
        return set(re.findall(r" sk:(\w+)", listing))

    with accelerated(server, 1):
        assert remote("open", "old", server.address, CLOSED) == "ok"
    before = kernel_sockets()
    change("iptables", f"-A {rule}")
    wait_for(lambda: kernel_sockets() - before, "the hand-back")
    assert remote("use", "old") == "ECONNRESET"


def test_listed_connections_are_accelerated_and_the_rest_meet_the_firewall(lab):
    """On a port, where a listed connection's handshake does not pass the kernel."""
    reject = f"tcp dport {{ {CLOSED}, {LISTED} }} reject with tcp reset"
    rules = base_chain("input", reject) + base_chain("output", reject, "ip")
    config = lab.directory / "accel.conf"
    config.write_text(
        f"allow-in = {LISTED}-{LISTED + 9} from 198.18.0.0/24, 2001:db8:ffff::1\n"
        f"allow-in = {OPEN} from 2001:db8::/32\n"
        f"allow-out = {LISTED} to 198.18.0.2\n"
    )
    server, client = dual_stack(lab, "packet", "--config", config, rules=rules)
    daemon = server.daemon
    Agent(server, CLOSED, OPEN, LISTED)
    remote, caller = Agent(client, CLOSED, LISTED, shim=False), Agent(server)

    with accelerated(server, 3):
        assert remote("open", "dropped", server.address, LISTED) == "ok"
        assert remote("open", "stays", SERVER6, OPEN) == "ok"
        assert caller("probe", client.address, LISTED) == "ok"
    with to_kernel(server, 4):
        assert remote("probe", SERVER6, LISTED) == "ECONNREFUSED"
        assert remote("probe", server.address, CLOSED) == "ECONNREFUSED"
        assert remote("probe", server.address, OPEN) == "ok"
        assert caller("probe", client.address, CLOSED) == "ECONNREFUSED"

    config.write_text(f"allow-in = {OPEN} from 198.18.0.2/24\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_stats(reloads_failed=1, allow_in_entries=3, allow_out_entries=1)
    assert "accel.conf:1" in daemon.process.errors and "198.18.0.0/24" in daemon.process.errors

    config.write_text(f"allow-in = {OPEN} from any\n")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_stats(allow_in_entries=1, allow_out_entries=0, handed_back_firewall=1)
    assert remote("use", "dropped") == "ECONNRESET"
    with counting(server, connections_opened=1, connections_handed_back=0):
        assert remote("use", "stays") == "ok"
        assert remote("probe", server.address, OPEN) == "ok"


def test_on_an_interface_a_listed_port_also_needs_the_kernels_verdict(lab):
    config = lab.directory / "accel.conf"
    config.write_text(
        f"allow-in = {CLOSED} from any\nallow-in = {LISTED} from 198.18.0.0/24\n"
        f"allow-out = {CLOSED} to any\nallow-out = {LISTED} to any\n"
    )
    rules = base_chain("input", REJECT) + base_chain("output", REJECT, "ip")
    server, client = dual_stack(lab, "tc", "--config", config, rules=rules)
    Agent(server, CLOSED, OPEN, LISTED)
    remote, caller = Agent(client, CLOSED, OPEN, LISTED, shim=False), Agent(server)

    with accelerated(server, 2):
        assert remote("probe", server.address, CLOSED) == "ECONNREFUSED"
        assert caller("probe", client.address, CLOSED) == "ECONNREFUSED"
        assert remote("open", "in", server.address, LISTED) == "ok"
        assert caller("open", "out", client.address, LISTED) == "ok"
    with to_kernel(server, 3):
        assert remote("probe", SERVER6, LISTED) == "ok"
        assert remote("probe", server.address, OPEN) == "ok"
        assert caller("probe", client.address, OPEN) == "ok"

    config.write_text("")
    server.daemon.process.send_signal(signal.SIGHUP)
    server.daemon.wait_for_stats(handed_back_firewall=2, hand_back_failures=0)
    assert remote("use", "in") == caller("use", "out") == "ok"


def tracked(host):
    """Returns the seconds left to each established conntrack entry, by original destination."""
    with host.entered():
        lines = Path("/proc/thread-self/net/nf_conntrack").read_text().splitlines()
    entries = [line.split() for line in lines if " ESTABLISHED " in line]
    return {(ip_address(words[7][4:]), int(words[9][6:])): int(words[4]) for words in entries}


def test_hand_back_behind_a_stateful_firewall(lab):
    listed = ("--allow-in", f"{LISTED} from any", "--allow-out", f"{LISTED} to any")
    server, client = dual_stack(lab, "packet", *listed)
    strict = "ct state invalid drop\nct state established accept\nmeta l4proto icmpv6 accept"
    rules = base_chain("input", strict, policy="drop")
    rules += base_chain("output", strict, policy="drop").replace("base", "out")
    agent, remote = Agent(server, LISTED, OPEN), Agent(client, LISTED, shim=False)

    # With no rules nothing is tracked, and hand-back leaves it so.
    assert agent("open", "plain", client.address, LISTED) == "ok"
    assert agent("pass", "plain") == agent("use", "plain") == "ok"
    server.daemon.wait_for_stats(connections_handed_back=1, tracking_entries=0)
    assert tracked(server) == {}

    # Stateless rules do not start tracking either: the conntrack entry is never confirmed.
    set_rules(server, base_chain("input", REJECT))
    spare = lab.family.address(0, 9)  # so that this entry hides no later one in tracked()
    client.add_address(spare, client.link)
    assert agent("open", "stateless", spare, LISTED) == "ok"
    assert agent("pass", "stateless") == agent("use", "stateless") == "ok"
    assert all(seconds <= 10 for seconds in tracked(server).values())

    set_rules(server)
    server.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    incoming, outgoing = (server.address, SERVER6), (client.address, CLIENT6)
    with accelerated(server, 2):
        for address in incoming:
            assert remote("open", address, address, OPEN) == "ok"
    with counting(server, tracking_entries=4, tracking_failures=0, connections_handed_back=4):
        set_rules(server, rules)
        for address in outgoing:
            assert agent("open", address, address, LISTED) == agent("pass", address) == "ok"

    # Each conntrack entry has the right direction, and a long time-out although it has been idle.
    wanted = [(ip_address(address), OPEN) for address in incoming]
    wanted += [(ip_address(address), LISTED) for address in outgoing]
    wait_for(lambda: all(tracked(server).get(key, 0) > 100 for key in wanted), "lasting entries")
    for address in incoming:
        assert remote("use", address) == "ok"
    for address in outgoing:
        assert agent("use", address) == "ok"


def test_an_entry_of_an_earlier_connection_is_replaced(lab):
    server, client = make_pair(lab, "packet").ends
    strict = f"ct state invalid drop\nct state established accept\ntcp dport {OPEN} accept"
    set_rules(server, base_chain("input", strict, policy="drop"))
    server.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    config = server.directory / "accel.conf"
    config.touch()
    daemon = start_accel(server, "packet", "--config", config)
    Agent(server, OPEN)

    def reload(text):
        with counting(server, reloads=1):
            config.write_text(text)
            daemon.process.send_signal(signal.SIGHUP)

    def connect():
        with client.entered():
            return socket.create_connection((server.address, OPEN), TIMEOUT, ("", 5000))

    def check_echo(sock):
        sock.sendall(b"?")
        assert sock.recv(1) == b"?"

    with to_kernel(server, 1), connect() as earlier:
        check_echo(earlier)
        earlier.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reload(f"allow-in = {OPEN} from any\n")
    with counting(server, connections_opened=1), connect() as later:
        check_echo(later)
        reload("")
        daemon.wait_for_stats(handed_back_firewall=1, tracking_entries=1, tracking_failures=0)
        check_echo(later)


@pytest.mark.parametrize("cause", ("rules", "stop"))
def test_streams_move_whole_behind_a_stateful_firewall(lab, cause):
    pair = make_pair(lab, "tc")
    server, client = End(pair.server, accel=True), End(pair.client, accel=False)
    server.host.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    strict = "ct state established accept\ntcp flags & (syn | ack) == syn accept"
    rules = base_chain("input", strict, policy="drop")
    if cause == "stop":
        set_rules(server.host, rules)
    daemon = start_accel(server.host, "tc", "--allow-in", "any from any" * (cause == "stop"))
    server.listen("echo", flows=FLOWS)
    talker = client.connect(server, "converse", flows=FLOWS)
    daemon.wait_for_stats(connections_opened=FLOWS)
    wait_for(lambda: daemon.stats()["rx_bytes"] > MIB, "traffic through accel")

    if cause == "stop":
        daemon.stop()
    else:
        set_rules(server.host, rules)
        daemon.wait_for_stats(handed_back_firewall=FLOWS, tracking_entries=FLOWS)

    wait_for(lambda: server.host.kernel_counter("IpExtInOctets") > MIB, "the kernel's traffic")
    talker.tell("\n")
    assert talker.finish().count("verified") == FLOWS


def test_a_cgroup_filter_prevents_the_takeover_of_what_is_not_listed(lab, cgroup):
    server, client = dual_stack(lab, "tc", "--allow-in", f"{LISTED} from any")
    remote = Agent(client, OPEN, shim=False)

    with cgroups.filtered(cgroup, cgroups.INGRESS, passes=True):
        service = Agent(server, OPEN, LISTED, cgroup=cgroup)
        with to_kernel(server, 2, "cgroup_filter"):
            assert remote("probe", server.address, OPEN) == "ok"
            assert service("probe", client.address, OPEN) == "ok"
        with counting(server, connections_opened=1):
            assert remote("probe", server.address, LISTED) == "ok"


def test_cgroup_filters_on_a_port(lab, cgroup):
    server, client = dual_stack(lab, "packet", "--allow-in", f"{LISTED} from any")
    remote = Agent(client, OPEN, shim=False)
    Agent(server, CLOSED)

    with cgroups.new_cgroup(cgroup) as unit:
        service = Agent(server, OPEN, LISTED, cgroup=unit)
        with accelerated(server, 2):
            assert remote("probe", server.address, OPEN) == "ok"
            assert service("probe", client.address, OPEN) == "ok"

        with cgroups.filtered(cgroup, cgroups.INGRESS, passes=False):
            refused = server.stats()["kernel_cgroup_filter"]
            with begin_connect(client, server.address, OPEN) as dropped:
                wait_for(lambda: server.stats()["kernel_cgroup_filter"] > refused, "the SYN")
                with counting(server, connections_opened=2):
                    assert remote("probe", server.address, LISTED) == "ok"
                    assert remote("probe", server.address, CLOSED) == "ok"
                assert not is_settled(dropped)
        assert f"{unit.name} has network filters" in server.daemon.process.errors

        with cgroups.filtered(unit, cgroups.CONNECT4, passes=False):
            with to_kernel(server, 1, "cgroup_filter"):
                assert service("probe", client.address, OPEN) == "EPERM"
                assert service("probe", "127.0.0.1", LISTED) == "EPERM"
            latecomer = Agent(server)
            assert latecomer("probe", client.address, OPEN) == "ok"
            latecomer.move_to(unit)
            wait_for(lambda: latecomer("probe", client.address, OPEN) == "EPERM", "the filter")

        with accelerated(server, 1):
            assert remote("probe", server.address, OPEN) == "ok"


def test_rules_that_cannot_be_read_count_as_closed(lab, cgroup):
    host = lab.host("alone")
    command = host.daemon_command("--allow-in", f"{LISTED} from any")
    process = host.start(["setpriv", "--bounding-set", "-net_admin,-sys_admin", *command])
    host.daemon = Daemon(process, lab.build, host.socket)
    host.daemon.wait_until_ready()
    # Without those capabilities acceld can have no device, so these are direct connections.
    host.takeover = "eager"
    agent = Agent(host, OPEN, LISTED)

    host.daemon.wait_for_stats(firewall_unreadable=1, firewall_nftables=0)
    assert "cannot read the rules of nftables" in process.errors
    assert "CAP_NET_ADMIN" in process.errors

    def assert_refused(caller, port):
        """A refused connection is offered again after a while, so it may be counted twice."""
        before = host.stats()
        assert caller("probe", "127.0.0.1", port) == "ok"
        after = host.daemon.wait_for_stats(connections_opened=before["connections_opened"])
        assert after["kernel_unknown_rules"] > before["kernel_unknown_rules"]

    assert_refused(agent, OPEN)
    assert agent("probe", "127.0.0.1", LISTED) == "ok"
    assert host.stats()["connections_opened"] >= 2

    # acceld cannot read a cgroup's filters either. That sends a program to the kernel only if its
    # cgroup is not acceld's own.
    assert_refused(Agent(host, cgroup=cgroup), LISTED)
    assert re.search(f"cannot read the network filters of cgroup .*{cgroup.name}", process.errors)
