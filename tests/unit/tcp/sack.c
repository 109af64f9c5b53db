/* Selective acknowledgements in both directions, loss detection by time, and ECN. */
#include "tests/unit/rig/scene.h"

#define PROBE_TIME (2 * RTT + 2 * MILLISECOND)

static int in_sack(void **state)
{
	in_closed(state);
	scene.peer.options = ALL_OPTIONS;
	scene_establish();
	return 0;
}

static int in_flight(void **state)
{
	in_sack(state);
	sock_write(scene.sock, 10 * MSS);
	EXPECT_SEGMENTS(1, 1, 10);
	SILENCE(RTT);
	return 0;
}

#define SEND_SACK(ack, ...) SEND(ACK, 1, ack, 0, { __VA_ARGS__ })
#define EXPECT_SACK(ack, ...) EXPECT(ACK, 1, ack, 0, { __VA_ARGS__ })

TEST_IN(sack, the_latest_interval_is_reported_first)
{
	SEND(ACK, 11, 1, 10);
	EXPECT_SACK(1, { 11, 21 });
	SEND(ACK, 31, 1, 10);
	EXPECT_SACK(1, { 31, 41 }, { 11, 21 });
	SEND(ACK, 51, 1, 10);
	EXPECT_SACK(1, { 51, 61 }, { 31, 41 }, { 11, 21 });
	SEND(ACK, 71, 1, 10);
	EXPECT_SACK(1, { 71, 81 }, { 51, 61 }, { 31, 41 });
	SEND(ACK, 21, 1, 10);
	EXPECT_SACK(1, { 11, 41 }, { 71, 81 }, { 51, 61 });
	SEND(ACK, 1, 1, 10);
	EXPECT_SACK(41, { 51, 61 }, { 71, 81 });
}

TEST_IN(sack, a_duplicate_is_reported_once)
{
	SEND(ACK, 1, 1, 10);
	SEND(ACK, 21, 1, 10);
	EXPECT_SACK(11, { 21, 31 });
	SEND(ACK, 1, 1, 5);
	EXPECT_SACK(11, { 1, 6 }, { 21, 31 });
	SEND(ACK, 23, 1, 5);
	EXPECT_SACK(11, { 23, 28 }, { 21, 31 });
	SEND(ACK, 11, 1, 10);
	EXPECT(ACK, 1, 31);
}

TEST_IN(flight, every_hole_is_resent_in_one_round_trip)
{
	SEND_SACK(1, { 7001, 10001 }, { 4001, 6001 }, { 1001, 3001 });
	EXPECT(ACK, 1, 1, MSS);
	EXPECT(ACK, 3001, 1, MSS);
	EXPECT(ACK, 6001, 1, MSS);
	SILENCE(RTT);
	SEND(ACK, 1, 10001);
	SILENCE(AGES);
	assert_int_equal(sock_info(scene.sock).tcpi_snd_cwnd, 7);
}

TEST_IN(flight, one_overtaking_segment_is_enough_after_a_quarter_round_trip)
{
	SEND_SACK(8001, { 9001, 10001 });
	EXPECT_AFTER(RTT / 4, ACK, 8001, 1, MSS);
}

TEST_IN(flight, brief_reordering_costs_nothing_and_is_remembered)
{
	SEND_SACK(1, { 1001, 2001 });
	SILENCE(RTT / 8);
	SEND(ACK, 1, 2001);
	/* After reordering, three SACKed segments no longer prove a loss. */
	SEND_SACK(2001, { 3001, 9001 });
	SILENCE(RTT / 8);
	SEND(ACK, 1, 10001);
	SILENCE(AGES);
	assert_int_equal(sock_info(scene.sock).tcpi_total_retrans, 0);
}

TEST_IN(flight, a_lost_retransmission_is_found_by_later_data)
{
	SEND_SACK(1, { 1001, 10001 });
	EXPECT(ACK, 1, 1, MSS);
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 10001, 1, MSS);
	SILENCE(RTT);
	SEND_SACK(1, { 1001, 11001 });
	EXPECT(ACK, 1, 1, MSS);
	assert_stat(retransmit_timeouts, 0);
}

TEST_IN(flight, a_lost_retransmission_is_found_by_a_later_one)
{
	SEND_SACK(1, { 2001, 10001 });
	EXPECT_SEGMENTS(1, 1, 2);
	SILENCE(RTT);
	SEND_SACK(1, { 1001, 10001 });
	EXPECT(ACK, 1, 1, MSS);
}

TEST_IN(flight, a_lost_tail_is_probed_for_once)
{
	SEND(ACK, 1, 7001);
	EXPECT_AFTER(PROBE_TIME, ACK, 9001, 1, MSS);
	EXPECT_AFTER(RTO - PROBE_TIME, ACK, 7001, 1, MSS);
	assert_stat(tail_probes, 1);
}

