/* SYN_SENT, and what comes before it. */
#include "tests/unit/rig/scene.h"

TEST_IN(syn_sent, a_syn_ack_connects)
{
	assert_int_equal(scene.peer.last.options, ALL_OPTIONS);
	assert_int_equal(scene.peer.last.ts_echo, 0);
	assert_state(CONN_SYN_SENT);
	assert_false(sock_take_event(scene.sock));
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	assert_int_equal(scene.peer.last.ts_echo, scene.peer.ts_value);
	assert_true(sock_take_event(scene.sock));
	assert_int_equal(scene.sock->endpoint->status, STATUS_CONNECTED);
	SILENCE(AGES);
}

TEST_IN(syn_sent, options_that_the_peer_leaves_out_are_not_used)
{
	scene.peer.options = OPTION_MSS;
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	assert_int_equal(scene.peer.last.options, 0);
	assert_int_equal(scene.peer.last.window, 65535);
}

TEST_IN(syn_sent, the_window_of_a_syn_ack_is_not_scaled)
{
	scene.peer.window = MSS;
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	sock_write(scene.sock, 2 * MSS);
	EXPECT(ACK, 1, 1, MSS);
}

TEST_IN(syn_sent, a_repeated_syn_ack_is_acknowledged_again)
{
	for (int i = 0; i < 2; i++) {
		SEND(SYN_ACK, 0, 1);
		EXPECT(ACK, 1, 1);
	}
}

TEST_IN(syn_sent, a_reset_refuses)
{
	SEND(RST);
	SEND(RST_ACK, 0, 2);
	assert_state(CONN_SYN_SENT);
	SEND(RST_ACK, 0, 1);
	assert_ended(scene.sock, ECONNREFUSED);
	assert_int_equal(scene.host->reserved_ports, 0);
}

TEST_IN(syn_sent, an_ack_from_an_older_connection_is_reset)
{
	SEND(ACK, 500, 900);
	EXPECT(RST, 900);
	assert_state(CONN_SYN_SENT);
}

TEST_IN(syn_sent, the_syn_is_repeated_six_times)
{
	for (int try = 0; try < 6; try++)
		EXPECT_AFTER(SECOND << try, SYN);
	SILENCE(64 * SECOND - 1);
	assert_false(sock_has(scene.sock, STATUS_ENDED));
	SILENCE(1);
	assert_ended(scene.sock, ETIMEDOUT);
}

TEST_IN(closed, a_user_timeout_cuts_the_attempts_short)
{
	scene.app->settings.user_timeout_ms = 1500;
	scene_connect();
	EXPECT(SYN);
	EXPECT_AFTER(SECOND, SYN);
	SILENCE(500 * MILLISECOND);
	assert_ended(scene.sock, ETIMEDOUT);
}

TEST_IN(syn_sent, without_timestamps_a_repeated_syn_leaves_a_time_out_of_three_seconds)
{
	scene.peer.options = OPTION_MSS;
	EXPECT_AFTER(SECOND, SYN);
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	assert_int_equal(sock_info(scene.sock).tcpi_rto, 3 * SECOND);
}

TEST_IN(syn_sent, closing_ends_the_attempt_in_silence)
{
	sock_close(scene.sock);
	SILENCE(0);
	host_assert_empty(scene.host);
}

TEST_IN(closed, the_syn_waits_for_the_neighbour)
{
	const struct mac mac = station_mac(PEER_STATION);

	scene.host->neighbours_unknown = true;
	scene_connect();
	SILENCE(RTT);
	stack_neighbour(&scene.host->stack, 0, &scene.peer.tuple.local, &mac);
	EXPECT(SYN);
}

TEST_IN(closed, a_missing_neighbour_is_unreachable)
{
	scene.host->neighbours_unknown = true;
	scene_connect();
	SILENCE(3 * SECOND);
	stack_neighbour(&scene.host->stack, 0, &scene.peer.tuple.local, NULL);
	assert_ended(scene.sock, EHOSTUNREACH);
}

TEST_IN(closed, other_destinations_are_left_to_the_kernel)
{
	const struct address far = address_from_v4(htonl(0xc6130001));

	assert_int_equal(app_try_connect(scene.app, 1, &far, 2), CONTROL_USE_KERNEL);
	assert_int_equal(app_try_connect(scene.app, 1, &scene.host->address, 2),
			 CONTROL_ON_THIS_HOST);
	assert_stat(kernel_no_route, 1);
}

TEST_IN(syn_sent, a_tuple_in_use_is_refused)
{
	assert_int_equal(
		app_try_connect(scene.app, CLIENT_PORT, &scene.peer.tuple.local, SERVER_PORT),
		-EADDRNOTAVAIL);
}

TEST_IN(syn_sent, two_syns_that_cross_open_one_connection)
{
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	EXPECT_AFTER(INITIAL_RTO, SYN_ACK, 0, 1);
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	assert_state(CONN_ESTABLISHED);
}

TEST_IN(syn_sent, after_crossing_syns_data_completes_the_handshake)
{
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 11);
	assert_int_equal(sock_read(scene.sock, MIB), 10);
}
