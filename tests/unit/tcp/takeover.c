/* A connection that the kernel has opened goes on in the fast path, and goes back. */
#include "tests/unit/rig/scene.h"

#define KERNEL_SCALE 10
#define KERNEL_CLOCK 777000
#define KERNEL_WINDOW (300 * KIB)
#define OWNER 1000
#define MARK 9

static struct kernel_tcp kernel;

/* The kernel has received @unread bytes, and has sent none. Its numbers are about to wrap. */
static void kernel_has(uint32_t unread)
{
	scene.peer.host_isn = UINT32_MAX - 500;
	kernel = (struct kernel_tcp){
		.snd_nxt = scene.peer.host_isn + 1,
		.rcv_nxt = scene.peer.isn + 1 + unread,
		.snd_wnd = scene.peer.window,
		.rcv_wnd = KERNEL_WINDOW,
		.timestamp = KERNEL_CLOCK,
		.timestamp_at = scene.host->now,
		.mss = scene.peer.mss,
		.options = scene.peer.options,
		.snd_scale = scene.peer.scale,
		.rcv_scale = KERNEL_SCALE,
		.srtt = RTT,
		.rttvar = RTT / 2,
		.min_rtt = RTT,
		.cwnd = 25,
		.ssthresh = INT32_MAX,
		.bytes_acked = 1ull << 33,
		.bytes_received = 5000 + unread,
		.unread = pattern_at(scene.peer.tuple.local_port, 0),
		.unread_length = unread,
	};
}

static struct sock *try_to_take_over(void)
{
	const struct opening opening = { tuple_reversed(&scene.peer.tuple),
					 .origin = { AF_INET, OWNER, .mark = MARK } };

	return app_take_over(scene.app, opening, &kernel);
}

static void take_over(void)
{
	scene.sock = try_to_take_over();
	require(scene.sock);
	EXPECT(ACK, 1, 1 + kernel.unread_length);
}

static int in_taken_over(void **state)
{
	in_closed(state);
	kernel_has(0);
	take_over();
	scene.host->kernel_rebuilds = true;
	return 0;
}

TEST_IN(taken_over, the_first_ack_keeps_the_kernels_window_scale_and_clock)
{
	assert_int_equal((uint32_t)scene.peer.last.window << KERNEL_SCALE, KERNEL_WINDOW);
	assert_in_range(scene.peer.last.ts_value, KERNEL_CLOCK + 1, KERNEL_CLOCK + 2);
	assert_stat(connections_opened, 1);
	assert_stat(connections_taken_over, 1);
}

TEST_IN(taken_over, the_kernels_congestion_window_and_rtt_apply)
{
	sock_write(scene.sock, 40 * MSS);
	sock_kick(scene.sock);
	EXPECT_SEGMENTS(1, 1, 25);
	SILENCE(0);
	assert_int_equal(sock_info(scene.sock).tcpi_rto, RTO);
	SEND(RST, 1);
}

TEST_IN(closed, unread_bytes_come_first_and_the_counts_carry_on)
{
	kernel_has(5000);
	take_over();
	assert_int_equal(sock_read(scene.sock, 100), 100);
	SEND(ACK, 5001, 1, 700);
	assert_int_equal(sock_read(scene.sock, PATTERN_BYTES), 5600);
	sock_write(scene.sock, 600);
	EXPECT(ACK, 1, 5701, 600);
	SEND(ACK, 5701, 601);

	assert_int_equal(sock_info(scene.sock).tcpi_bytes_received, 10700);
	assert_int_equal(sock_info(scene.sock).tcpi_bytes_acked, (1ull << 33) + 600);
	assert_stat(rx_bytes, 5700);
}

TEST_IN(closed, with_no_room_for_the_unread_bytes_nothing_is_left_or_sent)
{
	kernel_has(5000);
	app_leave_chunks(scene.app, 1, 0);
	assert_null(try_to_take_over());
	assert_int_equal(scene.host->steered_flows, 0);
	assert_int_equal(ids_in_use(&scene.app->program.endpoints), 0);
	assert_stat(connections_opened, 0);
	SILENCE(AGES);
}

