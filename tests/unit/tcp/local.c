/* Connections between two programs on one host. No test here may see a frame. */
#include "tests/unit/rig/scene.h"

static struct sock *client, *server;

static struct sock *connect_from(struct app *app, uint16_t port)
{
	return app_connect(app, port, &scene.host->address, SERVER_PORT);
}

static int in_pair(void **state)
{
	in_listen(state);
	client = connect_from(app_create(scene.host), CLIENT_PORT);
	server = sock_accept(scene.listener);
	require(server);
	SILENCE(0);
	return 0;
}

TEST_IN(pair, both_ends_are_connected_at_once)
{
	struct tuple reversed = tuple_reversed(&client->endpoint->tuple);

	assert_int_equal(client->endpoint->status, STATUS_CONNECTED | STATUS_LOCAL);
	assert_int_equal(server->endpoint->status, STATUS_CONNECTED | STATUS_LOCAL);
	assert_memory_equal(&server->endpoint->tuple, &reversed, sizeof(reversed));
	assert_int_equal(client->endpoint->peer, 0);
	assert_int_equal(scene.host->steered_flows, 0);
}

TEST_IN(listen, ends_in_one_program_know_each_other)
{
	client = connect_from(scene.app, CLIENT_PORT);
	server = sock_accept(scene.listener);
	assert_int_equal(client->endpoint->peer, server->id);
	assert_int_equal(server->endpoint->peer, client->id);
}

TEST_IN(pair, requests_and_replies_reuse_one_chunk)
{
	for (uint32_t size = 1; size < SMALL_CHUNK; size += 97) {
		sock_write(client, size);
		SILENCE(0);
		assert_true(sock_take_event(server));
		assert_int_equal(sock_read(server, MIB), size);
		sock_write(server, 5);
		SILENCE(0);
		assert_int_equal(sock_read(client, MIB), 5);
	}
	assert_int_equal(scene.app->program.rx_allocator->classes[false].pool.end, 2);
	assert_int_equal(scene.app->program.rx_allocator->classes[true].pool.end, 0);
}

TEST_IN(pair, a_slow_reader_holds_the_writer_back_for_as_long_as_it_likes)
{
	sock_write(client, 8 * MIB);
	sock_request(client, REQUEST_SHUT_WRITE);
	SILENCE(AGES);
	assert_int_equal(sock_unread(server), 128 * KIB);
	assert_false(sock_has(server, STATUS_PEER_FIN));
	while (sock_read(server, 100000))
		SILENCE(0);
	assert_int_equal(server->bytes_read, 8 * MIB);
	assert_true(sock_has(server, STATUS_PEER_FIN));
}

TEST_IN(pair, an_orderly_close_leaves_nothing)
{
	sock_write(client, 10);
	sock_close(client);
	SILENCE(0);
	assert_int_equal(sock_read(server, MIB), 10);
	assert_true(sock_has(server, STATUS_PEER_FIN));
	assert_false(sock_has(server, STATUS_ENDED));
	sock_close(server);
	SILENCE(0);
	host_assert_empty(scene.host);
	assert_stat(connections_reset, 0);
}

TEST_IN(pair, a_half_close_lets_the_reply_through)
{
	sock_request(client, REQUEST_SHUT_WRITE);
	SILENCE(AGES);
	sock_write(server, 5000);
	sock_close(server);
	SILENCE(0);
	assert_ended(client, 0);
	assert_int_equal(sock_read(client, MIB), 5000);
}

TEST_IN(pair, both_close_at_once)
{
	sock_close(client);
	sock_close(server);
	SILENCE(0);
	host_assert_empty(scene.host);
}

TEST_IN(pair, close_with_unread_data_resets)
{
	sock_write(client, 10);
	SILENCE(0);
	sock_close(server);
	SILENCE(0);
	assert_ended(client, ECONNRESET);
}

