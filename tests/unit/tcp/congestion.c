/* CUBIC, as the slow path steers it and the fast path enforces it. */
#include <math.h>
#include <stdlib.h>

#include "tests/unit/rig/scene.h"

static uint32_t acked, sent;

static int in_bulk(void **state)
{
	in_closed(state);
	scene.peer.window = 8 * MIB;
	scene_establish();
	acked = sent = 1;
	return 0;
}

static uint32_t count_frames(void)
{
	uint32_t count = 0;

	host_run(scene.host);
	list_for_each(frame, &scene.host->sent, struct frame, link)
		count++;
	host_discard_frames(scene.host);
	return count;
}

/*
 * Acknowledges all that is in flight, one segment at a time. Returns how many segments the host
 * sends in the next @rtt.
 */
static uint32_t round_trip(uint64_t rtt)
{
	sock_write(scene.sock, 4000 * MSS - sock_unacked(scene.sock));
	for (uint32_t left = sock_info(scene.sock).tcpi_unacked; left; left--)
		SEND(ACK, 1, acked += MSS);
	host_advance(scene.host, rtt);
	return count_frames();
}

/* Loses one segment. Returns cwnd, in segments, after the recovery. */
static uint32_t lose_one(uint64_t rtt)
{
	for (int i = 0; i < 3; i++)
		SEND(ACK, 1, acked);
	count_frames();
	SEND(ACK, 1, acked += sock_info(scene.sock).tcpi_unacked * MSS);
	host_advance(scene.host, rtt);
	return count_frames();
}

TEST_IN(bulk, slow_start_doubles_from_ten_segments)
{
	for (uint32_t window = 10; window <= 640; window *= 2)
		assert_int_equal(round_trip(RTT), window);
}

TEST_IN(bulk, on_a_long_path_a_large_window_is_spread_over_the_round_trip)
{
	while (round_trip(RTT) < 320)
		;
	SEND(ACK, 1, acked += 320 * MSS);
	/*
	 * 64 segments leave at once. The rest are paced at 1280 each RTT, with one millisecond of
	 * credit.
	 */
	assert_in_range(count_frames(), 64 + 120, 64 + 136);
	host_advance(scene.host, RTT / 5);
	assert_in_range(count_frames(), 240, 272);
}

/* Of the next @count segments, only the last may have PSH. Returns whether it has. */
static bool burst_is_pushed(uint32_t count)
{
	for (uint32_t i = 0; i < count; i++, sent += MSS) {
		EXPECT(ACK, sent, 1, MSS);
		assert_true(i == count - 1 || !(scene.peer.last.flags & SEG_PSH));
	}
	SILENCE(0);
	return scene.peer.last.flags & SEG_PSH;
}

TEST_IN(bulk, a_burst_that_fills_the_window_ends_with_a_push_and_a_lone_segment_does_not)
{
	sock_write(scene.sock, 100 * MSS);
	assert_true(burst_is_pushed(10));
	SEND(ACK, 1, acked += MSS);
	assert_true(burst_is_pushed(2));
	SEND(ACK, 1, acked += MSS / 2);
	assert_false(burst_is_pushed(1));
}

TEST_IN(bulk, a_window_that_is_not_filled_does_not_grow)
{
	for (int i = 0; i < 100; i++) {
		sock_write(scene.sock, 2 * MSS);
		EXPECT_SEGMENTS(acked, 1, 2);
		SEND(ACK, 1, acked += 2 * MSS);
	}
	assert_int_equal(sock_info(scene.sock).tcpi_snd_cwnd, 10);
}

#define QUEUED_RTT (RTT + 5 * MILLISECOND)

/*
 * Delays the ACKs of a window of 40 segments. From the eighth sample on they grow cwnd more slowly.
 * Returns the next window.
 */
static uint32_t meet_a_queue(void)
{
	while (round_trip(RTT) < 20)
		;
	assert_int_equal(round_trip(QUEUED_RTT), 40);
	return round_trip(QUEUED_RTT);
}

TEST_IN(bulk, slow_start_slows_down_when_a_queue_builds_and_ends_five_rounds_later)
{
	uint32_t window = meet_a_queue();

	assert_in_range(window, 55, 62);
	for (int round = 0; round < 4; round++) {
		uint32_t next = round_trip(QUEUED_RTT);

		assert_in_range(next, window + window / 4 - 1, window + window / 4 + 1);
		assert_int_equal(sock_info(scene.sock).tcpi_snd_ssthresh, INT32_MAX);
		window = next;
	}
	assert_in_range(round_trip(QUEUED_RTT), window, window + 3);
}

