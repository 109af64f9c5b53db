/* Floods, blind injection and old duplicates. */
#include "tests/unit/rig/scene.h"

#define MINUTE (60 * SECOND)

/* How many half-open connections a listener with a small backlog keeps. */
#define KEPT 128

static void flood(uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct peer stranger = peer_make(scene.host, (uint16_t)(1 + i), SERVER_PORT);

		peer_send(&stranger, SYN);
		peer_expect(&stranger, SYN_ACK, 0, 1);
	}
}

static int in_flood(void **state)
{
	in_listen(state);
	flood(1000);
	assert_stat(connections_half_open, KEPT);
	assert_stat(connections, KEPT);
	assert_stat(syn_cookies_sent, 1000 - KEPT);
	return 0;
}

TEST_IN(flood, a_cookie_carries_the_options)
{
	struct tcp_info info;
	uint32_t first_stamp;

	scene.peer.options = ALL_OPTIONS;
	scene.peer.mss = 1410;
	scene_handshake(&scene.peer);
	assert_int_equal(scene.peer.last.options, ALL_OPTIONS);
	first_stamp = scene.peer.last.ts_value;
	scene.sock = sock_accept(scene.listener);
	assert_stat(syn_cookies_accepted, 1);
	info = sock_info(scene.sock);
	assert_int_equal(info.tcpi_options, TCPI_OPT_TIMESTAMPS | TCPI_OPT_SACK | TCPI_OPT_WSCALE);
	assert_int_equal(info.tcpi_snd_wnd, MIB);
	assert_int_equal(info.tcpi_snd_mss, 1400 - TIMESTAMP_BYTES);

	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	assert_in_range(scene.peer.last.ts_value - first_stamp, 0, 100);
}

TEST_IN(flood, without_timestamps_a_cookie_promises_no_options)
{
	scene.peer.options = ALL_OPTIONS & ~OPTION_TIMESTAMP;
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	assert_int_equal(scene.peer.last.options, OPTION_MSS);
	SEND(ACK, 1, 1, 10);
	assert_int_equal(sock_read(sock_accept(scene.listener), MIB), 10);
}

TEST_IN(flood, a_guessed_altered_or_old_cookie_opens_nothing)
{
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	for (uint32_t wrong = 2; wrong < 1000; wrong++)
		SEND(ACK, 1, wrong);
	SEND(ACK, 2, 1);
	scene.peer.last.ts_value ^= 1;
	SEND(ACK, 1, 1);
	scene.peer.last.ts_value ^= 1;

	host_advance(scene.host, 2 * COOKIE_PERIOD);
	host_discard_frames(scene.host);
	flood(2 * KEPT);
	SEND(ACK, 1, 1);
	assert_stat(syn_cookies_accepted, 0);
	assert_null(sock_accept(scene.listener));
}

TEST_IN(syn_received, resets_for_stray_segments_are_limited)
{
	uint32_t resets = 0;

	for (int i = 0; i < 1000; i++) {
		SEND(ACK, 1, 500);
		host_advance(scene.host, 100);
	}
	list_for_each(frame, &scene.host->sent, struct frame, link)
		resets++;
	host_discard_frames(scene.host);
	assert_in_range(resets, 140, 151);
}

TEST_IN(established, data_with_an_acknowledgement_from_long_ago_is_refused)
{
	SEND(ACK, 1, 1 - 9 * MIB, 10);
	EXPECT(ACK, 1, 1);
	SEND(ACK, 1, 1 - 9 * MIB, 10);
	SILENCE(0);
	assert_int_equal(sock_unread(scene.sock), 0);
	SEND(ACK, 1, 1 - 7 * MIB, 10);
	assert_int_equal(sock_unread(scene.sock), 10);
}

TEST_IN(established, a_timestamp_from_the_past_is_refused_for_35_minutes)
{
	scene.peer.ts_value -= 100;
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 1);
	assert_stat(dropped_old_timestamp, 1);
	SILENCE(35 * MINUTE);
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 1);

	SILENCE(MINUTE);
	SEND(ACK, 1, 1, 10);
	SEND(ACK, 11, 1, 10);
	assert_int_equal(sock_unread(scene.sock), 20);
}

/* Such a clock wraps in 71 minutes, so for 36 of each 71 it seems to have gone back. */
TEST_IN(established, a_peer_with_a_microsecond_clock_may_be_idle_for_any_time)
{
	for (uint32_t minutes = 1; minutes < 300; minutes++) {
		host_advance(scene.host, minutes * MINUTE);
		scene.peer.ts_value += (uint32_t)(minutes * MINUTE);
		SEND(ACK, minutes, 1, 1);
		assert_int_equal(sock_unread(scene.sock), minutes);
		host_await_frame(scene.host, SECOND);
		EXPECT(ACK, 1, minutes + 1);
		assert_int_equal(scene.peer.last.ts_echo, scene.peer.ts_value);
	}
}

TEST_IN(established, a_busy_connection_stays_protected)
{
	for (int minutes = 0; minutes < 100; minutes++) {
		SILENCE(MINUTE);
		scene.peer.ts_value += 60000;
		SEND(ACK, 1, 1);
	}
	scene.peer.ts_value -= 100;
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 1);
}

TEST_IN(established, beyond_the_limit_of_orphans_the_kernel_sends_the_rest)
{
	const struct snapshot *end = &scene.host->rebuilt;

	scene.host->kernel_rebuilds = true;
	sock_write(scene.sock, 15 * MSS);
	EXPECT_SEGMENTS(1, 1, 10);
	stack_count(&scene.host->stack, connections_orphaned, MAX_ORPHANS);
	sock_close(scene.sock);
	SILENCE(0);
	stack_count(&scene.host->stack, connections_orphaned, -(int)MAX_ORPHANS);
	assert_int_equal(end->unsent.end - end->unacknowledged.start, 15 * MSS);
	assert_true(end->fin_queued && !end->reset_on_close);
	host_assert_empty(scene.host);
}

TEST_IN(established, an_excess_orphan_that_the_kernel_refuses_is_reset)
{
	stack_count(&scene.host->stack, connections_orphaned, MAX_ORPHANS);
	sock_close(scene.sock);
	EXPECT(FIN_ACK, 1, 1);
	EXPECT(RST_ACK, 2, 1);
	stack_count(&scene.host->stack, connections_orphaned, -(int)MAX_ORPHANS);
}
