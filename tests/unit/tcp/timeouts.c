/* The retransmission timer when the round trip changes, and time-outs that prove needless. */
#include "tests/unit/rig/scene.h"

#define LONG_RTT (400 * MILLISECOND)
#define NO_TIMESTAMPS (OPTION_MSS | OPTION_SCALE)
#define PROBE_TIME (2 * RTT + 2 * MILLISECOND)

/* The timestamp of the first copies. The scripted peer echoes that of the last segment it saw. */
static uint32_t first_timestamp;

static void send_window(uint8_t options, uint32_t queued)
{
	scene.peer.options = options;
	scene.peer.mss = MSS + (options & OPTION_TIMESTAMP ? TIMESTAMP_BYTES : 0);
	/* Turn the tail loss probe off, so that the RTO is the first thing to happen. */
	scene.host->stack.sysctls.tcp_early_retrans = 0;
	scene_establish();
	sock_write(scene.sock, queued * MSS);
	EXPECT_SEGMENTS(1, 1, min_of(queued, 10u));
	first_timestamp = scene.peer.last.ts_value;
}

static void time_out(uint8_t options, uint32_t queued)
{
	send_window(options, queued);
	EXPECT_AFTER(RTO, ACK, 1, 1, MSS);
	SILENCE(LONG_RTT - RTO);
}

static void assert_window(uint32_t cwnd, bool cut)
{
	struct tcp_info info = sock_info(scene.sock);

	assert_int_equal(info.tcpi_snd_cwnd, cwnd);
	assert_int_equal(info.tcpi_snd_ssthresh, cut ? 7 : INT32_MAX);
}

TEST_IN(closed, without_timestamps_the_back_off_lasts_until_a_new_segment_is_timed)
{
	time_out(NO_TIMESTAMPS, 1);
	SEND(ACK, 1, 1001);
	assert_int_equal(sock_info(scene.sock).tcpi_rtt, RTT);
	assert_int_equal(sock_info(scene.sock).tcpi_rto, 2 * RTO);
	for (uint32_t seq = 1001; seq < 5001; seq += MSS) {
		sock_write(scene.sock, MSS);
		EXPECT(ACK, seq, 1, MSS);
		SILENCE(LONG_RTT);
		SEND(ACK, 1, seq + MSS);
		assert_int_equal(sock_info(scene.sock).tcpi_backoff, 0);
	}
}

TEST_IN(closed, a_timestamp_gives_the_round_trip_of_a_resent_segment)
{
	time_out(ALL_OPTIONS, 1);
	scene.peer.last.ts_value = first_timestamp;
	SEND(ACK, 1, 1001);
	assert_int_equal(sock_info(scene.sock).tcpi_rtt, (7 * RTT + LONG_RTT) / 8);
	assert_in_range(sock_info(scene.sock).tcpi_rto, LONG_RTT, 500 * MILLISECOND);
}

TEST_IN(closed, an_echo_from_the_future_gives_no_round_trip)
{
	time_out(ALL_OPTIONS, 1);
	scene.peer.last.ts_value += 1000;
	SEND(ACK, 1, 1001);
	assert_int_equal(sock_info(scene.sock).tcpi_rtt, RTT);
}

TEST_IN(closed, a_fin_waits_for_the_backed_off_timer_too)
{
	time_out(NO_TIMESTAMPS, 1);
	SEND(ACK, 1, 1001);
	sock_request(scene.sock, REQUEST_SHUT_WRITE);
	EXPECT(FIN_ACK, 1001, 1);
	EXPECT_AFTER(2 * RTO, FIN_ACK, 1001, 1);
}

TEST_IN(closed, a_zero_window_probe_waits_for_the_backed_off_timer)
{
	time_out(NO_TIMESTAMPS, 1);
	scene.peer.window = 0;
	SEND(ACK, 1, 1001);
	sock_write(scene.sock, MSS);
	EXPECT_AFTER(2 * RTO, ACK, 1000, 1);
	EXPECT_AFTER(4 * RTO, ACK, 1000, 1);
}

TEST_IN(closed, an_echo_of_the_first_copy_undoes_the_time_out)
{
	time_out(ALL_OPTIONS, 20);
	scene.peer.last.ts_value = first_timestamp;
	SEND(ACK, 1, 1001);
	EXPECT_SEGMENTS(10001, 1, 2);
	assert_window(11, false);
	assert_stat(spurious_timeouts, 1);
}

TEST_IN(closed, an_echo_of_the_retransmission_undoes_nothing)
{
	time_out(ALL_OPTIONS, 20);
	SEND(ACK, 1, 3001);
	EXPECT_SEGMENTS(3001, 1, 2);
	assert_window(2, true);
	assert_stat(spurious_timeouts, 0);
}

TEST_IN(closed, several_time_outs_in_a_row_are_undone_together)
{
	time_out(ALL_OPTIONS, 10);
	EXPECT_AFTER(3 * RTO - LONG_RTT, ACK, 1, 1, MSS);
	EXPECT_AFTER(4 * RTO, ACK, 1, 1, MSS);
	scene.peer.last.ts_value = first_timestamp;
	SEND(ACK, 1, 1001);
	assert_window(11, false);
}

TEST_IN(closed, a_loss_among_the_late_segments_is_still_repaired)
{
	time_out(ALL_OPTIONS, 10);
	scene.peer.last.ts_value = first_timestamp;
	SEND(ACK, 1, 1001);
	SEND(ACK, 1, 1001, 0, { { 2001, 10001 } });
	EXPECT(ACK, 1001, 1, MSS);
	assert_window(7, true);
}