TEST_IN(pair, writing_to_a_closed_end_breaks_the_pipe)
{
	sock_close(server);
	SILENCE(0);
	sock_write(client, 10);
	SILENCE(0);
	assert_ended(client, EPIPE);
}

TEST_IN(pair, writing_long_after_the_close_breaks_the_pipe_too)
{
	sock_close(server);
	SILENCE(AGES);
	assert_stat(connections, 1);
	sock_write(client, 10);
	SILENCE(0);
	assert_ended(client, EPIPE);
}

TEST_IN(pair, a_tuple_whose_far_end_lingers_is_left_to_the_kernel)
{
	struct app *app = client->app;

	sock_close(client);
	SILENCE(AGES);
	assert_int_equal(app_try_connect(app, CLIENT_PORT, &scene.host->address, SERVER_PORT),
			 CONTROL_USE_KERNEL);
	assert_stat(kernel_no_ports, 1);
}

/* On Linux the last bytes and the FIN have arrived by the time that close() returns. */
TEST_IN(pair, a_write_does_not_overtake_the_close_before_it)
{
	sock_write(client, 10);
	sock_close(client);
	stack_serve_program(&scene.host->stack, &client->app->program);
	sock_write(server, 1);
	engine_forget_program(&scene.host->engine, client->app->program.index);
	SILENCE(0);
	assert_int_equal(sock_read(server, MIB), 10);
	assert_true(sock_has(server, STATUS_PEER_FIN));
	assert_ended(server, EPIPE);
}

TEST_IN(pair, a_dead_writers_bytes_still_arrive)
{
	sock_write(client, MIB);
	app_die(client->app);
	do
		SILENCE(SECOND);
	while (sock_read(server, MIB));
	assert_int_equal(server->bytes_read, MIB);
	assert_true(sock_has(server, STATUS_PEER_FIN));
}

TEST_IN(listen, a_full_backlog_makes_the_client_wait)
{
	for (uint16_t port = 1; port <= BACKLOG + 2; port++)
		client = connect_from(scene.app, port);
	SILENCE(100 * MILLISECOND);
	assert_false(sock_has(client, STATUS_CONNECTED));
	sock_accept(scene.listener);
	SILENCE(100 * MILLISECOND);
	assert_true(sock_has(client, STATUS_CONNECTED));
}

TEST_IN(listen, closing_the_listener_resets_the_queued_and_leaves_the_waiting_to_the_kernel)
{
	struct sock *queued = connect_from(scene.app, CLIENT_PORT);

	for (uint16_t port = 1; port <= BACKLOG + 1; port++)
		client = connect_from(scene.app, port);
	sock_close(scene.listener);
	SILENCE(100 * MILLISECOND);
	assert_ended(queued, ECONNRESET);
	assert_true(sock_has(client, STATUS_KERNEL));
}

TEST_IN(pair, a_corrupt_send_chain_resets_both_ends)
{
	sock_write(client, 10);
	client->endpoint->tx.first = UINT32_MAX;
	SILENCE(0);
	assert_ended(client, ECONNABORTED);
	assert_ended(server, ECONNRESET);
	assert_int_equal(sock_unread(server), 0);
}

TEST_IN(closed, a_deferred_accept_waits_for_data_or_for_its_time)
{
	scene.app->settings.defer_accept_s = 3;
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	client = connect_from(scene.app, CLIENT_PORT);
	connect_from(scene.app, CLIENT_PORT + 1);
	SILENCE(SECOND);
	assert_null(sock_accept(scene.listener));

	sock_write(client, 1);
	SILENCE(0);
	assert_int_equal(sock_unread(sock_accept(scene.listener)), 1);
	assert_null(sock_accept(scene.listener));
	SILENCE(2 * SECOND);
	assert_non_null(sock_accept(scene.listener));

	client = connect_from(scene.app, CLIENT_PORT + 2);
	sock_close(scene.listener);
	SILENCE(0);
	assert_ended(client, ECONNRESET);
}
