"""The guest as its operator sees it, with a client in a network namespace of its own."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from lab import wait_for

# Emulation is slow.
TIMEOUT_S = 120
SERVER, CLIENT = "198.18.0.1", "198.18.0.2"
IN_CLIENT = ["ip", "netns", "exec", "client"]
CONFIG = Path("/etc/accel/accel.conf")
CONNECTIONS = 8


def shell(script, status=0):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=TIMEOUT_S)
    assert done.returncode == status, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def until(condition, what):
    return wait_for(condition, what, TIMEOUT_S)


def show(unit, name):
    return shell(f"systemctl show --value --property={name} {unit}")


def stats():
    return json.loads(shell("accelctl stats --json"))


def doctor(unit="", status=0):
    """Leaves out the findings that only count what has happened to earlier connections."""
    report = json.loads(shell(f"accelctl doctor --json {unit}", status))
    history = ("handed_back_", "direct_offers_")
    findings = {finding["kind"]: finding for finding in report["findings"]}
    return {kind: finding for kind, finding in findings.items() if not kind.startswith(history)}


def redis_has_shim():
    return "libaccel" in Path(f"/proc/{show('redis-server', 'MainPID')}/maps").read_text()


def open_redis_to_the_client():
    with open("/etc/redis/redis.conf", "a") as config:
        config.write('bind * -::*\nprotected-mode no\nsave ""\n')


def put_redis_on_accel():
    """Installs the drop-in for Redis, as docs/operations.md describes.

    On an emulated CPU the default rule finds that takeovers do not pay, so programs are eager.
    """
    os.environ["ACCEL_TAKEOVER"] = "eager"
    shell(
        """
        systemctl set-environment ACCEL_TAKEOVER=eager
        mkdir -p /etc/systemd/system/redis-server.service.d
        ln -s /usr/share/accel/redis-server.conf \\
            /etc/systemd/system/redis-server.service.d/accel.conf
        systemctl daemon-reload
        systemctl restart redis-server
        """
    )


def give_to_client(link):
    shell(
        f"""
        ip netns add client
        ip link set {link} netns client
        ip -n client address add {CLIENT}/24 dev {link}
        ip -n client link set {link} up
        """
    )


def wait_until_serving():
    until(lambda: stats()["link_up"], "acceld to have a link")


def assert_fast_path_has_no_privileges():
    for status in Path(f"/proc/{stats()['fastpath_pid']}/task").glob("*/status"):
        try:
            fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
        except (FileNotFoundError, ProcessLookupError):
            continue  # the thread has ended
        assert int(fields["CapPrm"], 16) == 0 and "0" not in fields["Uid"].split()


def established(counters):
    """The fast path's connections that are still open."""
    others = ("connections_half_open", "connections_orphaned", "connections_time_wait")
    return counters["connections"] - sum(counters[name] for name in others)


class Load:
    """checked_client.py: on Linux in the client's namespace, or under accel if `local`."""

    def __init__(self, cleanup, local=False):
        self._local = local
        self._connections = 0
        command = ["accelctl", "run"] if local else IN_CLIENT
        command = [*command, sys.executable, "-IS", Path(__file__).with_name("checked_client.py")]
        command += ["127.0.0.1" if local else SERVER, str(CONNECTIONS)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = cleanup.enter_context(subprocess.Popen(command, text=True, **pipes))
        cleanup.callback(self._process.kill)

    def _order(self, order):
        with contextlib.suppress(BrokenPipeError):
            print(order, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n", "the client has failed"

    def add_connections(self):
        """Opens connections that stay busy until the end, and checks that accel carries them.

        The fast path must also have the earlier ones, even if they were once handed back.
        """
        self._order("open")
        self._connections += CONNECTIONS
        self.go_on()
        # A direct connection's bytes count by either path. Its readers sleep too much under
        # emulation for the rings to be used.
        until(self._is_taken_over, "the takeovers")
        before = stats()
        self.go_on()
        until(lambda: stats()["tx_bytes"] > before["tx_bytes"], "accel to count the traffic")
        assert stats()["rx_bytes"] > before["rx_bytes"] and self._is_taken_over()

    def _is_taken_over(self):
        if self._local:
            return stats()["connections_direct"] >= 2 * CONNECTIONS
        return established(stats()) >= self._connections

    def go_on(self):
        """Waits until each connection so far has had further right answers."""
        self._order("progress")
