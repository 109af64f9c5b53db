/* Lost segments, and peers that have gone silent. */
#include "tests/unit/rig/scene.h"

static int in_flight(void **state)
{
	in_established(state);
	sock_write(scene.sock, 10 * MSS);
	EXPECT_SEGMENTS(1, 1, 10);
	return 0;
}

static void send_duplicates(uint32_t ack, int count)
{
	while (count--)
		SEND(ACK, 1, ack);
}

TEST_IN(flight, the_third_duplicate_resends_the_first_segment_once)
{
	send_duplicates(1, 2);
	SILENCE(0);
	send_duplicates(1, 1);
	EXPECT(ACK, 1, 1, MSS);
	send_duplicates(1, 6);
	SEND(ACK, 1, 10001);
	SILENCE(AGES);
	assert_stat(fast_retransmits, 1);
	assert_stat(tx_bytes, 10000);
	assert_int_equal(sock_info(scene.sock).tcpi_snd_cwnd, 7);
}

TEST_IN(established, short_segments_are_resent_on_duplicates_too)
{
	for (uint32_t seq = 1; seq < 50; seq += 10) {
		sock_write(scene.sock, 10);
		EXPECT(ACK, seq, 1, 10);
	}
	send_duplicates(1, 3);
	EXPECT(ACK, 1, 1, 50);
}

TEST_IN(flight, window_updates_and_data_are_not_duplicates)
{
	for (uint32_t i = 0; i < 4; i++) {
		scene.peer.window += KIB;
		SEND(ACK, 1 + i, 1);
		SEND(ACK, 1 + i, 1, 1);
	}
	SILENCE(0);
}

TEST_IN(flight, each_early_duplicate_lets_one_new_segment_out)
{
	sock_write(scene.sock, 10 * MSS);
	for (uint32_t i = 0; i < 2; i++) {
		SILENCE(0);
		send_duplicates(1, 1);
		EXPECT(ACK, 10001 + i * MSS, 1, MSS);
	}
}

TEST_IN(flight, a_partial_acknowledgement_resends_the_next_hole)
{
	send_duplicates(1, 8);
	EXPECT(ACK, 1, 1, MSS);
	SEND(ACK, 1, 4001);
	EXPECT(ACK, 4001, 1, MSS);
	SEND(ACK, 1, 10001);
	SILENCE(AGES);
	assert_int_equal(sock_info(scene.sock).tcpi_snd_cwnd, 7);
}

TEST_IN(flight, a_lost_retransmission_is_left_to_the_timer)
{
	send_duplicates(1, 9);
	EXPECT(ACK, 1, 1, MSS);
	EXPECT_AFTER(RTO, ACK, 1, 1, MSS);
	assert_int_equal(sock_info(scene.sock).tcpi_snd_ssthresh, 7);
}

TEST_IN(flight, a_time_out_starts_again_from_one_segment)
{
	EXPECT_AFTER(RTO, ACK, 1, 1, MSS);
	SILENCE(RTT);
	SEND(ACK, 1, 1001);
	EXPECT_SEGMENTS(1001, 1, 2);
	SILENCE(RTT);
	/* The peer already had some of the later segments. */
	SEND(ACK, 1, 8001);
	EXPECT_SEGMENTS(8001, 1, 2);
	assert_stat(retransmit_timeouts, 1);
}

TEST_IN(established, an_acknowledgement_beyond_what_was_resent_leaves_no_cursor_behind)
{
	sock_write(scene.sock, 7 * MSS);
	EXPECT_SEGMENTS(1, 1, 7);
	EXPECT_AFTER(RTO, ACK, 1, 1, MSS);
	scene.peer.window = 0;
	SEND(ACK, 1, 6001);
	/* This frees the chunks that were acknowledged. */
	sock_write(scene.sock, MSS);
	scene.peer.window = MIB;
	SEND(ACK, 1, 6001);
	EXPECT_SEGMENTS(6001, 1, 2);
}

TEST_IN(flight, progress_restarts_the_timer)
{
	SILENCE(RTT);
	SEND(ACK, 1, 1001);
	SILENCE(RTO - 1);
	SEND(ACK, 1, 2001);
	EXPECT_AFTER(RTO, ACK, 2001, 1, MSS);
}

