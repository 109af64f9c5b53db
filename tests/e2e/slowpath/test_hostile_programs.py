"""Whatever one program does, the daemons go on serving the others."""

import contextlib
import errno
import json
import os
import signal
import socket
import time

import pytest

from lab import add_mirror, mirrored_host, wait_for
from support import procfs, protocol
from support.attachments import hooks
from support.ends import KIB, MIB, PORT, End, assert_verified, make_pair, start_accel
from support.protocol import ATTACH, STATS
from support.slow_files import Caller, MuteFuse, lingering_connection, send

ROOT, STRANGER = 0, 65533
DESCRIPTORS = 512
# As in slowpath/control/disposal.c.
CLOSERS_PER_SENDER, FILES_PER_SENDER = 4, 16

# A mode of programs/hostile.c, the user that it runs as, and a counter that it must raise.
# control_over_share counts the requests that were refused for exceeding a descriptor quota.
MISDEEDS = [
    ("noise", ROOT, "connections_faulted"),
    ("mailboxes", ROOT, None),
    ("messages", STRANGER, None),
    ("descriptors", STRANGER, None),
    ("deaf", STRANGER, None),
    ("connections", ROOT, "control_over_share"),
    ("attaches", STRANGER, "control_over_share"),
    ("forks", ROOT, "control_over_share"),
    ("doorbells", STRANGER, "control_over_share"),
]


class Scene:
    """An echo server under accel, with a client on another host that talks to it throughout.

    The hostile programs open their connections by acceld's own handshake, which needs a port.
    """

    def __init__(self, lab, netdev="packet"):
        pair = add_mirror(make_pair(lab, netdev))
        self.host = pair.server
        self.ours, self.theirs = End(pair.server, accel=True), End(pair.client, accel=False)
        self.host.daemon_launcher = ["prlimit", f"--nofile={DESCRIPTORS}"]
        # TIME_WAIT holds a descriptor for a client's port.
        self.daemon = start_accel(self.host, netdev, "--group", "nogroup", "--time-wait", "1")
        self.server = self.ours.listen("echo", flows=0)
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

    def wait_until_back_to(self, descriptors):
        """Allows for two doorbells that the server may have opened since.

        Each daemon holds both.
        """
        wait_for(lambda: self.descriptors() <= descriptors + 4, "others' descriptors to be closed")

    def closers(self):
        return [pid for pid in self.host.pids() if procfs.name(pid) == "accel-closer"]

    def finish(self, restarts=0):
        self.talker.tell("stop\n")
        talked = int(self.talker.finish().split()[-1])
        stats = self.daemon.stats()
        assert stats["rx_bytes"] >= talked > 0
        assert stats["fastpath_restarts"] == restarts
        # An offender's noise can send its own connections to the kernel, but no one else's.
        programs = json.loads(self.daemon.control("programs", "--json").stdout)["programs"]
        server = next(program for program in programs if self.server.pid in program["pids"])
        assert server["handed_back"] == {}


def test_noise_and_floods_harm_nobody_else(lab):
    scene = Scene(lab)
    daemon, hostile = scene.daemon, lab.build.shim.parent / "tests/e2e/programs/hostile"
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
    scene.wait_until_back_to(descriptors)


@pytest.fixture
def mute_fuse():
    """Returns a function that mounts a MuteFuse on a host.

    Its server is killed before the lab ends, because the lab cannot kill a process that is blocked
    on FUSE.
    """
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        pytest.skip(f"this machine has no FUSE: {error}")
    with contextlib.ExitStack() as stack:

        def mount(host):
            fuse = MuteFuse(host)
            stack.callback(fuse.server.kill)
            return fuse

        yield mount


@contextlib.contextmanager
def stopped(daemon):
    """Stops acceld, so that it ends up with the last reference to a file sent in the block."""
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: procfs.stat_fields(daemon.process.pid)[0] == "T", "acceld to stop")
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("kind", ("file", "fifo", "lingering"))
def test_descriptor_that_is_slow_to_close_holds_up_nobody(lab, request, kind):
    scene = Scene(lab, "packet" if kind == "fifo" else "tc")
    fuse = kind != "lingering" and request.getfixturevalue("mute_fuse")(scene.host)
    with scene.host.entered():
        listener = socket.create_server(("127.0.0.1", 0))
    caller = Caller(scene.host, STRANGER)
    descriptors = scene.descriptors()

    def slow_file():
        with scene.host.entered():
            return fuse.open(kind) if fuse else lingering_connection(listener)

    def send_inside_a_socket(control, file):
        near, far = socket.socketpair()
        with near, far:
            send(near, b"x", file)
            send(control, caller.message(STATS), far)

    def sends(op):
        return lambda control, file: send(control, caller.message(op), file)

    ways = [
        *map(sends, (protocol.LISTEN, protocol.CONNECT, protocol.HAND_BACK, protocol.TAKE_OVER)),
        *map(sends, (protocol.DOORBELL, protocol.POOL, protocol.REJOIN, STATS)),
        lambda control, file: send(control, b"", file),
        lambda control, file: send(control, caller.message(STATS), *[listener] * 3, file),
        lambda control, file: (send(control, b"x"), send(control, b""), send(control, b"", file)),
        send_inside_a_socket,
    ]
    with listener:
        for abstract in (False, True):
            for way in ways:
                with caller.dial(abstract) as control:
                    assert abstract or caller.ask(control, ATTACH) == 0
                    with stopped(scene.daemon), slow_file() as file:
                        way(control, file)
                    scene.daemon.stats()

        scene.assert_a_new_program_is_served(kind)

        if fuse:
            fuse.server.kill()
        wait_for(lambda: not scene.closers(), "the closers to end")
    scene.daemon.wait_for_stats(programs=1)
    scene.finish()
    scene.wait_until_back_to(descriptors)


