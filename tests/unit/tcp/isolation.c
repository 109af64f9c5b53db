/* Programs that die or scribble on their arena, and a fast path that dies. */
#include "tests/unit/rig/scene.h"

TEST_IN(established, a_dead_programs_data_is_sent_before_its_arena_goes)
{
	sock_write(scene.sock, 10);
	app_die(scene.app);
	EXPECT(FIN_ACK, 1, 1, 10);
	EXPECT_AFTER(RTO, FIN_ACK, 1, 1, 10);
	assert_stat(listeners, 0);
	assert_int_equal(scene.app->times_idle, 0);
	SEND(FIN_ACK, 1, 12);
	EXPECT(ACK, 12, 2);
	assert_int_equal(scene.app->times_idle, 1);
}

TEST_IN(established, a_dead_program_with_unread_data_resets)
{
	SEND(ACK, 1, 1, 10);
	app_die(scene.app);
	EXPECT(RST_ACK, 1, 11);
	host_assert_empty(scene.host);
	assert_int_equal(scene.app->times_idle, 1);
}

TEST_IN(established, a_socket_lives_until_its_last_holder_dies)
{
	app_add_holder(scene.sock, APP_SLOT + 1);
	app_lose_process(scene.app, APP_SLOT);
	SILENCE(AGES);
	assert_stat(listeners, 0);
	app_lose_process(scene.app, APP_SLOT + 1);
	EXPECT(FIN_ACK, 1, 1);
}

/* The process's control connection has ended, but the process may live on and read. */
TEST_IN(established, a_dropped_process_finds_a_reset_and_not_the_freed_chunks)
{
	SEND(FIN_ACK, 1, 1, 5);
	host_discard_frames(scene.host);
	app_add_holder(scene.listener, APP_SLOT + 1);
	app_lose_process(scene.app, APP_SLOT);
	EXPECT(RST_ACK, 1, 7);
	assert_int_equal(app_receive_chunks(scene.app), 0);
	assert_int_equal(scene.sock->endpoint->status & (STATUS_CONNECTED | STATUS_PEER_FIN), 0);
	assert_ended(scene.sock, ECONNRESET);
}

TEST_IN(listen, a_queued_connection_outlives_one_holder_of_its_listener)
{
	scene_handshake(&scene.peer);
	app_add_holder(scene.listener, APP_SLOT + 1);
	app_lose_process(scene.app, APP_SLOT + 1);
	SILENCE(AGES);
	assert_int_equal(sock_accept(scene.listener)->endpoint->status, STATUS_CONNECTED);
}

static void expect_fault(void)
{
	sock_kick(scene.sock);
	EXPECT(RST_ACK, 1, 1);
	assert_ended(scene.sock, ECONNABORTED);
	assert_stat(connections_faulted, 1);
}

TEST_IN(established, reading_what_never_came_is_a_fault)
{
	scene.sock->endpoint->rx_consumed++;
	expect_fault();
}

TEST_IN(established, taking_back_written_bytes_is_a_fault)
{
	scene.sock->endpoint->tx.written--;
	expect_fault();
}

static struct chunk *written_chunk(void)
{
	sock_write(scene.sock, 10);
	return &scene.app->program.arena->store.chunks[scene.sock->tx_head];
}

TEST_IN(established, a_chunk_outside_the_arena_is_a_fault)
{
	written_chunk()->offset = sizeof(scene.app->program.arena->store.bytes) - 5;
	expect_fault();
}

TEST_IN(established, a_circular_chain_is_a_fault)
{
	struct chunk *chunk = written_chunk();

	chunk->size = 0;
	chunk->next = scene.sock->tx_head;
	expect_fault();
}

/* Changes one word. Half of the changes are small, since those pass more checks than wild ones. */
static void scribble(uint64_t *seed, void *memory, size_t size)
{
	uint32_t *word = (uint32_t *)memory + random_below(seed, size / sizeof(*word));

	if (random_chance(seed, 50))
		*word += random_below(seed, 4096) - 2048;
	else
		*word = (uint32_t)random_next(seed) >> random_below(seed, 32);
}

