/* Data to the peer: segments, the peer's window, probes and the cork. */
#include "tests/unit/rig/scene.h"

/* A fixture in which ten bytes wait for a closed window. */
static int in_zero_window(void **state)
{
	in_closed(state);
	scene.peer.window = 0;
	scene_establish();
	sock_write(scene.sock, 10);
	return 0;
}

TEST_IN(established, a_write_is_cut_into_segments_and_the_last_is_pushed)
{
	sock_write(scene.sock, 2 * MSS + 1);
	EXPECT_SEGMENTS(1, 1, 2);
	assert_false(scene.peer.last.flags & SEG_PSH);
	EXPECT(ACK, 2001, 1, 1);
	assert_true(scene.peer.last.flags & SEG_PSH);
	SEND(ACK, 1, 1501);
	assert_int_equal(sock_unacked(scene.sock), 501);
	SEND(ACK, 1, 2002);
	SILENCE(AGES);
	assert_stat(tx_bytes, 2001);
	assert_int_equal(timers_next(&scene.host->stack.timers), NEVER);
}

TEST_IN(established, an_offloaded_checksum_is_left_for_the_netdev)
{
	scene.host->engine.checksum_offload = true;
	sock_write(scene.sock, 333);
	EXPECT(ACK, 1, 1, 333);
}

TEST_IN(established, chains_that_end_on_a_chunks_edge_continue_and_restart)
{
	uint32_t seq = 1;

	for (int round = 0; round < 6; round++, seq += SMALL_CHUNK) {
		sock_write(scene.sock, SMALL_CHUNK);
		EXPECT_SEGMENTS(seq, 1, 2);
		EXPECT(ACK, seq + 2 * MSS, 1, SMALL_CHUNK - 2 * MSS);
		SEND(ACK, 1, round % 3 == 2 ? seq + SMALL_CHUNK : seq);
	}
}

TEST_IN(established, the_peers_window_limits_what_is_in_flight)
{
	scene.peer.window = 2560;
	SEND(ACK, 1, 1);
	sock_write(scene.sock, 5 * MSS);
	EXPECT_SEGMENTS(1, 1, 2);
	SILENCE(RTT);
	scene.peer.window = 512;
	SEND(ACK, 1, 2001);
	EXPECT(ACK, 2001, 1, 512);
}

TEST_IN(established, an_older_acknowledgement_does_not_change_the_window)
{
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	SEND(ACK, 1, 11);
	scene.peer.window = 0;
	SEND(ACK, 1, 1);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 11, 1, 10);
}

TEST_IN(established, what_a_shrunken_window_dropped_is_sent_again)
{
	sock_write(scene.sock, 3 * MSS);
	EXPECT_SEGMENTS(1, 1, 3);
	scene.peer.window = 0;
	SEND(ACK, 1, 1001);
	host_await_frame(scene.host, SECOND);
	EXPECT(ACK, 1000, 1);
	scene.peer.window = MIB;
	SEND(ACK, 1, 1001);
	EXPECT_SEGMENTS(1001, 1, 2);
	assert_stat(retransmit_timeouts, 0);
}

TEST_IN(zero_window, probes_back_off_until_the_window_opens)
{
	for (int try = 0; try < 5; try++) {
		EXPECT_AFTER(RTO << try, ACK, 0, 1);
		SEND(ACK, 1, 1);
	}
	assert_stat(zero_window_probes, 5);
	scene.peer.window = MIB;
	SEND(ACK, 1, 1);
	EXPECT(ACK, 1, 1, 10);
}

TEST_IN(zero_window, a_long_wait_does_not_count_against_the_data_that_follows)
{
	for (int try = 0; try < 30; try++) {
		host_await_frame(scene.host, MAX_RTO);
		EXPECT(ACK, 0, 1);
		SEND(ACK, 1, 1);
	}
	scene.peer.window = MIB;
	SEND(ACK, 1, 1);
	EXPECT(ACK, 1, 1, 10);
	assert_state(CONN_ESTABLISHED);
	EXPECT_AFTER(RTO, ACK, 1, 1, 10);
}

TEST_IN(zero_window, unanswered_probes_time_out)
{
	host_advance(scene.host, AGES);
	host_discard_frames(scene.host);
	assert_ended(scene.sock, ETIMEDOUT);
}

TEST_IN(zero_window, the_fin_waits_for_the_data)
{
	sock_request(scene.sock, REQUEST_SHUT_WRITE);
	SILENCE(RTT);
	scene.peer.window = MIB;
	SEND(ACK, 1, 1);
	EXPECT(FIN_ACK, 1, 1, 10);
}

TEST_IN(established, a_writer_is_told_when_it_has_the_space_it_asked_for)
{
	struct endpoint *endpoint = scene.sock->endpoint;

	sock_write(scene.sock, 3 * MSS);
	endpoint->space_at = endpoint->tx_consumed + 2 * MSS;
	sock_request(scene.sock, REQUEST_SPACE);
	EXPECT_SEGMENTS(1, 1, 3);
	SEND(ACK, 1, 2000);
	assert_false(sock_take_event(scene.sock));
	SEND(ACK, 1, 2001);
	assert_true(sock_take_event(scene.sock));
	assert_false(endpoint->requests & REQUEST_SPACE);
	assert_int_equal(endpoint->space_grants, 1);
}

TEST_IN(established, a_cork_holds_a_short_segment_until_it_is_pulled)
{
	sock_request(scene.sock, REQUEST_CORK);
	sock_write(scene.sock, MSS + 10);
	EXPECT(ACK, 1, 1, MSS);
	SILENCE(RTT);
	scene.sock->endpoint->requests &= ~REQUEST_CORK;
	sock_kick(scene.sock);
	EXPECT(ACK, MSS + 1, 1, 10);
}

TEST_IN(established, a_cork_holds_for_200_ms_at_most)
{
	sock_request(scene.sock, REQUEST_CORK);
	sock_write(scene.sock, 10);
	EXPECT_AFTER(200 * MILLISECOND, ACK, 1, 1, 10);
	assert_stat(retransmit_timeouts, 0);
}

TEST_IN(established, a_stalled_netdev_loses_nothing_and_lets_the_fast_path_sleep)
{
	scene.host->netdev_stalled = true;
	sock_write(scene.sock, 3 * MSS);
	SEND(ACK, 1, 1, 10);
	SILENCE(RTT);
	scene.host->netdev_stalled = false;
	EXPECT_SEGMENTS(1, 11, 3);
}

/* The peer has all that we sent, so it accepts a reset only at snd_nxt. */
TEST_IN(established, a_window_that_shrinks_by_rounding_does_not_move_a_reset)
{
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 1, 1, MSS);
	scene.peer.window = MSS - 10;
	SEND(ACK, 1, 11, 1);
	sock_close(scene.sock);
	EXPECT(RST_ACK, MSS + 1, 2);
}
