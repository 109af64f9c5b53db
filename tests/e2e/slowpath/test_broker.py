"""acceld grants rings to true peers only, and survives whatever its members send or report."""

import errno
import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest

from lab import veth_pair, wait_for
from support import protocol
from support.members import JOIN_DIRECT, LEAVING, NOT_NOW, OFFER, OTHER_USER, PING, REASON_EXEC
from support.members import USE_KERNEL, USER, Broker, acting_as, cookie_of

OFFERS_PER_USER = 4096  # as in slowpath/direct/broker.h
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


def mapped_rings(broker):
    return Path(f"/proc/{broker.host.daemon.process.pid}/maps").read_text().count("accel-rings")


def test_peers_get_the_same_rings_in_every_family(broker):
    one, other = broker.join(), broker.join()
    broker.host.ip("address add 198.18.0.1/32 dev lo")
    kinds = (("127.0.0.1", None), ("::1", None), ("127.0.0.5", "::"), ("198.18.0.1", None))
    for address, listen_on in (*kinds, ("::ffff:127.0.0.1", "0.0.0.0")):
        client, server = broker.connection(address, listen_on=listen_on)
        assert one.offer(client, id=1) == one.offer(client, id=7) == 0
        assert not one.take_grants()

        assert other.offer(server, id=9) == 0

        (second,) = other.grants  # it came before the reply
        (first,) = one.take_grants()
        other.take_grants()
        assert (first.id, first.cookie) == (7, cookie_of(client))
        assert (second.id, second.cookie) == (9, cookie_of(server))
        assert first.inode == second.inode and {first.side, second.side} == {0, 1}
        # acceld has no copy, so the close is seen.
        client.close()
        assert server.recv(1) == b""
    broker.assert_stats(connections_opened=10, connections_direct=10, direct_offers_waiting=0)


def test_when_one_process_goes_the_other_must_leave(broker):
    one, other = broker.join(), broker.join()
    dying, survivor = broker.take_over(one, other)
    dying.write_a_byte()

    one.control.close()

    broker.host.daemon.wait_for_stats(connections_direct=1, processes_direct=1)
    assert survivor.is_revoked
    other.control.close()
    broker.host.daemon.wait_for_stats(connections_direct=0, connections_handed_back=0)
    assert not mapped_rings(broker)


def test_sockets_that_cannot_be_direct_are_refused(lab):
    pair = veth_pair(lab)
    pair.server.start_daemon()
    pair.server.ip("address add fe80::1/64 dev lo nodad")
    with Broker(pair.server) as broker:
        member = broker.join()
        with pair.client.entered():
            far_listener = broker.cleanup.enter_context(socket.create_server(("", 7001)))
            foreign = broker.cleanup.enter_context(socket.create_connection(("127.0.0.1", 7001)))
        remote = broker.socket()
        remote.connect((pair.client.address, 7001))
        bound, _ = broker.connection()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        itself = broker.socket()
        itself.bind(("127.0.0.1", 7002))
        itself.connect(("127.0.0.1", 7002))
        closing, closed_by_peer = broker.connection()
        closing.shutdown(socket.SHUT_WR)
        assert closed_by_peer.recv(1) == b""
        datagrams = broker.socket(socket.AF_INET, socket.SOCK_DGRAM)
        datagrams.connect(("127.0.0.1", 7003))
        unsuitable = [far_listener, foreign, bound, itself, closing, closed_by_peer, datagrams]
        unsuitable += [broker.socket(), member.ticket]
        # A link-local address names a link, so only a network device could serve it.
        not_local = [remote, *broker.connection("fe80::1%lo")]

        for sock in unsuitable:
            assert member.offer(sock) == USE_KERNEL, sock
        for sock in not_local:
            assert member.offer(sock) == -errno.ENODEV, sock

        assert member.ask(OFFER) == NOT_NOW
        broker.assert_stats(kernel_unsuitable=len(unsuitable), kernel_not_local=len(not_local))
        broker.assert_stats(direct_offers_waiting=0, connections_opened=0)


