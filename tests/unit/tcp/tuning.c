/* TCP's sysctls and a route's metrics. */
#include "tests/unit/rig/scene.h"

#define SYSCTL(name) scene.host->stack.sysctls.name

static void route_with(struct route_metrics metrics)
{
	scene.host->detour = (struct route){ ROUTE_NETDEV, scene.host->address,
					     scene.peer.tuple.local, NETDEV_MTU, metrics };
}

static void send_one_segment(void)
{
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 1, 1, MSS);
}

static void expect_back_off(uint64_t first, int count)
{
	for (int try = 0; try < count; try++)
		EXPECT_AFTER(first << try, ACK, 1, 1, MSS);
}

static void expect_end_after(uint64_t wait)
{
	SILENCE(wait - 1);
	assert_stat(connections, 1);
	SILENCE(1);
	assert_stat(connections, 0);
}

/*
 * With three retries the limit is 3 s from the first one. The timer next expires after the fourth
 * retry.
 */
TEST_IN(established, tcp_retries2_applies_to_a_connection_that_is_already_waiting)
{
	send_one_segment();
	SYSCTL(tcp_retries2) = 3;
	expect_back_off(RTO, 4);
	EXPECT_AFTER(RTO << 4, RST_ACK, 1001, 1);
	assert_ended(scene.sock, ETIMEDOUT);
}

TEST_IN(closed, tcp_retries2_limits_unanswered_zero_window_probes)
{
	SYSCTL(tcp_retries2) = 2;
	scene.peer.window = 0;
	scene_establish();
	sock_write(scene.sock, MSS);
	for (int try = 0; try < 6; try++) {
		EXPECT_AFTER(RTO << try, ACK, 0, 1);
		if (try < 4)
			SEND(ACK, 1, 1);
	}
	EXPECT_AFTER(RTO << 6, RST_ACK, 1, 1);
}

TEST_IN(established, tcp_orphan_retries_replaces_tcp_retries2_after_a_close)
{
	SYSCTL(tcp_orphan_retries) = 1;
	scene.sock->endpoint->settings.user_timeout_ms = UINT32_MAX;
	sock_close(scene.sock);
	EXPECT(FIN_ACK, 1, 1);
	EXPECT_AFTER(RTO, FIN_ACK, 1, 1);
	EXPECT_AFTER(2 * RTO, FIN_ACK, 1, 1);
	EXPECT_AFTER(4 * RTO, RST_ACK, 2, 1);
}

TEST_IN(fin_wait_2, tcp_fin_timeout)
{
	SYSCTL(tcp_fin_timeout) = 5;
	sock_close(scene.sock);
	expect_end_after(5 * SECOND);
}

TEST_IN(syn_sent, tcp_syn_retries_and_tcp_syn_linear_timeouts)
{
	static const uint32_t waits[] = { 1, 1, 1, 1, 1, 2, 4 };

	SYSCTL(tcp_syn_retries) = 3;
	SYSCTL(tcp_syn_linear_timeouts) = 4;
	for (size_t i = 0; i < ARRAY_SIZE(waits); i++)
		EXPECT_AFTER(waits[i] * SECOND, SYN);
	expect_end_after(8 * SECOND);
	assert_ended(scene.sock, ETIMEDOUT);
}

TEST_IN(syn_received, tcp_synack_retries)
{
	SYSCTL(tcp_synack_retries) = 1;
	EXPECT_AFTER(SECOND, SYN_ACK, 0, 1);
	expect_end_after(2 * SECOND);
}

TEST_IN(established, the_keep_alive_sysctls_fill_in_what_the_socket_has_not_set)
{
	SYSCTL(tcp_keepalive_time) = 40;
	SYSCTL(tcp_keepalive_intvl) = 7;
	SYSCTL(tcp_keepalive_probes) = 2;
	scene.sock->endpoint->settings =
		(struct tcp_settings){ .keepalive = 1, .keep_interval_s = 3 };
	sock_post(scene.sock);
	EXPECT_AFTER(40 * SECOND, ACK, 0, 1);
	EXPECT_AFTER(3 * SECOND, ACK, 0, 1);
	EXPECT_AFTER(3 * SECOND, RST_ACK, 1, 1);
}

TEST_IN(closed, the_bounds_of_the_timer)
{
	const uint64_t rto = RTT + 90 * MILLISECOND;

	SYSCTL(tcp_rto_min_us) = 90 * MILLISECOND;
	SYSCTL(tcp_rto_max_ms) = 1000;
	scene_establish();
	send_one_segment();
	expect_back_off(rto, 4);
	EXPECT_AFTER(SECOND, ACK, 1, 1, MSS);
}

