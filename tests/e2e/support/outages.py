"""Passing faults, during which accel can carry no connection."""

import signal

from support.links import freeze

RULE = "table inet guard { chain input { type filter hook input priority 0; tcp dport 9 drop; }; }"


def control(host, command):
    answer = host.daemon.control(command)
    assert answer.returncode == 0, answer.stderr


def start_again(host):
    host.start_daemon_again()


# How each outage begins, and how it ends.
OUTAGES = {
    "kill": (lambda host: host.daemon.process.kill(), start_again),
    "restart": (lambda host: host.daemon.stop(), start_again),
    "drain": (lambda host: control(host, "drain"), lambda host: control(host, "resume")),
    "rule": (lambda host: host.run(["nft", RULE]), lambda host: host.run(["nft", "flush ruleset"])),
    "freeze": (
        lambda host: freeze(host.daemon.process.pid),
        lambda host: host.daemon.process.send_signal(signal.SIGCONT),
    ),
}