TEST_IN(flight, the_echo_of_a_retransmission_ends_the_back_off)
{
	for (int try = 0; try < 3; try++)
		EXPECT_AFTER(RTO << try, ACK, 1, 1, MSS);
	SILENCE(RTT);
	SEND(ACK, 1, 9001);
	EXPECT(ACK, 9001, 1, MSS);
	EXPECT_AFTER(RTO, ACK, 9001, 1, MSS);
	assert_int_equal(sock_info(scene.sock).tcpi_rtt, RTT);
}

TEST_IN(flight, the_time_out_follows_the_round_trip)
{
	struct tcp_info info;

	SILENCE(RTT + 160 * MILLISECOND);
	SEND(ACK, 1, 10001);
	info = sock_info(scene.sock);
	assert_int_equal(info.tcpi_rtt, RTT + 20 * MILLISECOND);
	assert_int_equal(info.tcpi_rttvar, (3 * RTT / 2 + 160 * MILLISECOND) / 4);
	assert_int_equal(info.tcpi_rto, info.tcpi_rtt + MIN_RTO);
}

TEST_IN(flight, retransmissions_back_off_and_end_after_a_quarter_of_an_hour)
{
	for (int try = 0; try < 15; try++)
		EXPECT_AFTER(min_of(RTO << try, MAX_RTO), ACK, 1, 1, MSS);
	EXPECT_AFTER(MAX_RTO, RST_ACK, 10001, 1);
	assert_ended(scene.sock, ETIMEDOUT);
	assert_stat(connections_timed_out, 1);
}

TEST_IN(flight, a_user_timeout_ends_retransmissions_sooner)
{
	scene.sock->endpoint->settings.user_timeout_ms = 300;
	sock_post(scene.sock);
	EXPECT_AFTER(RTO, ACK, 1, 1, MSS);
	EXPECT_AFTER(300 * MILLISECOND - RTO, RST_ACK, 10001, 1);
	assert_ended(scene.sock, ETIMEDOUT);
}

static int in_keepalive(void **state)
{
	in_closed(state);
	scene.app->settings = (struct tcp_settings){
		.keepalive = 1, .keep_idle_s = 80, .keep_interval_s = 30, .keep_count = 3
	};
	scene_establish();
	return 0;
}

TEST_IN(keepalive, unanswered_probes_end_the_connection)
{
	EXPECT_AFTER(80 * SECOND, ACK, 0, 1);
	EXPECT_AFTER(30 * SECOND, ACK, 0, 1);
	EXPECT_AFTER(30 * SECOND, ACK, 0, 1);
	EXPECT_AFTER(30 * SECOND, RST_ACK, 1, 1);
	assert_ended(scene.sock, ETIMEDOUT);
	assert_stat(keepalive_probes, 3);
}

/* The slow path sees no segments, so a probe may be late by an eighth of the idle time. */
TEST_IN(keepalive, the_idle_time_counts_from_the_last_segment)
{
	SILENCE(SECOND);
	for (int i = 0; i < 5; i++) {
		SEND(ACK, 1, 1);
		assert_in_range(host_await_frame(scene.host, AGES), 80 * SECOND, 90 * SECOND);
		EXPECT(ACK, 0, 1);
	}
}

TEST_IN(established, keep_alive_has_linuxs_defaults)
{
	scene.sock->endpoint->settings = (struct tcp_settings){ .keepalive = 1 };
	sock_post(scene.sock);
	SILENCE(7200 * SECOND - 75 * SECOND);
	for (int i = 0; i < 9; i++)
		EXPECT_AFTER(75 * SECOND, ACK, 0, 1);
	EXPECT_AFTER(75 * SECOND, RST_ACK, 1, 1);
}

TEST_IN(established, the_peers_keep_alive_is_answered)
{
	for (uint32_t length = 0; length < 2; length++) {
		SEND(ACK, 0, 1, length);
		EXPECT(ACK, 1, 1);
	}
	assert_int_equal(sock_unread(scene.sock), 0);
}