/* The RTO scan would otherwise check a flow that has sent lately only every 150 ms. */
TEST_IN(closed, a_short_rto_min_of_a_route_also_holds_for_a_busy_flow)
{
	route_with((struct route_metrics){ .rto_min_ms = 30 });
	scene_establish();
	send_one_segment();
	SILENCE(RTT);
	SEND(ACK, 1, 1001);
	SILENCE(50 * MILLISECOND);
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 1001, 1, MSS);
	EXPECT_AFTER(RTT + 30 * MILLISECOND, ACK, 1001, 1, MSS);
}

TEST_IN(established, tcp_thin_linear_timeouts)
{
	SYSCTL(tcp_thin_linear_timeouts) = 1;
	send_one_segment();
	for (int try = 0; try < 6; try++)
		expect_back_off(RTO, 1);
	expect_back_off(RTO, 2);
}

TEST_IN(established, tcp_mtu_probing_shrinks_segments_after_tcp_retries1)
{
	SYSCTL(tcp_mtu_probing) = 1;
	SYSCTL(tcp_retries1) = 1;
	SYSCTL(tcp_base_mss) = 812;
	SYSCTL(tcp_mtu_probe_floor) = 312;
	send_one_segment();
	expect_back_off(RTO, 2);
	EXPECT_AFTER(RTO << 2, ACK, 1, 1, 800);
	EXPECT_AFTER(RTO << 3, ACK, 1, 1, 394);
	EXPECT_AFTER(RTO << 4, ACK, 1, 1, 300);
}

TEST_IN(closed, options_that_are_turned_off_are_not_offered)
{
	SYSCTL(tcp_timestamps) = SYSCTL(tcp_sack) = SYSCTL(tcp_window_scaling) = 0;
	scene_connect();
	EXPECT(SYN);
	assert_int_equal(scene.peer.last.options, OPTION_MSS);
}

TEST_IN(closed, options_that_are_turned_off_are_not_accepted)
{
	SYSCTL(tcp_timestamps) = SYSCTL(tcp_sack) = SYSCTL(tcp_window_scaling) = 0;
	scene.peer.options = ALL_OPTIONS;
	scene_establish();
	assert_int_equal(scene.peer.last.options, OPTION_MSS);
	assert_int_equal(sock_info(scene.sock).tcpi_options, 0);
}

TEST_IN(closed, tcp_dsack)
{
	SYSCTL(tcp_dsack) = 0;
	scene.peer.options = ALL_OPTIONS;
	scene_establish();
	SEND(ACK, 1, 1, 10);
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 11);
}

TEST_IN(established, tcp_reordering)
{
	SYSCTL(tcp_reordering) = 5;
	sock_write(scene.sock, 10 * MSS);
	EXPECT_SEGMENTS(1, 1, 10);
	for (int i = 0; i < 5; i++) {
		SILENCE(0);
		SEND(ACK, 1, 1);
	}
	EXPECT(ACK, 1, 1, MSS);
}

TEST_IN(established, tcp_slow_start_after_idle)
{
	SYSCTL(tcp_slow_start_after_idle) = 0;
	sock_write(scene.sock, 11 * MSS);
	EXPECT_SEGMENTS(1, 1, 10);
	SEND(ACK, 1, 10001);
	EXPECT(ACK, 10001, 1, MSS);
	SEND(ACK, 1, 11001);
	SILENCE(AGES);
	sock_write(scene.sock, 30 * MSS);
	EXPECT_SEGMENTS(11001, 1, 20);
}

TEST_IN(listen, tcp_syncookies_always)
{
	SYSCTL(tcp_syncookies) = 2;
	scene_handshake(&scene.peer);
	assert_non_null(sock_accept(scene.listener));
	assert_stat(syn_cookies_accepted, 1);
}

TEST_IN(listen, without_cookies_tcp_max_syn_backlog_drops_syns)
{
	SYSCTL(tcp_syncookies) = 0;
	SYSCTL(tcp_max_syn_backlog) = 8;
	for (uint16_t i = 0; i < 10; i++) {
		struct peer peer = peer_make(scene.host, CLIENT_PORT + i, SERVER_PORT);

		peer_send(&peer, SYN);
		if (i < 7)
			peer_expect(&peer, SYN_ACK, 0, 1);
	}
	assert_stat(dropped_backlog, 3);
}

TEST_IN(syn_received, tcp_abort_on_overflow)
{
	SYSCTL(tcp_abort_on_overflow) = 1;
	for (uint16_t i = 1; i <= BACKLOG + 1; i++) {
		struct peer peer = peer_make(scene.host, CLIENT_PORT + i, SERVER_PORT);

		scene_handshake(&peer);
	}
	SEND(ACK, 1, 1);
	EXPECT(RST, 1);
	assert_stat(connections_half_open, 0);
}

TEST_IN(fin_wait_2, tcp_max_tw_buckets)
{
	SYSCTL(tcp_max_tw_buckets) = 0;
	SEND(FIN_ACK, 1, 2);
	EXPECT(ACK, 2, 2);
	assert_stat(connections, 0);
	assert_ended(scene.sock, 0);
}

