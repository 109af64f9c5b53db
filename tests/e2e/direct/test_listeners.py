"""Busy clients are accelerated, wherever their server's listener came from and whoever accepts."""

import pytest

from lab import wait_for
from support import procfs
from support.ends import PROGRAMS
from support.links import Program, echo_server, host_with, ring_mappings, talker
from support.links import wait_for_ring_traffic
from support.restarts import LISTEN

CONFINEMENTS = {
    "setuid": "become_nobody()",
    "chroot": "os.chroot('empty')",
    "both": "os.chroot('empty'), become_nobody()",
}


def assert_a_client_is_accelerated(host):
    client = talker(host)
    wait_for_ring_traffic(host)
    client.do("link.hush()")


def test_a_listener_that_was_inherited(lab):
    host = host_with(lab, "auto")
    server = "import links, socket; links.serve(socket.socket(fileno=50))"

    Program(host, LISTEN).begin(
        "os.dup2(listener.fileno(), 50)",
        f"os.execve(sys.executable, ['python3', '-BSc', {server!r}],",
        f"          os.environ | dict(PYTHONPATH='{PROGRAMS}'))",
    )

    assert_a_client_is_accelerated(host)


def test_a_listener_that_was_passed_and_that_its_sender_still_holds(lab):
    host = host_with(lab, "auto")
    server = Program(host, "mailbox = socket.create_server('mailbox', family=socket.AF_UNIX)")

    Program(
        host,
        LISTEN,
        "post = socket.socket(socket.AF_UNIX); post.connect('mailbox')",
        "socket.send_fds(post, [b'!'], [listener.fileno()])",
    )
    server.do(
        "_, (fd,), _, _ = socket.recv_fds(mailbox.accept()[0], 1, 1)",
        "start(serve, socket.socket(fileno=fd))",
    )

    assert_a_client_is_accelerated(host)


def test_a_server_that_has_forbidden_itself_new_threads(lab):
    host = host_with(lab, "auto")
    server = Program(
        host,
        "import resource",
        LISTEN,
        "start(serve, listener), become_nobody()",
        "resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))",
    )
    procfs.wait_until_quiet({server.pid: 5})

    client = talker(host)

    wait_for(lambda: ring_mappings(server.pid), "the server to have rings")
    wait_for_ring_traffic(host)
    client.do("link.hush()")
    wait_for(lambda: not ring_mappings(server.pid), "its keeper to unmap the idle rings")


def test_a_server_and_a_busy_client_that_started_before_acceld(lab):
    host = lab.host("alone")
    echo_server(host)
    early = talker(host)
    early.wait_for_progress()

    host.start_daemon()

    wait_for_ring_traffic(host)
    early.do("link.hush()", "link.sock.close()")
    host.daemon.wait_for_stats(connections_direct=0)
    assert_a_client_is_accelerated(host)


@pytest.mark.parametrize("confinement", CONFINEMENTS)
@pytest.mark.parametrize("who", ("the_server", "a_worker", "a_workers_parent"))
def test_a_server_that_can_no_longer_reach_the_control_socket(lab, who, confinement):
    host = host_with(lab, "auto")
    (host.directory / "empty").mkdir()
    confine = f"confine = lambda: ({CONFINEMENTS[confinement]}, cut_off())"
    steps = {
        "the_server": "confine(); start(serve, listener)",
        "a_worker": "in_child(lambda: (confine(), serve(listener)))",
        "a_workers_parent": "confine(); in_child(lambda: serve(listener))",
    }

    Program(
        host,
        "def cut_off(): assert not os.access(os.environ['ACCEL_SOCKET'], os.W_OK)",
        LISTEN,
        confine,
        steps[who],
    )

    assert_a_client_is_accelerated(host)
