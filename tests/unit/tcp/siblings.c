/* One listening socket that is served from several arenas, and its pending connections. */
#include "tests/unit/rig/scene.h"

/* The listener of a second program. scene.listener leads. */
static struct sock *sibling;

static void add_sibling(void)
{
	sibling = app_listen_beside(app_create(scene.host), scene.listener);
}

static int in_pending(void **state)
{
	in_listen(state);
	add_sibling();
	scene_handshake(&scene.peer);
	return 0;
}

static uint32_t pending_at(const struct sock *listener)
{
	return listener->app->program.arena->accept_queues[listener->endpoint->accept_queue]
		.pending;
}

static void accept_at(struct sock *listener)
{
	scene.sock = sock_accept_pending(listener);
	require(scene.sock);
}

TEST_IN(pending, every_arena_hears_of_the_client_and_one_gets_it)
{
	assert_true(sock_take_event(scene.listener) && sock_take_event(sibling));
	assert_true(pending_at(scene.listener) == 1 && pending_at(sibling) == 1);
	assert_stat(listeners, 1);
	assert_stat(connections_half_open, 0);
	SILENCE(AGES);

	accept_at(sibling);
	assert_true(!pending_at(scene.listener) && !pending_at(sibling));
	assert_null(sock_accept_pending(scene.listener));
	assert_int_equal(sock_info(scene.sock).tcpi_rtt, RTT);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
}

TEST_IN(pending, bytes_in_order_are_kept_outside_the_arenas)
{
	SEND(ACK, 1, 1, MSS);
	EXPECT(ACK, 1, MSS + 1);
	SEND(FIN_ACK, 2 * MSS + 1, 1, MSS);
	EXPECT(ACK, 1, MSS + 1);
	SEND(ACK, MSS / 2 + 1, 1, MSS);
	EXPECT(ACK, 1, MSS / 2 + MSS + 1);
	SEND(FIN_ACK, MSS / 2 + MSS + 1, 1, MSS);
	EXPECT(ACK, 1, MSS / 2 + 2 * MSS + 2);
	SEND(ACK, MSS / 2 + 2 * MSS + 2, 1, 5);
	EXPECT(ACK, 1, MSS / 2 + 2 * MSS + 2);
	assert_int_equal(app_receive_chunks(scene.app) + app_receive_chunks(sibling->app), 0);

	accept_at(sibling);
	assert_int_equal(sock_read(scene.sock, UINT32_MAX), MSS / 2 + 2 * MSS);
	assert_true(sock_has(scene.sock, STATUS_PEER_FIN));
	assert_state(CONN_CLOSE_WAIT);
	assert_stat(rx_bytes, MSS / 2 + 2 * MSS);
}

TEST_IN(pending, the_window_closes_and_opens_at_accept)
{
	uint32_t taken = 0;

	while (taken < UINT16_MAX) {
		SEND(ACK, taken + 1, 1, MSS);
		taken = min_of(taken + MSS, (uint32_t)UINT16_MAX);
		EXPECT(ACK, 1, taken + 1);
	}
	assert_int_equal(peer_window_seen(&scene.peer), 0);
	SEND(ACK, taken, 1);
	EXPECT(ACK, 1, taken + 1);

	accept_at(sibling);
	EXPECT(ACK, 1, taken + 1);
	assert_true(peer_window_seen(&scene.peer) >= MSS);
	assert_int_equal(sock_read(scene.sock, UINT32_MAX), taken);
}

TEST_IN(pending, only_an_exact_reset_counts_and_accept_still_returns_the_client)
{
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 11);
	SEND(RST, 12);
	EXPECT(ACK, 1, 11);
	SEND(RST, 11);

	accept_at(sibling);
	assert_ended(scene.sock, ECONNRESET);
	assert_int_equal(sock_read(scene.sock, UINT32_MAX), 10);
}

TEST_IN(pending, the_tuple_of_a_client_that_has_reset_can_be_used_again)
{
	SEND(RST, 1);
	scene.peer.isn += 5000;
	scene_handshake(&scene.peer);

	assert_int_equal(pending_at(sibling), 1);
	accept_at(sibling);
	assert_state(CONN_ESTABLISHED);
}

TEST_IN(pending, the_backlog_counts_pending_clients)
{
	struct peer peer;

	for (uint16_t i = 1; i <= BACKLOG; i++) {
		peer = peer_make(scene.host, CLIENT_PORT + i, SERVER_PORT);
		scene_handshake(&peer);
	}
	peer = peer_make(scene.host, CLIENT_PORT - 1, SERVER_PORT);
	peer_send(&peer, SYN);
	assert_stat(dropped_backlog, 1);
}

TEST_IN(pending, clients_and_handshakes_outlive_the_leader_but_not_the_last_sibling)
{
	struct peer late = peer_make(scene.host, CLIENT_PORT + 1, SERVER_PORT);

	peer_send(&late, SYN);
	peer_expect(&late, SYN_ACK, 0, 1);
	app_die(scene.app);
	peer_send(&late, ACK, 1, 1);
	assert_stat(listeners, 1);
	assert_int_equal(pending_at(sibling), 1);
	assert_non_null(sock_accept(sibling));

	sock_close(sibling);
	EXPECT(RST_ACK, 1, 1);
	assert_stat(listeners, 0);
}

TEST_IN(pending, siblings_retire_together_and_keep_their_clients)
{
	sock_request(sibling, REQUEST_RETIRE);
	SILENCE(0);

	assert_stat(listeners, 0);
	assert_true(sock_has(scene.listener, STATUS_RETIRED));
	accept_at(scene.listener);
}

TEST_IN(pending, a_shutdown_in_one_arena_resets_the_clients)
{
	sock_request(sibling, REQUEST_SHUT_READ);
	EXPECT(RST_ACK, 1, 1);
	assert_stat(listeners, 0);
	assert_int_equal(pending_at(scene.listener), 0);
}

TEST_IN(pending, a_client_whose_bytes_find_no_chunk_is_reset)
{
	SEND(ACK, 1, 1, 10);
	EXPECT(ACK, 1, 11);
	app_leave_chunks(sibling->app, 0, 0);

	assert_null(sock_accept_pending(sibling));
	EXPECT(RST_ACK, 1, 11);
	assert_int_equal(scene.host->stack.pending_bytes, 0);
}

TEST_IN(listen, a_first_sibling_takes_the_clients_out_of_the_leaders_arena)
{
	scene_handshake(&scene.peer);
	SEND(FIN_ACK, 1, 1, MSS);
	EXPECT(ACK, 1, MSS + 2);

	add_sibling();
	EXPECT(ACK, 1, MSS + 2);
	assert_null(sock_accept(scene.listener));
	assert_int_equal(app_receive_chunks(scene.app), 0);
	accept_at(sibling);
	assert_int_equal(sock_read(scene.sock, UINT32_MAX), MSS);
	assert_state(CONN_CLOSE_WAIT);
	assert_stat(connections_opened, 1);
	assert_stat(rx_bytes, MSS);
}
