/*
 * Which connections go to the kernel at a user's limit on connections. tests/unit/sim/limits.c
 * tests the limits on traffic.
 */
#include "tests/unit/rig/scene.h"

#define ALICE 1001
#define BOB 1002

static struct limits limits;

static void limit_connections(const uid_t *user, uint64_t count)
{
	require(limits_set(&limits, user, LIMIT_CONNECTIONS, count));
	accounts_set_limits(&scene.host->stack, &limits);
}

static struct app *join(struct app *app, uid_t user)
{
	app->program.user = user;
	require(account_join(&scene.host->stack, &app->program));
	return app;
}

static int in_alices(void **state)
{
	limits = (struct limits){ 0 };
	in_closed(state);
	join(scene.app, ALICE);
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	return 0;
}

static struct peer peer_on(uint16_t port)
{
	return peer_make(scene.host, port, SERVER_PORT);
}

static void expect_left_to_kernel(struct peer *peer)
{
	uint64_t before = host_stat(scene.host, frames_to_kernel);

	peer_send(peer, SYN);
	SILENCE(0);
	assert_stat(frames_to_kernel, before + 1);
}

/* Tries to open ten connections. Returns how many of them accel takes. */
static uint32_t connect_all(struct app *app)
{
	static uint16_t port;
	uint32_t taken = 0;

	for (int i = 0; i < 10; i++) {
		int result = app_try_connect(app, ++port, &scene.peer.tuple.local, SERVER_PORT);

		require(result > 0 || result == CONTROL_USE_KERNEL);
		taken += result > 0;
	}
	host_run(scene.host);
	assert_int_equal(scene.host->sent_count, taken);
	host_discard_frames(scene.host);
	return taken;
}

TEST_IN(alices, nobody_is_limited_by_default)
{
	accounts_set_limits(&scene.host->stack, &limits);
	assert_int_equal(connect_all(scene.app), 10);
}

TEST_IN(alices, a_users_programs_share_the_limit_and_other_users_have_their_own)
{
	limit_connections(NULL, 13);
	assert_int_equal(connect_all(scene.app), 10);
	assert_int_equal(connect_all(join(app_create(scene.host), ALICE)), 3);
	assert_int_equal(connect_all(join(app_create(scene.host), BOB)), 10);
	assert_stat(kernel_user_connections, 7);
	assert_stat(kernel_at_limit, 0);
}

TEST_IN(alices, a_users_own_limit_replaces_the_one_for_all)
{
	limit_connections(&(uid_t){ BOB }, NO_LIMIT);
	limit_connections(&(uid_t){ 0 }, 0);
	limit_connections(NULL, 2);
	assert_int_equal(connect_all(scene.app), 2);
	assert_int_equal(connect_all(join(app_create(scene.host), BOB)), 10);
	assert_int_equal(connect_all(join(app_create(scene.host), 0)), 0);
}

TEST_IN(alices, a_handshake_holds_a_place_until_it_fails)
{
	struct peer second = peer_on(1), third = peer_on(2);

	limit_connections(NULL, 1);
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	expect_left_to_kernel(&second);
	assert_stat(kernel_user_connections, 1);
	SEND(RST, 1);
	scene_handshake(&third);
	assert_non_null(sock_accept(scene.listener));
}

TEST_IN(alices, a_closed_connection_holds_its_place_until_time_wait)
{
	struct peer second = peer_on(1), third = peer_on(2);

	limit_connections(NULL, 1);
	scene_handshake(&scene.peer);
	sock_close(sock_accept(scene.listener));
	EXPECT(FIN_ACK, 1, 1);
	expect_left_to_kernel(&second);
	SEND(FIN_ACK, 1, 2);
	EXPECT(ACK, 2, 2);
	assert_stat(connections_time_wait, 1);
	scene_handshake(&third);
}

TEST_IN(alices, a_syn_that_the_kernel_has_had_stays_the_kernels)
{
	limit_connections(NULL, 0);
	expect_left_to_kernel(&scene.peer);
	limit_connections(NULL, NO_LIMIT);
	expect_left_to_kernel(&scene.peer);
	assert_stat(kernel_user_connections, 1);
	scene.peer.isn += 1000;
	scene_handshake(&scene.peer);
}

TEST_IN(alices, a_flood_gets_no_cookies_that_could_pass_the_limit)
{
	limit_connections(NULL, 1000);
	for (uint16_t port = 1; port <= 200; port++) {
		struct peer peer = peer_on(port);

		peer_send(&peer, SYN);
	}
	host_discard_frames(scene.host);
	assert_stat(syn_cookies_sent, 0);
	assert_stat(kernel_user_connections, 200 - host_stat(scene.host, connections_half_open));
	assert_stat(frames_to_kernel, 200 - 128);
}

TEST_IN(alices, a_lower_limit_ends_no_connection)
{
	scene_handshake(&scene.peer);
	scene.sock = sock_accept(scene.listener);
	limit_connections(NULL, 0);
	assert_int_equal(connect_all(scene.app), 0);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
}

TEST_IN(alices, spares_leave_the_last_places_free)
{
	limit_connections(NULL, MAX_SPARES + 10);
	assert_true(account_has_room_for_spare(&scene.app->program));
	assert_int_equal(connect_all(scene.app), 10);
	assert_false(account_has_room_for_spare(&scene.app->program));
}