def test_ends_of_different_connections_are_never_paired(broker):
    thief, victim = broker.join(USER), broker.join()
    client, _ = broker.connection(port=7001)
    _, server = broker.connection(port=7001)
    assert thief.offer(client) == victim.offer(server) == 0

    # The thief's offer outlives its connection, and another then gets the same tuple.
    ends = broker.connection(port=7001, client_port=7002)
    assert thief.offer(ends[0]) == 0
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    ends[0].close()
    with pytest.raises(ConnectionResetError):
        ends[1].recv(1)
    ends[1].close()
    client, server = broker.connection(port=7001, client_port=7002)
    assert victim.offer(server) == 0

    assert not thief.take_grants() and not victim.take_grants()
    assert victim.offer(client) == 0
    assert len(victim.take_grants()) == 2 and not thief.take_grants()


def forged_ticket(name="accel-ticket 0", user=0, seals=SEALS, size=0):
    with acting_as(user):
        ticket = os.memfd_create(name, os.MFD_ALLOW_SEALING)
    os.ftruncate(ticket, size)
    fcntl.fcntl(ticket, fcntl.F_ADD_SEALS, seals)
    return open(ticket)


def test_only_a_true_ticket_opens_the_rejoin_socket(broker):
    ticket = broker.join(USER).ticket
    assert os.fstat(ticket).st_size == 0 and fcntl.fcntl(ticket, fcntl.F_GET_SEALS) == SEALS
    broker.host.daemon.stop()
    broker.host.start_daemon_again()

    stranger = broker.dial(USER, rejoin_socket=True)
    assert stranger.ask(JOIN_DIRECT) == -errno.EPERM
    for fault in ({"user": USER}, {"seals": 0}, {"size": 1}, {"name": "accel-arena 0"}):
        with forged_ticket(**fault) as forged:
            assert stranger.ask(JOIN_DIRECT, forged) == -errno.EPERM, fault
    assert stranger.ask(PING) is None

    member = broker.dial(OTHER_USER, rejoin_socket=True)
    assert member.ask(JOIN_DIRECT, ticket) == 0 and not member.fds
    broker.take_over(member, member)


def test_members_and_other_clients_keep_to_their_own_requests(broker):
    for op in (protocol.ATTACH, protocol.STATS, protocol.PROGRAMS, protocol.DRAIN, JOIN_DIRECT):
        assert broker.join().ask(op, id=1) is None
    assert broker.dial().ask(PING) is None
    assert broker.dial().offer(broker.connection()[0]) is None
    broker.assert_stats(processes_direct=0, drained=0, direct_offers=0)


def test_reports_feed_the_counters_and_never_lower_them(broker):
    member = broker.join()
    first, second = broker.take_over(member, member)
    first.report(sent=1000, received=30, by_ring=20)
    second.report(sent=30, received=900, by_ring=800)
    broker.assert_stats(tx_bytes=1030, rx_bytes=930, direct_ring_bytes=820)

    first.report(sent=5, received=40, by_ring=2**60)
    second.report(sent=30, received=1000, by_ring=800, reason=REASON_EXEC)
    second.write_a_byte()
    second.leave()
    for _ in range(2):
        broker.assert_stats(tx_bytes=1030, rx_bytes=1040, direct_ring_bytes=840)
        broker.assert_stats(connections_handed_back=1, handed_back_exec=1, connections_direct=1)

    first.memory[:4096] = b"\xff" * 4096
    broker.assert_stats(tx_bytes=1030, rx_bytes=1040, direct_bad_reports=1)
    broker.assert_stats(connections_handed_back=1, connections_direct=0)