TEST_IN(closed, the_hop_limit_comes_from_the_socket_the_route_or_the_sysctl)
{
	SYSCTL(ip_default_ttl) = 9;
	scene_establish();
	assert_int_equal(scene.peer.last.ttl, 9);
	route_with((struct route_metrics){ .hoplimit = 8 });
	stack_routes_changed(&scene.host->stack);
	send_one_segment();
	assert_int_equal(scene.peer.last.ttl, 8);
	scene.sock->endpoint->settings.ttl = 7;
	sock_post(scene.sock);
	EXPECT_AFTER(RTO, ACK, 1, 1, MSS);
	assert_int_equal(scene.peer.last.ttl, 7);
}

TEST_IN(closed, advmss_initrwnd_and_initcwnd)
{
	route_with((struct route_metrics){ .advmss = 700, .initrwnd = 5, .initcwnd = 3 });
	scene_establish();
	assert_int_equal(scene.peer.last.mss, 700);
	assert_int_equal(scene.peer.last.window, 3500);
	sock_write(scene.sock, 10 * MSS);
	EXPECT_SEGMENTS(1, 1, 3);
}

static enum congestion algorithm_with(struct route_metrics metrics, enum congestion daemons,
				      enum congestion sockets)
{
	const struct conn conn = { .metrics = metrics, .owner.settings.congestion = sockets };

	scene.host->stack.cc = cc_with_id(daemons);
	return algorithm_of(&scene.host->stack, &conn)->id;
}

TEST_IN(closed, congctl_yields_to_the_operator_and_the_socket_unless_it_is_locked)
{
	struct route_metrics timely = { .congestion = CONGESTION_TIMELY };

	assert_int_equal(algorithm_with((struct route_metrics){ 0 }, 0, 0), CONGESTION_CUBIC);
	assert_int_equal(algorithm_with(timely, 0, 0), CONGESTION_TIMELY);
	assert_int_equal(algorithm_with(timely, CONGESTION_DCTCP, 0), CONGESTION_DCTCP);
	assert_int_equal(algorithm_with(timely, CONGESTION_DCTCP, CONGESTION_CUBIC),
			 CONGESTION_CUBIC);
	timely.congestion_locked = true;
	assert_int_equal(algorithm_with(timely, CONGESTION_DCTCP, CONGESTION_CUBIC),
			 CONGESTION_TIMELY);
}

TEST_IN(established, a_metric_that_accel_does_not_model_hands_an_open_connection_back)
{
	scene.host->kernel_rebuilds = true;
	route_with((struct route_metrics){ .unmodelled = true });
	stack_routes_changed(&scene.host->stack);
	assert_stat(handed_back_tuning, 1);
}

TEST_IN(established, a_hand_back_for_a_route_is_tried_until_the_kernel_has_memory)
{
	scene.host->kernel_lacks_memory = true;
	route_with((struct route_metrics){ .unmodelled = true });
	stack_routes_changed(&scene.host->stack);
	host_advance(scene.host, 2 * SECOND);
	assert_true(host_stat(scene.host, hand_back_failures) > 2);
	assert_stat(handed_back_tuning, 0);

	scene.host->kernel_rebuilds = true;
	host_advance(scene.host, SECOND);
	assert_stat(handed_back_tuning, 1);
}

TEST_IN(listen, sysctls_that_accel_does_not_model_leave_new_connections_to_the_kernel)
{
	const struct {
		uint32_t *sysctl, value;
		bool incoming, outgoing;
	} cases[] = {
		{ &SYSCTL(ip_no_pmtu_disc), 1, true, true },
		{ &SYSCTL(tcp_mtu_probing), 2, true, true },
		{ &SYSCTL(tcp_notsent_lowat), 16384, false, false },
		{ &SYSCTL(tcp_ecn), 1, false, true },
		{ &SYSCTL(tcp_fastopen), 0x403, true, false },
		{ &SYSCTL(tcp_fwmark_accept), 1, true, false },
		{ &SYSCTL(tcp_migrate_req), 1, true, false },
		{ &SYSCTL(tcp_reflect_tos), 1, true, false },
		{ &SYSCTL(tcp_fastopen), 3, false, false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct peer peer = peer_make(scene.host, (uint16_t)(CLIENT_PORT + i), SERVER_PORT);
		uint64_t refused = host_stat(scene.host, kernel_tuning);

		scene.host->stack.sysctls = sysctls_defaults();
		*cases[i].sysctl = cases[i].value;
		peer_send(&peer, SYN);
		assert_int_equal(scene.host->sent_count, !cases[i].incoming);
		assert_int_equal(app_try_connect(scene.app, (uint16_t)(1000 + i), &peer.tuple.local,
						 SERVER_PORT) == CONTROL_USE_KERNEL,
				 cases[i].outgoing);
		assert_stat(kernel_tuning, refused + cases[i].incoming + cases[i].outgoing);
		host_run(scene.host);
		host_discard_frames(scene.host);
	}
}
