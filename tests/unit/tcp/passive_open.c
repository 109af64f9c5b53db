/* LISTEN and SYN_RECEIVED. */
#include "tests/unit/rig/scene.h"

TEST_IN(syn_received, the_last_ack_queues_the_connection)
{
	struct tuple tuple = tuple_reversed(&scene.peer.tuple);

	assert_null(sock_accept(scene.listener));
	SEND(ACK, 1, 1);
	assert_true(sock_take_event(scene.listener));
	scene.sock = sock_accept(scene.listener);
	require(scene.sock);
	assert_int_equal(scene.sock->endpoint->status, STATUS_CONNECTED);
	assert_memory_equal(&scene.sock->endpoint->tuple, &tuple, sizeof(tuple));
	assert_state(CONN_ESTABLISHED);
	assert_stat(connections_opened, 1);
	SILENCE(AGES);
}

TEST_IN(syn_received, offered_options_are_answered)
{
	assert_int_equal(scene.peer.last.options, ALL_BUT_SACK);
	assert_int_equal(scene.peer.last.mss, 1460);
	assert_int_equal(scene.peer.last.scale, RECEIVE_SCALE);
	assert_int_equal(scene.peer.last.ts_echo, scene.peer.ts_value);
	assert_int_equal(scene.peer.last.window, 65535);
}

TEST_IN(closed, no_option_is_required)
{
	scene.peer.options = 0;
	scene.peer.window = 600;
	scene_establish();
	assert_int_equal(scene.peer.last.options, OPTION_MSS);
	sock_write(scene.sock, 2000);
	EXPECT(ACK, 1, 1, 536);
	assert_int_equal(scene.peer.last.options, 0);
	assert_int_equal(scene.peer.last.window, 65535);
}

TEST_IN(closed, without_timestamps_a_segment_holds_the_whole_mss)
{
	scene.peer.options = OPTION_MSS | OPTION_SCALE;
	scene.peer.mss = 9000;
	scene_establish();
	assert_int_equal(scene.peer.last.options, OPTION_MSS | OPTION_SCALE);
	sock_write(scene.sock, 1461);
	EXPECT(ACK, 1, 1, 1460);
	EXPECT(ACK, 1461, 1, 1);
	assert_int_equal(scene.peer.last.options, 0);
}

TEST_IN(closed, an_mss_of_zero_still_carries_data)
{
	scene.peer.mss = 0;
	scene_establish();
	sock_write(scene.sock, 53);
	EXPECT(ACK, 1, 1, 52);
	EXPECT(ACK, 53, 1, 1);
}

TEST_IN(closed, the_listeners_settings_are_inherited)
{
	scene.app->settings = (struct tcp_settings){
		.receive_buffer = 8192, .max_segment = 512, .ttl = 7, .tos = 0x13
	};
	scene_establish();
	assert_int_equal(scene.peer.last.mss, 512);
	assert_int_equal(peer_window_seen(&scene.peer), 8192);
	sock_write(scene.sock, 501);
	EXPECT(ACK, 1, 1, 500);
	EXPECT(ACK, 501, 1, 1);
	assert_int_equal(scene.peer.last.ttl, 7);
	assert_int_equal(scene.peer.last.tos, 0x10);
}

static uint32_t isn_for(struct host *host, uint16_t port)
{
	struct peer peer = peer_make(host, port, SERVER_PORT);

	peer_send(&peer, SYN);
	peer_expect(&peer, SYN_ACK, 0, 1);
	peer_send(&peer, RST, 1);
	return peer.host_isn;
}

TEST_IN(listen, initial_numbers_depend_on_tuple_secret_and_time)
{
	uint32_t first = isn_for(scene.host, 1), rose = 0, fell = 0;

	/* Between neighbouring ports, each bit of the difference in ISN takes both values. */
	for (uint16_t port = 1; port < 64; port++) {
		uint32_t step = isn_for(scene.host, port + 1) - isn_for(scene.host, port);

		rose |= step;
		fell |= ~step;
	}
	assert_int_equal(rose & fell, UINT32_MAX);

	host_advance(scene.host, SECOND);
	assert_true(seq_after(isn_for(scene.host, 1), first));
	first = isn_for(scene.host, 1);
	scene.host->stack.secret[0] ^= 1;
	assert_int_not_equal(isn_for(scene.host, 1), first);
}

TEST_IN(listen, what_is_not_a_syn_for_a_listener_goes_to_the_kernel)
{
	struct peer other_port = peer_make(scene.host, CLIENT_PORT, SERVER_PORT + 1);

	peer_send(&other_port, SYN);
	SEND(ACK, 1, 1);
	SEND(SYN_ACK, 0, 1);
	SEND(RST);
	SEND(SEG_SYN | SEG_FIN);
	scene.peer.tuple.local = address_from_v4(htonl(0xc6130001));
	SEND(SYN);
	assert_stat(frames_to_kernel, 6);
	assert_stat(kernel_no_route, 1);
	assert_stat(connections, 0);
}

TEST_IN(listen, an_exact_address_beats_a_wildcard)
{
	const struct listen_key key = { scene.host->address, htons(SERVER_PORT) };
	struct sock *exact = app_listen_on(scene.app, &key, BACKLOG);

	scene_handshake(&scene.peer);
	assert_null(sock_accept(scene.listener));
	assert_non_null(sock_accept(exact));
}