def test_the_sweep_frees_the_rings_of_a_closed_connection(broker):
    member = broker.join()
    grants = broker.take_over(member, member)
    assert mapped_rings(broker) == 1

    for grant in grants:
        grant.leave()

    wait_for(lambda: not mapped_rings(broker), "acceld to unmap the rings")
    broker.assert_stats(connections_handed_back=0, connections_direct=0)


def test_an_end_outlives_its_peer_only_while_it_has_bytes_to_read(broker):
    """One end never reports, as when its grant lies unread or its peer wipes the report."""
    member, ends = broker.join(), broker.connection()
    with_bytes, _ = broker.take_over(member, member, ends)
    with_bytes.write_a_byte()
    with_bytes.leave()
    broker.take_over(member, member)[0].leave()

    broker.host.daemon.wait_for_stats(connections_opened=4, connections_direct=1)

    ends[1].close()
    broker.host.daemon.wait_for_stats(connections_direct=0)
    assert not mapped_rings(broker)


def test_a_new_offer_ends_the_rings_that_its_socket_had(broker):
    member, ends = broker.join(), broker.connection()
    old = broker.take_over(member, member, ends)

    new = broker.take_over(member, member, ends)

    assert [grant.is_revoked for grant in old + new] == [True, True, False, False]
    assert mapped_rings(broker) == 1
    broker.assert_stats(connections_opened=4, connections_direct=2, handed_back_shared=2)


def test_a_grant_that_cannot_be_sent_leaves_nobody_waiting(broker):
    deaf, member = broker.join(), broker.join()
    ends = broker.connection()
    assert deaf.offer(ends[0]) == 0
    deaf.control.shutdown(socket.SHUT_RD)
    assert member.offer(ends[1]) == NOT_NOW and not member.take_grants()

    ends = broker.connection()
    assert member.offer(ends[0]) == 0
    deaf.offer(ends[1])

    wait_for(lambda: broker.host.stats()["connections_opened"], "the grant")
    (grant,) = member.take_grants()
    assert grant.is_revoked
    broker.assert_stats(connections_opened=1, handed_back_peer=1)


def test_a_flood_of_offers_harms_only_its_user_and_expires(broker):
    flooder, honest = broker.join(USER), broker.join(OTHER_USER)
    listener = broker.socket()
    listener.bind(("127.0.0.1", 7001))
    listener.listen()
    results = []
    with broker.host.entered():
        # Offers expire meanwhile on a slow machine, so it may take more than the limit.
        while NOT_NOW not in results[-1:] and len(results) < 4 * OFFERS_PER_USER:
            with socket.create_connection(("127.0.0.1", 7001)) as client, listener.accept()[0]:
                results.append(flooder.offer(client))

    broker.take_over(honest, honest)
    stats = broker.host.stats()
    assert stats["direct_offers_waiting"] <= OFFERS_PER_USER <= results.count(0)
    assert stats["kernel_at_limit"] == results.count(NOT_NOW)
    wait_for(lambda: broker.host.stats()["direct_offers_expired"], "an offer to expire")
    flooder.control.close()
    broker.host.daemon.wait_for_stats(direct_offers_waiting=0)


def test_a_drain_revokes_and_hangs_up_and_resume_lets_members_join(broker):
    daemon = broker.host.daemon
    member, silent, idle = broker.join(), broker.join(), broker.join()
    closing = broker.take_over(member, member)
    grants = broker.take_over(member, silent)
    for grant in closing:
        grant.flags = LEAVING
    grants[0].report(sent=77)

    assert daemon.control("drain").returncode == 0

    assert all(grant.is_revoked for grant in grants)
    assert member.has_ended() and silent.has_ended() and idle.has_ended()
    broker.assert_stats(handed_back_stopping=2, connections_direct=0, tx_bytes=77)
    assert broker.dial().ask(JOIN_DIRECT) == -errno.ESHUTDOWN

    assert daemon.control("resume").returncode == 0
    member = broker.join()
    grants = broker.take_over(member, member)
    daemon.stop()
    assert all(grant.is_revoked for grant in grants)
