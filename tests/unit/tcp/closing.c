/* From the first FIN, or a reset, to the end of TIME_WAIT. */
#include "tests/unit/rig/scene.h"

TEST_IN(established, close_sends_the_rest_and_then_a_fin)
{
	scene.host->netdev_stalled = true;
	sock_write(scene.sock, MSS + 10);
	sock_close(scene.sock);
	SILENCE(0);
	scene.host->netdev_stalled = false;
	EXPECT(ACK, 1, 1, MSS);
	EXPECT(FIN_ACK, MSS + 1, 1, 10);
	SEND(FIN_ACK, 1, MSS + 12);
	EXPECT(ACK, MSS + 12, 2);
	assert_int_equal(ids_in_use(&scene.host->stack.flows), 0);
	SILENCE(HOST_TIME_WAIT);
	host_assert_empty(scene.host);
}

TEST_IN(established, close_with_unread_data_resets)
{
	SEND(ACK, 1, 1, 10);
	sock_close(scene.sock);
	EXPECT(RST_ACK, 1, 11);
	host_assert_empty(scene.host);
}

TEST_IN(established, close_without_lingering_resets_after_what_was_written)
{
	scene.sock->endpoint->settings.reset_on_close = true;
	sock_write(scene.sock, 10);
	sock_close(scene.sock);
	EXPECT(ACK, 1, 1, 10);
	EXPECT(RST_ACK, 11, 1);
	host_assert_empty(scene.host);
}

TEST_IN(established, data_after_close_is_reset)
{
	sock_close(scene.sock);
	EXPECT(FIN_ACK, 1, 1);
	SEND(ACK, 1, 2, 10);
	EXPECT(RST_ACK, 2, 1);
	host_assert_empty(scene.host);
}

TEST_IN(established, a_fin_beyond_a_gap_ends_the_stream_when_that_is_filled)
{
	SEND(FIN_ACK, 11, 1, 10);
	host_discard_frames(scene.host);
	assert_false(sock_has(scene.sock, STATUS_PEER_FIN));
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 22);
	assert_int_equal(sock_read(scene.sock, MIB), 20);
}

TEST_IN(established, a_reset_keeps_unread_data)
{
	SEND(ACK, 1, 1, 10);
	sock_take_event(scene.sock);
	SEND(RST, 11);
	assert_true(sock_take_event(scene.sock));
	assert_ended(scene.sock, ECONNRESET);
	assert_int_equal(sock_read(scene.sock, MIB), 10);
	assert_stat(connections_reset, 1);
	SILENCE(AGES);
}

TEST_IN(established, an_inexact_reset_or_a_syn_is_challenged)
{
	SEND(RST, 100);
	EXPECT(ACK, 1, 1);
	SEND(SYN, 100);
	SILENCE(CHALLENGE_INTERVAL);
	SEND(SYN, 100);
	EXPECT(ACK, 1, 1);
	assert_stat(dropped_rate_limit, 1);
	SEND(RST, 10 * MIB);
	SEND(RST, 0);
	assert_state(CONN_ESTABLISHED);
}

TEST_IN(fin_wait_1, a_lost_fin_is_repeated)
{
	EXPECT_AFTER(RTO, FIN_ACK, 1, 1);
	EXPECT_AFTER(2 * RTO, FIN_ACK, 1, 1);
	SEND(ACK, 1, 2);
	SILENCE(AGES);
	assert_state(CONN_FIN_WAIT_2);
}

TEST_IN(fin_wait_1, a_lingering_program_hears_that_the_fin_arrived)
{
	sock_take_event(scene.sock);
	SEND(ACK, 1, 2);
	assert_true(sock_has(scene.sock, STATUS_FIN_ACKED));
	assert_true(sock_take_event(scene.sock));
}

TEST_IN(fin_wait_1, an_orphan_gives_up_on_a_silent_peer)
{
	sock_close(scene.sock);
	host_advance(scene.host, 108 * SECOND);
	host_discard_frames(scene.host);
	host_assert_empty(scene.host);
}

TEST_IN(fin_wait_2, a_half_closed_connection_still_receives)
{
	SILENCE(AGES);
	SEND(FIN_ACK, 1, 2, 100);
	EXPECT(ACK, 2, 102);
	assert_ended(scene.sock, 0);
	SILENCE(AGES);
	assert_int_equal(sock_read(scene.sock, MIB), 100);
}

TEST_IN(fin_wait_2, data_after_both_shutdowns_is_reset)
{
	sock_request(scene.sock, REQUEST_SHUT_READ);
	SILENCE(0);
	SEND(ACK, 1, 2, 10);
	EXPECT(RST_ACK, 2, 1);
	assert_ended(scene.sock, ECONNRESET);
}

TEST_IN(fin_wait_2, an_orphan_waits_a_minute_for_the_peers_fin)
{
	sock_close(scene.sock);
	SILENCE(60 * SECOND - 1);
	assert_stat(connections, 1);
	SILENCE(1);
	host_assert_empty(scene.host);
}