TEST_IN(closed, an_ipv6_wildcard_takes_ipv4_unless_v6_only)
{
	struct listen_key key = { .port = htons(SERVER_PORT), .v6_only = true };

	app_listen_on(scene.app, &key, BACKLOG);
	SEND(SYN);
	assert_stat(frames_to_kernel, 1);
	key.v6_only = false;
	scene.listener = app_listen_on(scene.app, &key, BACKLOG);
	scene_handshake(&scene.peer);
	assert_non_null(sock_accept(scene.listener));
}

TEST_IN(syn_received, a_repeated_syn_gets_the_same_answer)
{
	uint32_t isn = scene.peer.host_isn;

	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	assert_int_equal(scene.peer.host_isn, isn);
	assert_stat(connections, 1);
}

TEST_IN(syn_received, the_syn_ack_is_repeated_five_times)
{
	for (int try = 0; try < 5; try++)
		EXPECT_AFTER(SECOND << try, SYN_ACK, 0, 1);
	SILENCE(32 * SECOND);
	host_assert_empty(scene.host);
}

TEST_IN(syn_received, a_wrong_ack_is_reset_and_changes_nothing)
{
	SEND(ACK, 1, 77);
	EXPECT(RST, 77);
	assert_null(sock_accept(scene.listener));
	SEND(ACK, 1, 1);
	assert_non_null(sock_accept(scene.listener));
}

TEST_IN(syn_received, only_an_exact_reset_ends_it)
{
	SEND(RST, 2);
	assert_stat(connections, 1);
	SEND(RST, 1);
	host_assert_empty(scene.host);
}

TEST_IN(syn_received, data_and_a_fin_right_behind_the_handshake_are_kept)
{
	const struct step burst[] = { { ACK, 1, 1 }, { ACK, 1, 1, 100 }, { FIN_ACK, 101, 1, 50 } };

	peer_send_burst(&scene.peer, burst, ARRAY_SIZE(burst));
	EXPECT(ACK, 1, 152);
	scene.sock = sock_accept(scene.listener);
	assert_int_equal(sock_read(scene.sock, MIB), 150);
	assert_true(sock_has(scene.sock, STATUS_PEER_FIN));
}

TEST_IN(syn_received, data_stands_in_for_a_lost_ack)
{
	SEND(ACK, 1, 1, 100);
	assert_int_equal(sock_read(sock_accept(scene.listener), MIB), 100);
}

TEST_IN(listen, a_full_backlog_drops_handshakes_until_one_is_accepted)
{
	struct peer late = peer_make(scene.host, 1, SERVER_PORT);

	peer_send(&late, SYN);
	peer_expect(&late, SYN_ACK, 0, 1);
	for (uint16_t i = 0; i < BACKLOG + 1; i++) {
		struct peer peer = peer_make(scene.host, 100 + i, SERVER_PORT);

		scene_handshake(&peer);
	}
	SEND(SYN);
	peer_send(&late, ACK, 1, 1);
	SILENCE(0);
	assert_stat(dropped_backlog, 2);
	assert_stat(connections_opened, BACKLOG + 1);

	assert_int_equal(sock_accept(scene.listener)->endpoint->tuple.remote_port, htons(100));
	host_await_frame(scene.host, SECOND);
	peer_expect(&late, SYN_ACK, 0, 1);
	peer_send(&late, ACK, 1, 1);
	assert_stat(connections_opened, BACKLOG + 2);
}

TEST_IN(closed, a_deferred_accept_waits_for_data)
{
	scene.app->settings.defer_accept_s = 5;
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	scene_handshake(&scene.peer);
	SILENCE(4 * SECOND);
	assert_null(sock_accept(scene.listener));
	SEND(ACK, 1, 1, 10);
	assert_int_equal(sock_read(sock_accept(scene.listener), MIB), 10);
}

TEST_IN(closed, a_deferred_accept_gives_in_when_time_is_up)
{
	scene.app->settings.defer_accept_s = 5;
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	scene_handshake(&scene.peer);
	EXPECT_AFTER(5 * SECOND - RTT, SYN_ACK, 0, 1);
	SEND(ACK, 1, 1);
	assert_non_null(sock_accept(scene.listener));
}

TEST_IN(syn_received, a_listener_is_retired_only_when_its_handshakes_are_over)
{
	sock_request(scene.listener, REQUEST_RETIRE);
	SILENCE(0);
	assert_false(sock_has(scene.listener, STATUS_RETIRED));

	SEND(ACK, 1, 1);
	sock_request(scene.listener, REQUEST_RETIRE);
	SILENCE(0);
	assert_true(sock_has(scene.listener, STATUS_RETIRED));
	assert_non_null(sock_accept(scene.listener));
}

TEST_IN(syn_received, closing_the_listener_resets_what_was_not_accepted)
{
	struct peer queued = peer_make(scene.host, 1, SERVER_PORT);

	scene_handshake(&queued);
	sock_close(scene.listener);
	peer_expect(&queued, RST_ACK, 1, 1);
	host_assert_empty(scene.host);
	assert_stat(listeners, 0);
}

TEST_IN(established, closing_the_listener_spares_what_was_accepted)
{
	sock_close(scene.listener);
	SILENCE(AGES);
	assert_state(CONN_ESTABLISHED);
}

TEST_IN(listen, a_connection_reset_in_the_queue_is_still_accepted)
{
	scene_handshake(&scene.peer);
	SEND(RST, 1);
	scene.sock = sock_accept(scene.listener);
	assert_ended(scene.sock, ECONNRESET);
}
