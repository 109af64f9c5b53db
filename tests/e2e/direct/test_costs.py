"""Only busy connections cost anything: rings, a thread, or a word with acceld."""

import select
import socket

from lab import wait_for
from support.links import (
    Program,
    echo_server,
    has_keeper,
    host_with,
    ring_mappings,
    talker,
    wait_for_ring_traffic,
)


def test_an_idle_connection_gives_its_rings_back_until_it_is_busy_again(lab):
    host = host_with(lab, "auto")
    server, client = echo_server(host), talker(host)
    pids = (server.pid, client.pid)

    for _ in range(2):
        wait_for_ring_traffic(host)
        wait_for(lambda: all(map(ring_mappings, pids)) and all(map(has_keeper, pids)), "rings")
        client.do("link.hush()")

        host.daemon.wait_for_stats(connections_direct=0)
        wait_for(lambda: not any(map(ring_mappings, pids)), "the rings to be unmapped")
        wait_for(lambda: not any(map(has_keeper, pids)), "the keepers to end")
        wait_for(lambda: not ring_mappings(host.daemon.process.pid), "acceld to unmap them")
        assert host.stats()["handed_back_idle"]
        client.do("link.talk()")


def test_short_and_slow_connections_never_contact_acceld(lab):
    """A socket of the test's own stands in for acceld's, and answers nothing."""
    host = lab.host("alone")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
        control.bind(str(host.socket))
        control.listen()
        server = echo_server(host)

        client = Program(
            host,
            "for _ in range(300):",
            "    short = dial(ADDRESS)",
            "    for _ in range(3): short.put(1000); short.take(1000)",
            "    short.sock.close()",
            "link = dial(ADDRESS)",
            "for _ in range(20): link.put(100); link.take(100); time.sleep(0.06)",
        )

        assert not select.select([control], [], [], 0)[0]
        assert not has_keeper(server.pid) and not has_keeper(client.pid)
        client.do("link.talk()")
        wait_for(lambda: select.select([control], [], [], 0)[0], "a busy one to contact acceld")


def test_the_option_that_openssl_sets_on_every_socket_prevents_no_takeover(lab):
    """It fails where the kernel has no TLS, and OpenSSL goes on either way."""
    host = host_with(lab, "auto")
    echo_server(host)

    Program(
        host,
        "link = dial(ADDRESS)",
        "with contextlib.suppress(FileNotFoundError): link.sock.setsockopt(6, 31, b'tls')",
        "link.talk()",
    )

    wait_for_ring_traffic(host)
