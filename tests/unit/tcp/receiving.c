/* Data from the peer: acknowledgements, the window, gaps, and the chunks that hold it. */
#include "tests/unit/rig/scene.h"

#define SMALL_BUFFER 8192

static int in_small_buffer(void **state)
{
	in_closed(state);
	scene.app->settings.receive_buffer = SMALL_BUFFER;
	scene_establish();
	return 0;
}

/* Sends the bytes from @seq up to @end, and ignores the answers. */
static void send_range(uint32_t seq, uint32_t end)
{
	for (; seq < end; seq += MSS)
		SEND(ACK, seq, 1, min_of(end - seq, (uint32_t)MSS));
	host_discard_frames(scene.host);
}

TEST_IN(established, a_lone_segment_is_delivered_at_once_and_acknowledged_later)
{
	SEND(ACK, 1, 1, 100);
	assert_true(sock_take_event(scene.sock));
	assert_int_equal(sock_read(scene.sock, MIB), 100);
	EXPECT_AFTER(2 * ACK_TICK, ACK, 1, 101);
	assert_stat(rx_bytes, 100);
	SILENCE(AGES);
}

TEST_IN(established, the_acknowledgement_rides_on_the_reply)
{
	SEND(ACK, 1, 1, 100);
	SILENCE(ACK_TICK);
	sock_write(scene.sock, 5);
	EXPECT(ACK, 1, 101, 5);
	SEND(ACK, 101, 6);
	SILENCE(AGES);
}

TEST_IN(established, every_second_full_segment_is_acknowledged)
{
	SEND(ACK, 1, 1, MSS);
	SILENCE(0);
	SEND(ACK, MSS + 1, 1, MSS);
	EXPECT(ACK, 1, 2 * MSS + 1);
	SILENCE(AGES);
}

TEST_IN(established, a_burst_shares_one_acknowledgement_and_one_wake_up)
{
	struct step burst[BURST];

	for (uint32_t i = 0; i < BURST; i++)
		burst[i] = (struct step){ ACK, 1 + i * MSS, 1, MSS };
	scene.app->program.arena->ready_sets[APP_READY_SET].sleep = READY_SET_ON_FUTEX;
	peer_send_burst(&scene.peer, burst, BURST);
	EXPECT(ACK, 1, BURST * MSS + 1);
	assert_int_equal(scene.app->wakes, 1);
	assert_int_equal(sock_read(scene.sock, MIB), BURST * MSS);
}

TEST_IN(established, the_echo_is_of_the_oldest_segment_acknowledged)
{
	scene.peer.ts_value = 6000;
	SEND(ACK, 1, 1, MSS);
	scene.peer.ts_value = 7000;
	SEND(ACK, MSS + 1, 1, MSS);
	EXPECT(ACK, 1, 2 * MSS + 1);
	assert_int_equal(scene.peer.last.ts_echo, 6000);
}

TEST_IN(established, old_bytes_are_delivered_once)
{
	send_range(1, 2001);
	SEND(ACK, 1, 1, MSS);
	EXPECT(ACK, 1, 2001);
	SEND(ACK, 1001, 1, MSS);
	EXPECT(ACK, 1, 2001);
	SEND(ACK, 1501, 1, MSS);
	EXPECT(ACK, 1, 2501);
	assert_int_equal(sock_read(scene.sock, MIB), 2500);
}

TEST_IN(established, impossible_segments_are_answered_and_dropped)
{
	SEND(ACK, MIB, 1, 10);
	EXPECT(ACK, 1, 1);
	SEND(ACK, 1, 2, 10);
	EXPECT(ACK, 1, 1);
	SEND(0, 1, 0, 10);
	SILENCE(AGES);
	assert_int_equal(app_receive_chunks(scene.app), 0);
}

TEST_IN(established, each_segment_beyond_a_gap_gets_an_identical_acknowledgement)
{
	uint32_t window;

	SEND(ACK, 1, 1, MSS);
	EXPECT_AFTER(2 * ACK_TICK, ACK, 1, 1001);
	window = peer_window_seen(&scene.peer);
	sock_read(scene.sock, MIB);
	for (uint32_t seq = 5001; seq > 1001; seq -= MSS) {
		SEND(ACK, seq, 1, MSS);
		EXPECT(ACK, 1, 1001);
		assert_int_equal(peer_window_seen(&scene.peer), window);
	}
	assert_int_equal(sock_unread(scene.sock), 0);
	SEND(ACK, 1001, 1, MSS);
	EXPECT(ACK, 1, 6001);
	assert_int_equal(sock_read(scene.sock, MIB), 5000);
	assert_stat(rx_out_of_order, 4);
}

