"""Programs that make some of their calls past the shim, with a peer on another host."""

import sys

import pytest

from support.ends import PORT, PROGRAMS
from support.links import Program, in_both_modes, remote_talker, wait_for_fast_path_traffic
from support.restarts import LISTEN, receive


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_a_server_that_waits_past_the_shim_stays_on_the_kernel(pair, dial):
    host = pair.server
    host.takeover = ""
    command = [sys.executable, "-I", PROGRAMS / "raw_waiter.py", host.address]
    for port, library in ((PORT, "libc.so.6"), (PORT + 1, "")):
        host.start([*command, port, library], shim=True).wait_for_text("listening")
    idle, client = dial(), remote_talker(pair.client, host)

    # The same server with its calls in view shows that this traffic is enough for a takeover.
    remote_talker(pair.client, host, PORT + 1)
    wait_for_fast_path_traffic(host)

    for _ in range(5):
        client.wait_for_progress()
    idle.sendall(b"late")
    assert receive(idle, 4) == b"late"
    assert f":{PORT} " not in host.daemon.control("connections").stdout
    assert f":{PORT + 1} " in host.daemon.control("connections").stdout


def carried_connection(pair, takeover):
    """Returns a preloaded client whose `link` is on the fast path, and the peer's program."""
    pair.server.takeover = takeover
    peer = Program(pair.client, LISTEN, env={"LD_PRELOAD": ""})
    caller = Program(pair.server, f"link = dial(('{pair.client.address}', {PORT}))")
    peer.do(
        "sock, _ = listener.accept()",
        "def echo():",
        "    while block := sock.recv(65536): sock.sendall(block)",
        "echoer = start(echo)",
    )
    caller.do("link.talk(SMALL_SIZES)")
    wait_for_fast_path_traffic(pair.server)
    return caller, peer


@in_both_modes
def test_a_number_is_reused_after_an_unseen_close(pair, takeover):
    caller, peer = carried_connection(pair, takeover)

    caller.do(
        "import ctypes; libc = ctypes.CDLL('libc.so.6')",
        "link.hush()",
        "number = link.sock.detach(); libc.close(number)",
        "while (fd := os.open('file', os.O_RDWR | os.O_CREAT)) != number: pass",
        "os.write(fd, b'meant for the file')",
    )

    assert (pair.server.directory / "file").read_text() == "meant for the file"
    # The peer has seen the end of the stream.
    peer.do("echoer.join()")


@pytest.mark.parametrize("netdev, takeover", [("tc", "auto"), ("tc", "eager"), ("packet", "auto")])
def test_a_clients_port_is_free_on_other_addresses(pair, takeover):
    """nginx's proxy_bind with $remote_port relies on it. acceld's own connect reserves more."""
    caller, _ = carried_connection(pair, takeover)

    caller.do("socket.socket().bind(('127.0.0.2', link.ports[0]))")

    caller.do(
        "try: socket.socket().bind(link.sock.getsockname()); is_free = True",
        "except OSError: is_free = False",
        "assert not is_free",
        "link.hush()",
    )
