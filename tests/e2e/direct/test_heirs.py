"""A direct connection goes to another program, its heir, while its ring holds unread bytes."""

import re
import signal

import pytest

from support.ends import PROGRAMS
from support.links import UNREAD, Program, connect, freeze, host_with, leave_unread
from support.restarts import LISTEN

LATER = 3000
HEIR = f"heir = lambda *words: [sys.executable, '-IS', '{PROGRAMS / 'links.py'}', *map(str, words)]"
INHERIT = "fd = inlet.sock.fileno(); command = heir('inherited', fd, inlet.received)"
EXEC = "os.set_inheritable(fd, True) or os.execv(command[0], command)"

# What the reader does to give `inlet` away.
WAYS = {
    "exec": (INHERIT, EXEC),
    "fork": (INHERIT, f"in_child(lambda: {EXEC})"),
    "posix_spawn": (
        INHERIT,
        "os.set_inheritable(fd, True)",
        "os.posix_spawn(command[0], command, os.environ)",
    ),
    # CPython uses vfork for this.
    "vfork": (INHERIT, "child = subprocess.Popen(command, pass_fds=[fd])"),
    "scm_rights": (
        "here, there = socket.socketpair()",
        "command = heir('passed', there.fileno(), inlet.received)",
        "child = subprocess.Popen(command, pass_fds=[there.fileno()])",
        "socket.send_fds(here, [b'!'], [inlet.sock.fileno()])",
    ),
}


def long(way):
    return pytest.param(way, marks=pytest.mark.long)


every_way = pytest.mark.parametrize("way", WAYS)
# CI tries the rarer troubles in two ways only.
main_ways = pytest.mark.parametrize(
    "way", [way if way in ("exec", "scm_rights") else long(way) for way in WAYS]
)


class Scene:
    def __init__(self, lab, one_process=False):
        self.host = host_with(lab, "eager")
        self.reader = Program(self.host, HEIR)
        self.writer = self.reader if one_process else Program(self.host)
        connect(self.reader, self.writer)
        leave_unread(self.reader, self.writer)

    def bequeath(self, way):
        self.reader.begin(*WAYS[way], "inlet.sock.close()")
        self.reader.process.wait_for_text("heir has it")

    def write_more_and_close(self):
        self.writer.do(f"outlet.put({LATER})", "outlet.sock.close()")

    def outcome(self):
        """Returns the number of bytes that the heir has read and checked, and how they ended."""
        self.reader.process.wait_for_text("heir read")
        said = re.search(r"heir read (\d+), then (\w+)", self.reader.process.output)
        return int(said[1]), said[2]


@every_way
def test_while_the_writer_is_blocked_elsewhere(lab, way):
    scene = Scene(lab)

    scene.bequeath(way)

    scene.write_more_and_close()
    assert scene.outcome() == (UNREAD + LATER, "end")
    scene.host.daemon.wait_for_stats(connections_opened=2, connections_direct=0)


@every_way
def test_after_the_writer_has_died(lab, way):
    scene = Scene(lab)
    scene.writer.process.kill()

    scene.bequeath(way)

    assert scene.outcome() == (UNREAD, "end")
    assert scene.host.stats()["direct_rescues_failed"] == 0


@pytest.mark.parametrize("way", ("exec", *(long(way) for way in WAYS if way != "exec")))
def test_with_the_writer_stopped_a_short_stream_ends_in_a_reset(lab, way):
    scene = Scene(lab)
    freeze(scene.writer.pid)

    scene.bequeath(way)

    scene.writer.process.kill()
    count, ending = scene.outcome()
    assert ending == "reset" or count == UNREAD


@main_ways
@pytest.mark.parametrize("number", (signal.SIGKILL, signal.SIGSTOP), ids=("killed", "stopped"))
def test_without_acceld(lab, way, number):
    scene = Scene(lab)
    scene.host.daemon.process.send_signal(number)

    scene.bequeath(way)

    scene.write_more_and_close()
    assert scene.outcome() == (UNREAD + LATER, "end")


@every_way
def test_when_one_process_has_both_ends(lab, way):
    scene = Scene(lab, one_process=True)

    scene.bequeath(way)

    # An exec has closed the writer's end.
    later = 0 if way == "exec" else LATER
    if later:
        scene.write_more_and_close()
    assert scene.outcome() == (UNREAD + later, "end")


@main_ways
def test_with_the_writer_and_acceld_dead_a_short_stream_ends_in_a_reset(lab, way):
    scene = Scene(lab)
    scene.writer.process.kill()
    scene.host.daemon.process.kill()

    scene.bequeath(way)

    count, ending = scene.outcome()
    assert ending == "reset" or count == UNREAD


def test_a_fork_with_the_writer_and_acceld_dead_leaves_the_bytes_to_the_parent(lab):
    scene = Scene(lab)
    scene.writer.process.kill()
    scene.host.daemon.process.kill()

    scene.reader.do("join(in_child(lambda: None))")

    assert scene.reader.ask("inlet.take_rest()") == (UNREAD, "end")


def test_a_rescue_keeps_an_epoll_entry_that_has_been_changed(lab):
    scene = Scene(lab)
    freeze(scene.writer.pid)
    scene.reader.do(
        "poller = select.epoll()",
        "poller.register(inlet.sock, select.EPOLLIN | select.EPOLLET)",
        # The first change goes to the kernel, and the second only to the shim's copy.
        "poller.modify(inlet.sock, select.EPOLLIN)",
        "poller.modify(inlet.sock, select.EPOLLIN)",
    )
    scene.writer.process.kill()

    scene.reader.do("join(in_child(lambda: None))")

    assert len(scene.reader.ask("poller.poll(0)")) == 1
    assert scene.reader.ask("inlet.take_rest()") == (UNREAD, "end")


@pytest.mark.parametrize(
    "last_line",
    ["sys.exit()", "os._exit(0)", "os.abort()", "os.execv('/bin/true', ['true'])"],
    ids=["exit", "_exit", "abort", "exec"],
)
def test_a_writer_that_ends_leaves_its_bytes_to_the_reader(lab, last_line):
    scene = Scene(lab)
    scene.writer.do("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")

    scene.writer.begin(last_line)

    scene.writer.process.wait()
    assert scene.reader.ask("inlet.take_rest()") == (UNREAD, "end")


def test_what_the_writers_heir_sends_comes_after_the_rings_bytes(lab):
    scene = Scene(lab)

    scene.writer.begin(
        f"open('later', 'wb').write(STREAM[outlet.sent % PERIOD:][:{LATER}])",
        "os.dup2(outlet.sock.fileno(), 1)",
        "os.execv('/bin/cat', ['cat', 'later'])",
    )

    scene.writer.process.finish()
    assert scene.reader.ask("inlet.take_rest()") == (UNREAD + LATER, "end")


def test_an_offer_ends_when_its_socket_is_passed_on(lab):
    """Otherwise the peer's later offer would get rings whose other end nobody takes up."""
    host = host_with(lab, "eager")
    server = Program(host, LISTEN)
    client = Program(host, "link = dial(ADDRESS)")
    assert host.stats()["direct_offers_waiting"] == 1

    client.do(
        "here, there = socket.socketpair()", "socket.send_fds(here, [b'!'], [link.sock.fileno()])"
    )
    server.do("link = Link(listener.accept()[0])")

    assert host.stats()["direct_offers"] == 2
    assert host.stats()["connections_opened"] == 0