def send_files_until_refused(caller, fuse):
    """Returns how many files acceld has accepted."""
    with caller.dial() as control, fuse.open() as file:
        for taken in range(2 * FILES_PER_SENDER):
            if caller.ask(control, STATS, file) is None:
                return taken


def test_user_whose_files_do_not_close_is_refused_and_others_are_served(lab, mute_fuse):
    scene = Scene(lab, "tc")
    daemon, fuse = scene.daemon, mute_fuse(scene.host)
    caller = Caller(scene.host, STRANGER)
    with scene.host.entered(), caller.dial() as innocent, socket.socket() as harmless:
        assert caller.ask(innocent, ATTACH) == 0

        assert send_files_until_refused(caller, fuse) == FILES_PER_SENDER

        with caller.dial() as control:
            assert caller.ask(control, ATTACH) == -errno.EMFILE
        assert caller.ask(innocent, STATS, harmless) == 0
    daemon.wait_for_stats(control_over_share=2)
    assert f"refusing user {STRANGER}" in daemon.process.errors
    # One more closer process is kept ready for acceld's exit.
    wait_for(lambda: len(scene.closers()) == CLOSERS_PER_SENDER + 1, "only so many closers")

    # The other files are still open in acceld, and a new fast path must not inherit them.
    os.kill(daemon.stats()["fastpath_pid"], signal.SIGKILL)
    daemon.wait_for_stats(fastpath_restarts=1, link_up=1)
    scene.assert_a_new_program_is_served("refused")

    fuse.server.kill()
    wait_for(lambda: not scene.closers(), "the closers to end")
    with caller.dial() as control:
        assert caller.ask(control, ATTACH) == 0
    scene.finish(restarts=1)


@pytest.mark.parametrize("ending", (signal.SIGTERM, signal.SIGKILL), ids=lambda end: end.name)
def test_files_that_do_not_close_keep_no_acceld_from_ending_or_starting(lab, mute_fuse, ending):
    scene = Scene(lab, "tc")
    host, fuse = scene.host, mute_fuse(scene.host)
    caller = Caller(host, STRANGER)
    with caller.dial() as bystander:
        send_files_until_refused(caller, fuse)
        began = time.monotonic()

        status = scene.daemon.process.stop(ending)

        assert status == (0 if ending == signal.SIGTERM else -ending)
        assert time.monotonic() - began < 5
        assert bystander.recv(1) == b""
    assert ending == signal.SIGKILL or not hooks(host)
    scene.daemon = host.start_daemon("--interface", host.link)
    assert "cannot listen" not in scene.daemon.process.errors
    server = scene.ours.listen("echo", port=PORT + 1, env=host.counting_shim())
    assert_verified(scene.theirs.connect(scene.ours, "exchange", KIB, port=PORT + 1), KIB)
    server.finish()
    assert host.shim_counters(server)["connections_accelerated"] == 1
    assert scene.closers()


class PoolOwner:
    """tests/e2e/programs/hostile_pool.c, which fails as soon as a step does not go as it should."""

    def __init__(self, lab, host, scratch):
        program = lab.build.shim.parent / "tests/e2e/programs/hostile-pool"
        self.process = host.start([program, scratch])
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
    host = mirrored_host(lab, on_port=True)
    daemon = host.daemon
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
    host = mirrored_host(lab, "--user-memory", "2M", on_port=True)
    daemon = host.daemon
    owner = PoolOwner(lab, host, tmp_path)

    owner.take("over", "elsewhere")

    daemon.wait_for_stats(pool_files=0, pool_files_refused=1)
    owner.finish()


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_stopped_program_holds_up_nobody_and_loses_nothing(lab, netdev):
    scene = Scene(lab, netdev)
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
    late = scene.theirs.start_peer("connect", scene.host.address, "exchange", size, port=PORT + 1)
    late.wait_for_text("connected")
    for client in clients:
        client.tell("go\n")

    scene.assert_a_new_program_is_served("stopped")

    sleeper.send_signal(signal.SIGCONT)
    for client in (*clients, late):
        assert_verified(client, size)
    scene.finish()
    assert scene.daemon.stats()["rx_bytes"] > 4 * size