TEST_IN(small_buffer, reading_during_a_gap_sends_no_false_duplicates)
{
	send_range(1, 6001);
	send_range(7001, 8001);
	while (sock_read(scene.sock, MSS))
		SILENCE(0);
}

/*
 * Window scaling rounds the last few bytes of window down to zero, and then the peer cannot fill
 * the gap.
 */
TEST_IN(small_buffer, a_window_that_rounds_to_zero_reopens_during_a_gap)
{
	send_range(1, 8001);
	send_range(8101, SMALL_BUFFER + 1);
	sock_read(scene.sock, MIB);
	EXPECT(ACK, 1, 8001);
	assert_int_equal(peer_window_seen(&scene.peer), SMALL_BUFFER);
}

TEST_IN(small_buffer, the_window_closes_and_nothing_beyond_it_is_taken)
{
	send_range(1, 8001);
	SEND(ACK, 8001, 1, MSS);
	EXPECT(ACK, 1, SMALL_BUFFER + 1);
	assert_int_equal(peer_window_seen(&scene.peer), 0);

	/*
	 * Both kinds of zero-window probe: one byte beyond the window, and an empty segment before
	 * it.
	 */
	SEND(ACK, SMALL_BUFFER + 1, 1, 1);
	EXPECT(ACK, 1, SMALL_BUFFER + 1);
	SEND(ACK, SMALL_BUFFER, 1);
	EXPECT(ACK, 1, SMALL_BUFFER + 1);
	assert_int_equal(sock_unread(scene.sock), SMALL_BUFFER);
}

TEST_IN(small_buffer, the_window_reopens_by_a_segment_or_more)
{
	send_range(1, SMALL_BUFFER + 1);
	sock_read(scene.sock, MSS - 1);
	SILENCE(AGES);
	sock_read(scene.sock, 2048 - (MSS - 1));
	EXPECT(ACK, 1, SMALL_BUFFER + 1);
	assert_int_equal(peer_window_seen(&scene.peer), 2048);
}

TEST_IN(small_buffer, a_closed_window_lets_acknowledgements_and_a_fin_in)
{
	send_range(1, SMALL_BUFFER + 1);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, SMALL_BUFFER + 1, 10);
	SEND(FIN_ACK, SMALL_BUFFER + 1, 11);
	EXPECT(ACK, 11, SMALL_BUFFER + 2);
	assert_int_equal(sock_unacked(scene.sock), 0);
}

/* Two ends that refused such a segment would answer each other's ACKs for ever. */
TEST_IN(small_buffer, an_acknowledgement_behind_a_lost_fin_at_the_edge_counts)
{
	send_range(1, SMALL_BUFFER + 1);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, SMALL_BUFFER + 1, 10);
	SEND(ACK, SMALL_BUFFER + 2, 11);
	assert_int_equal(sock_unacked(scene.sock), 0);
}

TEST_IN(established, an_old_segments_acknowledgement_counts_within_a_window)
{
	send_range(1, 2001);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 2001, 10);
	SEND(ACK, 2001 - MIB, 11);
	EXPECT(ACK, 11, 2001);
	assert_int_equal(sock_unacked(scene.sock), 10);
	SILENCE(CHALLENGE_INTERVAL);
	SEND(ACK, 1900, 11);
	EXPECT(ACK, 11, 2001);
	assert_int_equal(sock_unacked(scene.sock), 0);
}

TEST_IN(small_buffer, a_larger_buffer_causes_a_window_update)
{
	send_range(1, SMALL_BUFFER + 1);
	scene.sock->endpoint->settings.receive_buffer = 4 * SMALL_BUFFER;
	sock_post(scene.sock);
	EXPECT(ACK, 1, SMALL_BUFFER + 1);
	assert_int_equal(peer_window_seen(&scene.peer), 3 * SMALL_BUFFER);
}