TEST_IN(flight, the_answer_to_a_probe_repairs_the_tail)
{
	SEND(ACK, 1, 7001);
	EXPECT_AFTER(PROBE_TIME, ACK, 9001, 1, MSS);
	SILENCE(RTT);
	SEND_SACK(7001, { 9001, 10001 });
	EXPECT_AFTER(RTT / 4, ACK, 7001, 1, MSS);
	EXPECT(ACK, 8001, 1, MSS);
}

TEST_IN(flight, a_probe_is_new_data_if_there_is_some)
{
	sock_write(scene.sock, 5 * MSS);
	EXPECT_AFTER(PROBE_TIME - RTT, ACK, 10001, 1, MSS);
}

TEST_IN(flight, bytes_that_the_peer_drops_again_are_resent)
{
	SEND_SACK(1, { 1001, 10001 });
	EXPECT(ACK, 1, 1, MSS);
	SEND(ACK, 1, 8001);
	EXPECT_SEGMENTS(8001, 1, 2);
}

TEST_IN(flight, impossible_blocks_are_ignored)
{
	SEND_SACK(1, { 5001, 20001 }, { 9001, 3001 }, { 1, 9001 });
	SEND(ACK, 1, 10001);
	SILENCE(AGES);
}

TEST_IN(flight, more_holes_than_the_scoreboard_holds_lose_nothing)
{
	uint32_t acked = 1, resent = 0;

	for (uint32_t at = 11; at < 10001; at += 20)
		SEND_SACK(1, { at, at + 10 });
	/* This peer keeps only what comes in order, so every hole must be resent. */
	while (acked < 9991 && host_await_frame(scene.host, RTO - RTT) < RTO - RTT) {
		list_for_each(frame, &scene.host->sent, struct frame, link) {
			const struct mac mac = station_mac(PEER_STATION);
			struct segment got;

			require(wire_parse(frame->bytes, frame->length, &mac, CHECKSUM_UNCHECKED,
					   &got) == WIRE_TCP);
			got.seq -= scene.peer.host_isn;
			resent += got.length;
			if (got.seq <= acked)
				acked = max_of(acked, (got.seq + got.length + 18) / 20 * 20 + 1);
		}
		host_discard_frames(scene.host);
		SEND(ACK, 1, acked);
	}
	assert_int_equal(acked, 10001);
	assert_in_range(resent, 5000, 20000);
	assert_stat(retransmit_timeouts, 0);
}

static int in_dctcp(void **state)
{
	in_closed(state);
	scene.app->settings.congestion = CONGESTION_DCTCP;
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	return 0;
}

static void open_with(uint8_t asked, uint8_t granted)
{
	SEND(SYN | asked);
	EXPECT(SYN_ACK | granted, 0, 1);
	SILENCE(RTT);
	SEND(ACK, 1, 1);
	scene.sock = sock_accept(scene.listener);
}

TEST_IN(dctcp, a_peer_without_ecn_gets_cubic)
{
	open_with(0, 0);
	assert_int_equal(scene.sock->endpoint->congestion, CONGESTION_CUBIC);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	assert_int_equal(scene.peer.last.tos, 0);
}

TEST_IN(listen, cubic_declines_ecn)
{
	open_with(SEG_ECE | SEG_CWR, 0);
}

TEST_IN(dctcp, marks_are_echoed_for_exactly_the_bytes_that_had_them)
{
	open_with(SEG_ECE | SEG_CWR, SEG_ECE);
	SEND(ACK, 1, 1, 10);
	scene.peer.tos = ECN_MARKED;
	SEND(ACK, 11, 1, 10);
	EXPECT(ACK, 1, 11);
	EXPECT(ACK | SEG_ECE, 1, 21);
	scene.peer.tos = ECN_CAPABLE;
	SEND(ACK, 21, 1, 10);
	EXPECT(ACK, 1, 31);
}

TEST_IN(dctcp, only_an_echo_brings_in_the_slow_path_and_the_pace)
{
	open_with(SEG_ECE | SEG_CWR, SEG_ECE);
	for (uint32_t round = 0; round < 2; round++) {
		assert_stat(congestion_reports, 0);
		sock_write(scene.sock, MSS);
		EXPECT(ACK, 1 + round * MSS, 1, MSS);
		assert_int_equal(scene.peer.last.tos, ECN_CAPABLE);
		SILENCE(RTT);
		SEND(ACK | (round ? SEG_ECE : 0), 1, 1 + (round + 1) * MSS);
	}
	assert_stat(congestion_reports, 1);
	sock_write(scene.sock, 10 * MSS);
	EXPECT(ACK | SEG_CWR, 2001, 1, MSS);
	host_discard_frames(scene.host);
	assert_in_range(sock_info(scene.sock).tcpi_unacked, 1, 2);
}