TEST_IN(closing, a_simultaneous_close_ends_in_time_wait)
{
	EXPECT_AFTER(RTO, FIN_ACK, 1, 2);
	SEND(ACK, 2, 2);
	assert_ended(scene.sock, 0);
	assert_stat(connections_time_wait, 1);
}

TEST_IN(close_wait, a_half_closed_connection_still_sends)
{
	assert_true(sock_take_event(scene.sock));
	assert_int_equal(scene.sock->endpoint->status, STATUS_CONNECTED | STATUS_PEER_FIN);
	sock_write(scene.sock, 100);
	EXPECT(ACK, 1, 2, 100);
	SEND(ACK, 2, 101);
	assert_int_equal(sock_unacked(scene.sock), 0);
	SILENCE(AGES);
}

TEST_IN(close_wait, nothing_is_taken_after_the_fin)
{
	SEND(FIN_ACK, 1, 1);
	EXPECT(ACK, 1, 2);
	SEND(ACK, 2, 1, 10);
	EXPECT(ACK, 1, 2);
	assert_int_equal(sock_unread(scene.sock), 0);
}

TEST_IN(close_wait, a_reset_is_a_broken_pipe)
{
	SEND(RST, 2);
	assert_ended(scene.sock, EPIPE);
}

TEST_IN(last_ack, the_last_ack_ends_it_without_time_wait)
{
	EXPECT_AFTER(RTO, FIN_ACK, 1, 2);
	SEND(ACK, 2, 2);
	assert_ended(scene.sock, 0);
	sock_close(scene.sock);
	SILENCE(0);
	host_assert_empty(scene.host);
}

TEST_IN(time_wait, a_repeated_fin_is_acknowledged_and_restarts_the_wait)
{
	sock_close(scene.sock);
	SILENCE(HOST_TIME_WAIT - 1);
	SEND(FIN_ACK, 1, 2);
	EXPECT(ACK, 2, 2);
	SILENCE(HOST_TIME_WAIT - 1);
	assert_stat(connections_time_wait, 1);
	SILENCE(1);
	host_assert_empty(scene.host);
}

TEST_IN(time_wait, a_client_whose_syn_seems_old_gets_in_after_its_reset)
{
	scene.peer.isn += 1000;
	scene.peer.ts_value -= 100;
	SEND(SYN);
	EXPECT(ACK, 2, 2 - 1000);
	scene.peer.options = 0;
	SEND(RST, 2 - 1000);
	scene_handshake(&scene.peer);
	assert_non_null(sock_accept(scene.listener));
}

TEST_IN(time_wait, only_an_exact_reset_ends_it)
{
	SEND(RST, 3);
	assert_stat(connections_time_wait, 1);
}

TEST_IN(time_wait, with_tcp_rfc1337_a_reset_or_an_old_syn_does_not_end_it)
{
	scene.host->stack.sysctls.tcp_rfc1337 = 1;
	SEND(RST, 2);
	SEND(ACK, 2, 2);
	SILENCE(0);
	SEND(SYN);
	EXPECT(ACK, 2, 2);
	assert_stat(connections_time_wait, 1);
}

TEST_IN(time_wait, a_newer_syn_opens_a_new_connection)
{
	uint32_t old_isn = scene.peer.host_isn;

	scene.peer.isn += 1000;
	scene_handshake(&scene.peer);
	assert_true(seq_after(scene.peer.host_isn, old_isn + 2));
	assert_non_null(sock_accept(scene.listener));
	assert_stat(connections_time_wait, 0);
}

TEST_IN(time_wait, a_newer_syn_also_ends_it_after_close)
{
	sock_close(scene.sock);
	SEND(SYN);
	EXPECT(ACK, 2, 2);
	scene.peer.isn += 1000;
	scene_handshake(&scene.peer);
	assert_non_null(sock_accept(scene.listener));
	assert_stat(connections_time_wait, 0);
	assert_stat(connections, 1);
}

TEST_IN(time_wait, it_ends_on_time_while_the_program_keeps_the_socket)
{
	SILENCE(HOST_TIME_WAIT - 1);
	assert_stat(connections_time_wait, 1);
	SILENCE(1);
	assert_stat(connections, 0);
	sock_close(scene.sock);
	SILENCE(0);
	host_assert_empty(scene.host);
}

TEST_IN(syn_sent, the_port_stays_reserved_through_time_wait)
{
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	sock_close(scene.sock);
	EXPECT(FIN_ACK, 1, 1);
	SEND(FIN_ACK, 1, 2);
	EXPECT(ACK, 2, 2);
	SILENCE(HOST_TIME_WAIT - 1);
	assert_int_equal(scene.host->reserved_ports, 1);
	assert_true(stack_shed_port(&scene.host->stack));
	assert_false(stack_shed_port(&scene.host->stack));
	host_assert_empty(scene.host);
}