TEST_IN(established, the_buffer_grows_for_a_reader_that_keeps_up)
{
	for (uint32_t seq = 1; seq < 2 * MIB; seq += 50 * MSS) {
		send_range(seq, seq + 50 * MSS);
		assert_int_equal(sock_read(scene.sock, MIB), 50 * MSS);
	}
	SILENCE(0);
	assert_true(sock_info(scene.sock).tcpi_rcv_space >= MIB);
	assert_int_equal(app_receive_chunks(scene.app), 0);
}

TEST_IN(established, the_chunk_on_which_a_reader_rests_is_not_freed)
{
	send_range(1, 4001);
	sock_read(scene.sock, SMALL_CHUNK);
	SILENCE(0);
	assert_int_equal(app_receive_chunks(scene.app), 2);
	sock_read(scene.sock, 1);
	SILENCE(0);
	assert_int_equal(app_receive_chunks(scene.app), 1);
}

TEST_IN(established, with_no_chunk_a_segment_is_dropped_unacknowledged)
{
	app_leave_chunks(scene.app, 0, 0);
	SEND(FIN_ACK, 1, 1, 10);
	EXPECT(ACK, 1, 1);
	assert_stat(dropped_no_buffer, 1);
	app_leave_chunks(scene.app, 0, 1);
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 12);
	assert_int_equal(sock_read(scene.sock, MIB), 10);
}

TEST_IN(listen, idle_connections_give_up_their_chunks)
{
	static struct peer peers[1000];
	static struct sock *socks[ARRAY_SIZE(peers)];

	for (uint32_t round = 0; round < 2; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
			if (!round) {
				peers[i] = peer_make(scene.host, 1 + i, SERVER_PORT);
				scene_handshake(&peers[i]);
				socks[i] = sock_accept(scene.listener);
			}
			peer_send(&peers[i], ACK, 1 + round * 10, 1, 10);
			/*
			 * Every tenth connection leaves its bytes unread, and must keep its chunk.
			 */
			if (i % 10)
				sock_read(socks[i], MIB);
			host_advance(scene.host, 2 * ACK_TICK);
			host_discard_frames(scene.host);
		}
	}
	assert_in_range(app_receive_chunks(scene.app), 100, 600);
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++)
		assert_int_equal(sock_read(socks[i], MIB), i % 10 ? 0 : 20);
}

TEST_IN(closed, sequence_numbers_wrap_in_both_directions)
{
	struct tuple tuple = tuple_reversed(&scene.peer.tuple);

	scene.peer.isn = UINT32_MAX - 1500;
	host_aim_isn(scene.host, &tuple, UINT32_MAX - 1500);
	scene_establish();
	assert_in_range(scene.peer.host_isn, UINT32_MAX - 1516, UINT32_MAX - 1500);

	SEND(ACK, 2001, 1, MSS);
	EXPECT(ACK, 1, 1);
	send_range(1, 2001);
	assert_int_equal(sock_read(scene.sock, MIB), 3000);
	sock_write(scene.sock, 3 * MSS);
	EXPECT_SEGMENTS(1, 3001, 3);
	SEND(ACK, 3001, 1001);
	host_await_frame(scene.host, SECOND);
	EXPECT(ACK, 1001, 3001, MSS);
	SEND(ACK, 3001, 3001);
	assert_int_equal(sock_unacked(scene.sock), 0);
	SILENCE(AGES);
}

TEST_IN(established, the_answer_to_a_duplicate_echoes_that_duplicates_timestamp)
{
	send_range(1, 2001);
	scene.peer.ts_value += 300;
	SEND(ACK, 1, 1, MSS);
	EXPECT(ACK, 1, 2001);
	assert_int_equal(scene.peer.last.ts_echo, scene.peer.ts_value);
}

TEST_IN(established, full_bursts_in_a_row_share_one_acknowledgement)
{
	static struct frame frames[BURST];
	struct engine *engine = &scene.host->engine;
	struct rx_frame burst[BURST];
	uint32_t seq = 1;

	for (int round = 0; round < 3; round++) {
		for (uint32_t i = 0; i < BURST; i++, seq += 100) {
			peer_build(&scene.peer, (struct step){ ACK, seq, 1, 100 }, &frames[i]);
			burst[i] = (struct rx_frame){ frames[i].bytes, frames[i].length };
		}
		engine_receive(engine, burst, BURST);
		assert_true(engine_serve(engine));
		engine_flush(engine);
	}
	assert_true(list_is_empty(&scene.host->sent));
	scene.host->fast_rung = true;
	EXPECT(ACK, 1, seq);
}