TEST_IN(bulk, slow_start_speeds_up_again_if_the_queue_goes)
{
	uint32_t window;

	meet_a_queue();
	round_trip(RTT);
	window = round_trip(RTT);
	assert_in_range(round_trip(RTT), 2 * window, 2 * window + 1);
}

TEST_IN(bulk, one_late_acknowledgement_is_no_queue)
{
	while (round_trip(RTT) < 40)
		;
	SILENCE(5 * MILLISECOND);
	SEND(ACK, 1, acked += 38 * MSS);
	SEND(ACK, 1, acked += 2 * MSS);
	host_advance(scene.host, RTT);
	assert_int_equal(count_frames(), 80);
	assert_int_equal(round_trip(RTT), 160);
}

TEST_IN(bulk, an_idle_window_is_halved_for_each_time_out_that_passes)
{
	while (round_trip(RTT) < 80)
		;
	while (sock_unacked(scene.sock)) {
		SEND(ACK, 1, acked += sock_info(scene.sock).tcpi_unacked * MSS);
		count_frames();
	}
	SILENCE(AGES);
	sock_write(scene.sock, 100 * MSS);
	assert_int_equal(count_frames(), INITIAL_WINDOW_SEGMENTS);
}

TEST_IN(listen, after_a_loss_the_window_follows_the_cubic_curve)
{
	const uint64_t rtt = 100 * MILLISECOND;
	const double w_max = 320, k = cbrt(w_max * 0.3 / 0.4);

	scene.peer.window = 8 * MIB;
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	SILENCE(rtt);
	SEND(ACK, 1, acked = 1);
	scene.sock = sock_accept(scene.listener);
	while (round_trip(rtt) < w_max)
		;
	assert_int_equal(lose_one(rtt), 224);
	for (int round = 1; round <= 130; round++) {
		double wanted = 0.4 * pow(round * 0.1 - k, 3) + w_max;

		assert_in_range(round_trip(rtt), wanted * 0.96, wanted * 1.04);
	}
}

/* RFC 9438, section 4.3: 0.53 segments a round trip. */
TEST_IN(bulk, on_a_short_path_cwnd_grows_as_renos_would)
{
	uint32_t window = 0;

	while (round_trip(MILLISECOND) < 40)
		;
	assert_int_equal(lose_one(MILLISECOND), 28);
	for (int round = 0; round < 100; round++)
		window = round_trip(MILLISECOND);
	assert_in_range(window, 28 + 42, 28 + 64);
}

/*
 * Behind a queue, a round trip's ACKs come together, and the slow path sets a new target only after
 * them.
 */
TEST_IN(bulk, no_growth_is_lost_while_a_plan_is_awaited)
{
	const uint64_t rtt = 10 * MILLISECOND;
	uint32_t window = 0;

	while (round_trip(rtt) < 20)
		;
	scene.host->slow_path_delay = 50;
	assert_int_equal(lose_one(rtt), 14);
	for (int round = 0; round <= 40; round++)
		window = round_trip(rtt);
	assert_in_range(window, 14 + 20, 14 + 22);
}

TEST_IN(bulk, without_the_slow_path_a_window_gains_sixteen_segments_at_most)
{
	uint32_t window = 0;

	while (round_trip(MILLISECOND) < 20)
		;
	assert_int_equal(lose_one(MILLISECOND), 14);
	scene.host->slow_path_held = true;
	for (int round = 0; round < 100; round++) {
		sock_write(scene.sock, 4000 * MSS - sock_unacked(scene.sock));
		SEND(ACK, 1, acked += (window ?: 14) * MSS);
		host_advance(scene.host, MILLISECOND);
		window = count_frames();
	}
	scene.host->slow_path_held = false;
	assert_int_equal(window, 14 + 16);
}

TEST_IN(bulk, losses_leave_two_segments)
{
	for (int i = 0; i < 20; i++) {
		round_trip(RTT);
		lose_one(RTT);
		acked = scene.sock->endpoint->tx_consumed - scene.peer.host_isn;
	}
	assert_int_equal(sock_info(scene.sock).tcpi_snd_ssthresh, 2);
}