static int in_frto(void **state)
{
	in_closed(state);
	time_out(NO_TIMESTAMPS, 20);
	SEND(ACK, 1, 1001);
	EXPECT_SEGMENTS(10001, 1, 2);
	SILENCE(0);
	return 0;
}

TEST_IN(frto, a_second_acknowledgement_of_new_bytes_undoes_the_time_out)
{
	SEND(ACK, 1, 2001);
	EXPECT(ACK, 12001, 1, MSS);
	assert_window(11, false);
	assert_stat(spurious_timeouts, 1);
}

TEST_IN(frto, a_duplicate_resumes_the_retransmissions)
{
	SEND(ACK, 1, 1001);
	assert_int_equal(sock_info(scene.sock).tcpi_total_retrans, 2);
	EXPECT(ACK, 1001, 1, MSS);
	assert_stat(spurious_timeouts, 0);
}

TEST_IN(frto, another_time_out_resumes_the_retransmissions)
{
	EXPECT_AFTER(2 * RTO, ACK, 1001, 1, MSS);
}

TEST_IN(closed, with_no_new_data_an_ack_that_comes_too_soon_undoes_the_time_out)
{
	time_out(NO_TIMESTAMPS, 10);
	SEND(ACK, 1, 1001);
	EXPECT_SEGMENTS(1001, 1, 2);
	SILENCE(RTT / 2);
	SEND(ACK, 1, 2001);
	assert_stat(spurious_timeouts, 1);
}

TEST_IN(closed, with_no_new_data_an_ack_after_a_round_trip_undoes_nothing)
{
	time_out(NO_TIMESTAMPS, 10);
	SEND(ACK, 1, 1001);
	EXPECT_SEGMENTS(1001, 1, 2);
	SILENCE(RTT);
	SEND(ACK, 1, 2001);
	EXPECT_SEGMENTS(3001, 1, 2);
	assert_stat(spurious_timeouts, 0);
}

TEST_IN(closed, with_sack_one_ack_beyond_the_retransmission_undoes_the_time_out)
{
	time_out(NO_TIMESTAMPS | OPTION_SACK, 10);
	SEND(ACK, 1, 2001);
	assert_window(12, false);
}

TEST_IN(closed, frto_undoes_nothing_once_the_peer_has_reported_a_gap)
{
	time_out(NO_TIMESTAMPS | OPTION_SACK, 10);
	SEND(ACK, 1, 1, 0, { { 1001, 2001 } });
	SEND(ACK, 1, 2001);
	EXPECT_SEGMENTS(2001, 1, 2);
	assert_window(2, true);
}

TEST_IN(closed, frto_undoes_nothing_if_tcp_frto_is_off)
{
	scene.host->stack.sysctls.tcp_frto = 0;
	time_out(NO_TIMESTAMPS | OPTION_SACK, 10);
	SEND(ACK, 1, 2001);
	EXPECT_SEGMENTS(2001, 1, 2);
}

TEST_IN(closed, a_duplicate_sack_undoes_the_time_out_of_a_lone_segment)
{
	time_out(NO_TIMESTAMPS | OPTION_SACK, 1);
	SEND(ACK, 1, 1001);
	assert_window(1, true);
	SEND(ACK, 1, 1001, 0, { { 1, 1001 } });
	assert_window(10, false);
}

TEST_IN(closed, a_recovery_is_undone_once_every_retransmission_was_a_duplicate)
{
	send_window(ALL_OPTIONS, 10);
	SILENCE(RTT);
	SEND(ACK, 1, 1, 0, { { 2001, 10001 } });
	EXPECT_SEGMENTS(1, 1, 2);
	SEND(ACK, 1, 10001);
	SEND(ACK, 1, 10001, 0, { { 1, 1001 } });
	assert_window(7, true);
	SEND(ACK, 1, 10001, 0, { { 1001, 2001 } });
	assert_window(10, false);
	assert_stat(spurious_recoveries, 1);
}

TEST_IN(closed, duplicates_that_needless_retransmissions_cause_start_no_recovery)
{
	scene.host->stack.sysctls.tcp_frto = 0;
	time_out(NO_TIMESTAMPS, 20);
	for (uint32_t ack = 1001; ack <= 10001; ack += MSS)
		SEND(ACK, 1, ack);
	host_discard_frames(scene.host);
	for (int i = 0; i < 9; i++)
		SEND(ACK, 1, 10001);
	assert_stat(fast_retransmits, 0);
}

TEST_IN(closed, a_needless_tail_probe_costs_nothing_without_duplicate_sack_either)
{
	scene.peer.options = ALL_OPTIONS;
	scene_establish();
	sock_write(scene.sock, 2 * MSS);
	EXPECT_SEGMENTS(1, 1, 2);
	EXPECT_AFTER(PROBE_TIME, ACK, 1001, 1, MSS);
	SEND(ACK, 1, 2001);
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 2001, 1, MSS);
	SEND(ACK, 1, 2001);
	SEND(ACK, 1, 3001);
	assert_window(10, false);
}

TEST_IN(syn_sent, a_handshake_longer_than_its_timer_is_measured_by_timestamp)
{
	first_timestamp = scene.peer.last.ts_value;
	EXPECT_AFTER(INITIAL_RTO, SYN);
	SILENCE(LONG_RTT);
	scene.peer.last.ts_value = first_timestamp;
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	assert_int_equal(sock_info(scene.sock).tcpi_rtt, INITIAL_RTO + LONG_RTT);
}

TEST_IN(syn_received, a_lost_syn_ack_does_not_pass_for_a_long_round_trip)
{
	SILENCE(LONG_RTT);
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	SILENCE(RTT);
	SEND(ACK, 1, 1);
	assert_int_equal(sock_info(sock_accept(scene.listener)).tcpi_rtt, RTT);
}