TEST_IN(closed, the_largest_scale_does_not_round_a_small_buffers_window_to_zero)
{
	scene.app->settings.receive_buffer = 8 * KIB;
	kernel_has(0);
	kernel.rcv_scale = 14;
	kernel.rcv_wnd = 0;
	take_over();
	assert_int_equal(scene.peer.last.window, 1);
	SEND(RST, 1);
}

TEST_IN(taken_over, its_tuple_cannot_be_taken_over_twice)
{
	assert_null(try_to_take_over());
	assert_state(CONN_ESTABLISHED);
}

TEST_IN(closed, cubic_echoes_marks_but_invites_none)
{
	kernel_has(0);
	kernel.ecn = true;
	take_over();
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	assert_int_equal(scene.peer.last.tos & ECN_MASK, 0);
	scene.peer.tos = ECN_MARKED;
	SEND(ACK, 1, 11, 10);
	EXPECT(ACK | SEG_ECE, 11, 11);
}

TEST_IN(closed, dctcp_uses_the_kernels_ecn)
{
	scene.host->stack.cc = &cc_dctcp;
	kernel_has(0);
	kernel.ecn = true;
	take_over();
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	assert_int_equal(scene.peer.last.tos & ECN_MASK, ECN_CAPABLE);
	assert_stat(takeovers_without_ecn, 0);
}

TEST_IN(taken_over, a_hand_back_gives_the_muted_sockets_tuple_to_the_reserve)
{
	struct program *program = &scene.app->program;

	assert_int_equal(stack_hand_back(&scene.host->stack, program, scene.sock->id, REASON_bulk),
			 0);
	assert_int_equal(scene.host->rebuilt.muted, MUTED_SOCKET);
	assert_int_equal(scene.host->rebuilt.rcv_scale, KERNEL_SCALE);
	assert_int_equal(stack_collect(program, scene.sock->id), RESERVE_SOCKET);
	assert_true(!scene.host->muted_sockets && scene.host->muted_lived_on);

	take_over();
	assert_stat(connections_opened, 2);
}

TEST_IN(taken_over, it_goes_back_when_there_is_no_route_for_its_owner_and_mark)
{
	scene.host->detour = (struct route){ .kind = ROUTE_ELSEWHERE };
	scene.host->route_query = (struct route_query){ .tos = 0 };
	sock_close(scene.sock);
	EXPECT(FIN_ACK, 1, 1);
	stack_routes_changed(&scene.host->stack);

	assert_int_equal(scene.host->route_query.origin.owner, OWNER);
	assert_int_equal(scene.host->route_query.origin.mark, MARK);
	assert_true(scene.host->rebuilt.fin_sent && scene.host->muted_lived_on);
}

TEST_IN(taken_over, a_new_tos_has_its_route_looked_up)
{
	scene.host->detour = (struct route){ .kind = ROUTE_ELSEWHERE };
	scene.sock->endpoint->settings.tos = 0x10;
	sock_post(scene.sock);
	host_run(scene.host);

	assert_int_equal(scene.host->route_query.tos, 0x10);
	assert_stat(handed_back_route, 1);
}

TEST_IN(taken_over, time_wait_is_the_kernels_and_the_last_bytes_stay_readable)
{
	sock_request(scene.sock, REQUEST_SHUT_WRITE);
	EXPECT(FIN_ACK, 1, 1);
	SEND(FIN_ACK, 1, 2, 300);
	EXPECT(ACK, 2, 302);

	assert_true(scene.host->rebuilt.is_over && scene.host->rebuilt.fin_sent);
	assert_int_equal(scene.host->given[0].flags, FIN_ACK);
	assert_int_equal(scene.host->given[0].seq, scene.peer.isn + 301);
	assert_int_equal(scene.host->given[0].ts_value, scene.peer.ts_value);
	assert_true(!scene.host->steered_flows && !scene.host->muted_sockets);
	assert_stat(connections_time_wait, 0);
	assert_stat(connections_handed_back, 0);
	assert_ended(scene.sock, 0);
	assert_int_equal(sock_read(scene.sock, MSS), 300);
}

TEST_IN(taken_over, a_reset_frees_the_tuple_before_the_program_closes)
{
	SEND(RST, 1);
	assert_ended(scene.sock, ECONNRESET);
	assert_true(!scene.host->muted_sockets && !scene.host->muted_lived_on);
}
