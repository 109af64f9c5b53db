"""The firewall, the limits on users and captures decide who has rings, and accelctl shows them."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from lab import wait_for
from support import cgroups
from support.members import JOIN_DIRECT, NOT_NOW, OTHER_USER, USER, Member
from support.users import User

LISTED, UNLISTED = 7001, 7002
RULE = "table inet guard { chain base { type filter hook input priority 0; tcp dport 9 drop; }; }"


def reload(broker, text):
    host = broker.host
    expected = host.stats()["reloads"] + 1
    (host.directory / "accel.conf").write_text(text)
    host.daemon.process.send_signal(signal.SIGHUP)
    host.daemon.wait_for_stats(reloads=expected)


def is_refused(first, second, ends):
    return (first.offer(ends[0]), second.offer(ends[1])) == (0, NOT_NOW)


def wait_for_revocation(grants):
    wait_for(lambda: all(grant.is_revoked for grant in grants), "the rings to be revoked")


def test_a_new_rule_revokes_all_but_what_is_listed_at_the_end_that_accepted(broker):
    reload(broker, f"allow-in = {LISTED} from any\n")
    member = broker.join()
    listed = [broker.connection(port=LISTED) for _ in range(2)]
    # Bytes that are unsent, unread and read must not hide which end accepted.
    for end in listed[1]:
        end.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                end.send(bytes(100000))
    listed[1][0].recv(1000)
    kept = broker.take_over(member, member, listed[0])
    kept += broker.take_over(member, member, listed[1][::-1])
    unlisted = broker.connection("127.0.0.2", port=UNLISTED, client_port=LISTED)
    grants = broker.take_over(member, member, unlisted)

    broker.host.run(["nft", RULE])

    wait_for_revocation(grants)
    assert is_refused(member, member, unlisted)
    kept += broker.take_over(member, member, broker.connection(port=LISTED))
    assert not any(grant.is_revoked for grant in kept)
    broker.assert_stats(handed_back_firewall=2, connections_handed_back=2, kernel_firewall=1)

    reload(broker, "")
    wait_for_revocation(kept)
    broker.host.run(["nft", "flush ruleset"])
    broker.host.daemon.wait_for_stats(firewall_nftables=0)
    assert member.offer(unlisted[1]) == member.offer(unlisted[0]) == 0
    assert member.take_grants()


def test_a_peer_of_another_user_cannot_hide_a_new_rule(broker):
    hostile, honest, apart = broker.join(USER), broker.join(), broker.join()
    for grant in broker.take_over(hostile, honest):
        grant.leave()  # the hostile side can write both halves
    broker.host.daemon.wait_for_stats(connections_direct=0)

    broker.host.run(["nft", RULE])

    wait_for(honest.has_ended, "acceld to hang up")
    assert not apart.take_grants()


def is_connected(sock):
    with contextlib.suppress(OSError):
        return bool(sock.getpeername())
    return False


def test_filters_of_either_cgroup_keep_rings_away(broker, cgroup):
    member, control = broker.join(), broker.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # A control connection belongs to the process that has connected it.
    script = "import socket, sys; socket.socket(fileno=1).connect(sys.argv[1]); sys.stdin.read()"
    command = [sys.executable, "-IS", "-c", script, broker.host.socket]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=control) as child:
        (cgroup / "cgroup.procs").write_text(str(child.pid))
        wait_for(lambda: is_connected(control), "the child to connect")
        confined = Member(control, broker.version)
        assert confined.ask(JOIN_DIRECT) == 0
        os.close(*confined.fds)
        grants = broker.take_over(member, confined)

        with cgroups.filtered(cgroup, cgroups.INGRESS, passes=True):
            wait_for_revocation(grants)
            assert is_refused(member, confined, broker.connection())
            assert is_refused(confined, member, broker.connection())
            broker.take_over(member, member)

    broker.assert_stats(handed_back_cgroup_filter=2, kernel_cgroup_filter=2)


@pytest.mark.parametrize(
    "limit, counter",
    (("connections = 3", "kernel_user_connections"), ("memory = 2M", "kernel_user_memory")),
)
def test_rings_count_against_the_limits_of_each_end(broker, limit, counter):
    reload(broker, f"user-{limit}\nuser-{limit.split()[0]} = root: none\n")
    limited, free = broker.join(USER), broker.join()
    grants = broker.take_over(limited, limited)
    assert is_refused(limited, limited, broker.connection())
    broker.take_over(free, limited)
    assert is_refused(limited, free, broker.connection())
    broker.take_over(free, free)
    broker.assert_stats(**{counter: 2})

    for grant in grants:
        grant.leave()

    broker.take_over(limited, limited)


def test_a_user_with_a_limit_on_bandwidth_has_no_rings(broker):
    limited, free = broker.join(USER), broker.join(OTHER_USER)
    grants, kept = broker.take_over(limited, limited), broker.take_over(free, free)

    reload(broker, f"user-bandwidth = {USER}: 1 MiB/s\n")

    wait_for_revocation(grants)
    assert limited.offer(broker.connection()[0]) == NOT_NOW
    assert not any(grant.is_revoked for grant in kept)
    broker.assert_stats(handed_back_bandwidth=2, kernel_bandwidth=1)


def test_a_capture_sends_what_it_matches_and_may_see_to_the_kernel(broker):
    host, own, foreign = broker.host, broker.join(USER), broker.join()
    matched = broker.take_over(own, own, broker.connection("::1", port=LISTED))
    kept = broker.take_over(own, own, broker.connection(port=UNLISTED))
    kept += broker.take_over(foreign, foreign, broker.connection(port=LISTED))

    capture = User(host, USER).control("capture", "-w", "/dev/null", f"tcp dst port {LISTED}")
    wait_for(lambda: "tcpdump -i lo" in capture.errors, "the capture to begin")

    assert all(grant.is_revoked for grant in matched)
    assert not any(grant.is_revoked for grant in kept)
    ends = broker.connection(port=LISTED)
    assert is_refused(foreign, own, ends)
    broker.assert_stats(handed_back_capture=2, kernel_capture=1)
    assert capture.stop() == 0
    host.daemon.wait_for_stats(captures=0)
    broker.take_over(foreign, own, broker.connection(port=LISTED))


def test_accelctl_shows_direct_connections_to_their_users(broker):
    def ask(*arguments):
        return json.loads(broker.host.daemon.control(*arguments, "--json").stdout)

    ends = broker.connection(port=LISTED)
    client, server = broker.take_over(broker.join(USER), broker.join(), ends)
    ends[0].send(b"unread")
    client.report(sent=106)
    server.report(received=100, by_ring=60)

    mine, roots = ask("programs")["programs"]
    assert (mine["uid"], mine["pids"], mine["tx_bytes"]) == (USER, [os.getpid()], 106)
    assert (roots["connections"], roots["connections_direct"]) == (1, 1)
    assert (roots["rx_bytes"], roots["direct_ring_bytes"]) == (100, 60)
    wait_for(lambda: ask("connections")["connections"][1]["receive_queue"] == 6, "the bytes")
    _, row = ask("connections", "--port", str(LISTED))["connections"]
    assert (row["state"], row["local_port"], row["inside_host"]) == ("ESTAB", LISTED, True)
    assert (row["program"], row["bytes_received"]) == (roots["program"], 100)
    assert not ask("connections", "--port", str(UNLISTED))["connections"]
    top = ask("top", "--count", "1", "--interval", "0.01")
    assert (top["connections"], len(top["programs"])) == (2, 2)
    metrics = broker.host.daemon.control("metrics").stdout
    assert "\naccel_connections_direct 2\n" in metrics
    assert metrics.count("\naccel_program_direct_ring_bytes_total{") == 2

    seen = json.loads(User(broker.host, USER).control("connections", "--json").finish())
    assert [row["peer_port"] for row in seen["connections"]] == [LISTED]