static void scribble_somewhere(uint64_t *seed, struct arena *arena)
{
	struct endpoint *endpoint = &arena->endpoints[1 + random_below(seed, 4)];
	const struct {
		void *memory;
		size_t size;
	} places[] = {
		{ endpoint, 2 * CACHE_LINE },
		{ &endpoint->settings, sizeof(endpoint->settings) },
		{ &arena->daemon_generation, 16 },
		{ &arena->to_fast[0], 3 * CACHE_LINE },
		{ &arena->to_slow, 3 * CACHE_LINE },
		{ &arena->accept_queues[1], 3 * CACHE_LINE },
		{ &arena->store.chunks[RX_POOL], 4 * sizeof(struct chunk) },
		{ &arena->store.chunks[TX_POOL], 12 * sizeof(struct chunk) },
	};
	uint32_t choice = random_below(seed, ARRAY_SIZE(places));

	scribble(seed, places[choice].memory, places[choice].size);
}

/* The scribbler has a listener, a peer, and a connection to the other program. */
static void scribble_beside_a_neighbour(uint64_t seed)
{
	const struct address mirror = station_address(MIRROR_STATION);
	struct sock *listener, *sender, *receiver, *socks[3];
	struct app *neighbour;

	in_established(NULL);
	neighbour = app_create(scene.host);
	listener = app_listen(neighbour, SERVER_PORT + 1, BACKLOG);
	sender = app_connect_by_mirror(neighbour, 1, SERVER_PORT + 1);
	receiver = sock_accept(listener);
	socks[0] = scene.listener;
	socks[1] = scene.sock;
	socks[2] = app_connect_by_mirror(scene.app, 2, SERVER_PORT + 1);
	sock_write(sock_accept(listener), 200 * MSS);
	sock_write(socks[1], 8 * MSS);
	sock_write(socks[2], 8 * MSS);

	for (uint32_t step = 0; step < 40; step++) {
		struct peer newcomer = peer_make(scene.host, 100 + step, SERVER_PORT);

		for (int i = 0; i < 3; i++) {
			scribble_somewhere(&seed, scene.app->program.arena);
			sock_kick(socks[i]);
			sock_post(socks[i]);
		}
		SEND(ACK, 1 + (step ^ 1) * MSS, 1 + step * 200, MSS);
		peer_send(&newcomer, SYN);
		app_try_connect(neighbour, 100 + step, &mirror, SERVER_PORT);
		sock_write(sender, 3000);
		host_advance(scene.host, 100 * MILLISECOND);
		assert_int_equal(sock_read(receiver, MIB), 3000);
	}
	app_die(scene.app);
	app_die(neighbour);
	host_advance(scene.host, AGES);
	host_assert_empty(scene.host);
	host_destroy(scene.host);
}

TEST(a_program_that_scribbles_harms_only_itself)
{
	for_each_seed(200, scribble_beside_a_neighbour);
}

TEST_IN(established, a_new_fast_path_carries_on)
{
	SEND(ACK, 1, 1, 10);
	scene.host->shm->flows[1].lock.owner = LOCK_FAST;
	scene.app->program.rx_allocator->lock.owner = LOCK_FAST;
	host_restart_fast_path(scene.host);
	EXPECT_AFTER(2 * ACK_TICK, ACK, 1, 11);
	assert_int_equal(sock_read(scene.sock, MIB), 10);
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 11, 10);
}

TEST_IN(established, established_flows_need_no_slow_path)
{
	scene.host->slow_path_held = true;
	for (uint32_t seq = 1; seq < 1000; seq += 10) {
		SEND(ACK, seq, seq, 10);
		assert_int_equal(sock_read(scene.sock, MIB), 10);
		sock_write(scene.sock, 10);
		EXPECT(ACK, seq, seq + 10, 10);
	}
}

TEST_IN(listen, a_full_exception_queue_drops_and_counts)
{
	scene.host->slow_path_held = true;
	for (uint32_t i = 0; i < RING_SLOTS + 5; i++)
		SEND(ACK, 1, 1);
	assert_stat(dropped_queue_full, 5);
	scene.host->slow_path_held = false;
	SILENCE(0);
	assert_stat(frames_to_kernel, RING_SLOTS);
}
