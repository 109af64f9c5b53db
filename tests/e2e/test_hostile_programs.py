"""Whatever one program does, the daemons go on serving the others."""

import os
import signal

import procfs
from ends import KIB, MIB, PORT, End, assert_verified
from lab import Daemon, veth_pair, wait_for

ROOT, STRANGER = 0, 65533
DESCRIPTORS = 512

# Each with its user, and the counter that must show that acceld has met it.
MISDEEDS = [
    ("noise", ROOT, "connections_faulted"),
    ("mail", ROOT, None),
    ("messages", STRANGER, None),
    ("descriptors", STRANGER, None),
    ("deaf", STRANGER, None),
    ("connections", ROOT, "control_over_share"),
    ("attaches", STRANGER, "control_over_share"),
    ("forks", ROOT, "control_over_share"),
    ("doorbells", STRANGER, "control_over_share"),
]


class Scene:
    """An echo server under accel, with a client on another host that talks to it throughout."""

    def __init__(self, lab):
        pair = veth_pair(lab)
        self.host = pair.server
        self.ours, self.theirs = End(pair.server, accel=True), End(pair.client, accel=False)
        command = self.host.daemon_command("--interface", self.host.link, "--group", "nogroup")
        process = self.host.start(["prlimit", f"--nofile={DESCRIPTORS}", *command])
        self.daemon = self.host.daemon = Daemon(process, lab.build, self.host.socket)
        self.daemon.wait_until_ready()
        self.ours.listen("echo", flows=0)
        self.talker = self.theirs.connect(self.ours, "converse")
        self.daemon.wait_for_stats(connections_opened=1)

    def assert_a_new_program_is_served(self, why):
        size = 256 * KIB
        client = self.ours.connect(self.ours, "exchange", size, env=self.host.counting_shim())
        assert_verified(client, size)
        counters = self.host.shim_counters(client)
        assert (counters["connections_accelerated"], counters["rx_bytes"]) == (1, size), why

    def descriptors(self):
        return sum(len(procfs.descriptors(pid)) for pid in self.daemon.pids())

    def finish(self):
        self.talker.tell("stop\n")
        talked = int(self.talker.finish().split()[-1])
        stats = self.daemon.stats()
        assert stats["rx_bytes"] >= talked > 0
        assert stats["fastpath_restarts"] == stats["connections_handed_back"] == 0


def test_noise_and_floods_harm_nobody_else(lab):
    scene = Scene(lab)
    daemon, hostile = scene.daemon, lab.build.shim.parent / "tests/hostile/hostile"
    descriptors = scene.descriptors()

    for misdeed, user, counter in MISDEEDS:
        before = daemon.stats()
        offender = scene.host.start([hostile, misdeed, user])
        offender.wait_for_text("under way")

        scene.assert_a_new_program_is_served(misdeed)

        wait_for(lambda: not counter or daemon.stats()[counter] > before[counter], counter)
        offender.tell("stop\n")
        offender.finish()
        daemon.wait_for_stats(programs=1, processes=1)

    scene.finish()
    # The server may have got two doorbells since, which both daemons hold.
    wait_for(lambda: scene.descriptors() <= descriptors + 4, "the others' descriptors to be closed")


class PoolOwner:
    """tests/hostile/pool.c, which fails as soon as a step does not go as it should."""

    def __init__(self, lab, host, scratch):
        self.process = host.start([lab.build.shim.parent / "tests/hostile/pool", scratch])
        self.steps = 0

    def take(self, *steps):
        self.process.tell("".join(f"{step}\n" for step in steps))
        self.steps += len(steps)
        self.process.wait_for_text(f"done {self.steps}\n")

    def finish(self):
        self.process.tell("stop\n")
        self.process.finish()


def test_unfit_or_truncated_pool_file_harms_only_its_owner(lab, tmp_path):
    scene = Scene(lab)
    daemon, owner = scene.daemon, PoolOwner(lab, scene.host, tmp_path)

    owner.take("unfit", "offer", "receive", "receive")
    daemon.wait_for_stats(pool_files=1, pool_files_refused=10, pool_files_lost=0)
    owner.take("truncate", "elsewhere")

    daemon.wait_for_stats(pool_files_lost=1, connections_faulted=1)
    scene.assert_a_new_program_is_served("truncated")
    owner.finish()
    daemon.wait_for_stats(pool_files=0, programs=1)
    assert not any("memfd:pool" in str(procfs.descriptors(pid)) for pid in daemon.pids())
    scene.finish()


def test_next_fast_path_takes_over_a_pool_file_or_does_without(lab, tmp_path):
    host = veth_pair(lab).server
    daemon = host.start_daemon()
    owner = PoolOwner(lab, host, tmp_path)

    def kill_fast_path(times):
        os.kill(daemon.stats()["fastpath_pid"], signal.SIGKILL)
        daemon.wait_for_stats(fastpath_restarts=times)

    owner.take("offer", "receive")
    kill_fast_path(1)
    owner.take("receive", "receive", "seal")
    kill_fast_path(2)
    daemon.wait_for_stats(pool_files_lost=1)
    owner.take("elsewhere")
    owner.finish()
    daemon.wait_for_stats(pool_files=0, fastpath_restarts=2)


def test_pool_file_must_fit_in_its_users_limit_on_memory(lab, tmp_path):
    host = veth_pair(lab).server
    daemon = host.start_daemon("--user-memory", "2M")
    owner = PoolOwner(lab, host, tmp_path)

    owner.take("over", "elsewhere")

    daemon.wait_for_stats(pool_files=0, pool_files_refused=1)
    owner.finish()


def test_stopped_program_holds_up_nobody_and_loses_nothing(lab):
    scene = Scene(lab)
    size = 4 * MIB
    sleeper = scene.ours.listen("echo", flows=3, port=PORT + 1)

    def start_client(end):
        client = end.connect(scene.ours, "exchange_when_told", size, port=PORT + 1)
        client.wait_for_text("connected")
        return client

    # The first two fill every buffer. The third waits in the accept queue.
    clients = [start_client(scene.ours), start_client(scene.theirs)]
    wait_for(lambda: sleeper.output.count("connected") == 2, "it to accept")
    sleeper.send_signal(signal.SIGSTOP)
    clients.append(start_client(scene.theirs))
    for client in clients:
        client.tell("go\n")

    scene.assert_a_new_program_is_served("stopped")

    sleeper.send_signal(signal.SIGCONT)
    for client in clients:
        assert_verified(client, size)
    scene.finish()
    assert scene.daemon.stats()["rx_bytes"] > 4 * size
