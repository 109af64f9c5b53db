/* acceld frees the memory that a burst has left, and never memory that is in use. */
#include <pthread.h>
#include <sys/mman.h>

#include "tests/unit/rig/scene.h"

#define BULK (4 * MIB)
#define PASSES_UNTIL_COLD (WARM - COLD_PAGES)

static struct stack *stack;
static struct program *program;
static struct arena *arena;
static struct app *clients;

/* The rig's arenas are private memory, in which the kernel cannot punch holes. */
static void make_shared(void *start, size_t size)
{
	require(mmap(start, size, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == start);
}

static int setup(void **state)
{
	in_closed(state);
	stack = &scene.host->stack;
	program = &scene.app->program;
	arena = program->arena;
	make_shared(arena->store.bytes, sizeof(arena->store.bytes));
	make_shared(arena->endpoints, sizeof(arena->endpoints));
	scene.app->settings.receive_buffer = 2 * BULK;
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	clients = app_create(scene.host);
	return 0;
}

#define TRIM_TEST(name) TEST_WITH(name, setup, scene_end)

static struct sock *connect_pair(uint16_t port, struct sock **client)
{
	struct sock *server;

	*client = app_connect_by_mirror(clients, port, SERVER_PORT);
	server = sock_accept(scene.listener);
	require(server);
	SILENCE(0);
	return server;
}

static void pass(uint32_t count)
{
	while (count--) {
		int64_t budget;

		trim_age_program(stack, program);
		do
			budget = MIB;
		while (!trim_release_program(stack, program, &budget));
	}
}

static size_t resident_bytes(void *start, size_t size)
{
	static uint8_t present[LARGE_CHUNKS];
	size_t pages = size / (size_t)getpagesize(), count = 0;

	require(pages <= sizeof(present) && !mincore(start, size, present));
	for (size_t page = 0; page < pages; page++)
		count += present[page] & 1;
	return count * (size_t)getpagesize();
}

static size_t large_pool_bytes(uint32_t pool)
{
	return resident_bytes(arena->store.bytes + chunk_offset(pool + SMALL_CHUNKS), 2 * BULK);
}

static void deliver(struct sock *client, struct sock *server, uint32_t length, uint32_t to_read)
{
	sock_write(client, length);
	SILENCE(0);
	assert_int_equal(sock_read(server, to_read), to_read);
	SILENCE(0);
}

TRIM_TEST(receive_chunks_lose_their_pages_once_they_have_been_free_for_long_enough)
{
	struct sock *client, *server = connect_pair(CLIENT_PORT, &client);

	deliver(client, server, BULK, BULK);
	assert_int_equal(arena->receive_pool_ends[true], BULK / LARGE_CHUNK);
	pass(PASSES_UNTIL_COLD - 1);
	assert_int_equal(large_pool_bytes(RX_POOL), BULK);
	pass(1);
	assert_int_equal(large_pool_bytes(RX_POOL), 0);
	assert_int_equal(arena->receive_pool_ends[true], 0);
	assert_stat(bytes_trimmed, BULK);
	assert_false(trim_age_program(stack, program));
	deliver(client, server, BULK, BULK);
}

TRIM_TEST(a_steady_load_keeps_exactly_its_own_pages)
{
	struct sock *client, *server = connect_pair(CLIENT_PORT, &client);

	deliver(client, server, BULK, BULK);
	for (uint32_t round = 0; round < 10; round++) {
		deliver(client, server, BULK / 2, BULK / 2);
		pass(PASSES_UNTIL_COLD - 1);
	}
	assert_int_equal(large_pool_bytes(RX_POOL), BULK / 2);
	assert_stat(bytes_trimmed, BULK / 2);
}

TRIM_TEST(unread_bytes_stay_and_keep_their_part_of_the_pool_mapped)
{
	struct sock *client, *server = connect_pair(CLIENT_PORT, &client);

	deliver(client, server, BULK, BULK - 100);
	pass(2 * PASSES_UNTIL_COLD);
	assert_int_equal(large_pool_bytes(RX_POOL), LARGE_CHUNK);
	assert_int_equal(arena->receive_pool_ends[true], BULK / LARGE_CHUNK);
	/* Read the rest without telling the fast path, as the shim does for so small a read. */
	server->endpoint->rx_consumed += sock_read(server, 99) - 98;
	pass(PASSES_UNTIL_COLD);
	assert_int_equal(large_pool_bytes(RX_POOL), 0);
}

/* Gives @sock a chain of large chunks from the real send chunk pool, as the shim would. */
static void give_chain(struct sock *sock, uint32_t bytes)
{
	_Atomic uint32_t *link = &sock->endpoint->tx_head;

	for (uint32_t at = 0; at < bytes; at += LARGE_CHUNK) {
		uint32_t number = SMALL_CHUNKS + chunk_pool_take(&arena->send_pools[true], 0,
								 LARGE_CHUNKS, POOL_SHARED);

		chunk_describe(&arena->store, TX_POOL + number, at);
		memset(arena->store.bytes + chunk_offset(TX_POOL + number), 1, LARGE_CHUNK);
		arena->send_chunk_owners[number] = sock->id;
		*link = TX_POOL + number;
		link = &arena->store.chunks[TX_POOL + number].next;
	}
}

TRIM_TEST(a_send_chain_is_taken_only_from_an_unlocked_socket_that_has_sent_everything)
{
	struct sock *client, *server = connect_pair(CLIENT_PORT, &client);
	struct endpoint *endpoint = server->endpoint;

	give_chain(server, BULK);
	endpoint->tx.written++;
	pass(2 * PASSES_UNTIL_COLD);
	endpoint->tx.written--;
	endpoint->program[0] = 1;
	pass(2 * PASSES_UNTIL_COLD);
	assert_int_not_equal(endpoint->tx_claim, CHAIN_TAKEN);
	assert_int_equal(large_pool_bytes(TX_POOL), BULK);

	endpoint->program[0] = 0;
	pass(PASSES_UNTIL_COLD);
	assert_int_equal(endpoint->tx_claim, CHAIN_TAKEN);
	assert_int_equal(large_pool_bytes(TX_POOL), 0);
	assert_int_equal(arena->send_pools[true].used, 0);
	assert_int_equal(arena->send_pools[true].end, 0);
}

TRIM_TEST(a_send_chain_that_runs_in_a_circle_or_out_of_its_pool_is_freed_once)
{
	struct sock *client, *server = connect_pair(CLIENT_PORT, &client);
	const uint32_t first = TX_POOL + SMALL_CHUNKS, ends[] = { first, 1, UINT32_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		server->endpoint->tx_claim = CHAIN_KEPT;
		give_chain(server, BULK);
		arena->store.chunks[first + BULK / LARGE_CHUNK - 1].next = ends[i];
		pass(PASSES_UNTIL_COLD);
		assert_int_equal(arena->send_pools[true].used, 0);
	}
}

static _Atomic bool senders_may_stop;

/*
 * Takes and returns chunks in a loop. Returns NULL unless a chunk changed, or lay beyond the pool's
 * end, while it was taken.
 */
static void *take_and_check(void *argument)
{
	struct chunk_pool *pool = &arena->send_pools[false];
	uint64_t seed = (uintptr_t)argument;
	uint32_t held[100];

	while (!senders_may_stop) {
		uint32_t count = 1 + random_below(&seed, ARRAY_SIZE(held));
		uint64_t mark = random_next(&seed);

		for (uint32_t i = 0; i < count; i++) {
			held[i] = chunk_pool_take(pool, 0, SMALL_CHUNKS, POOL_SHARED);
			memcpy(arena->store.bytes + chunk_offset(TX_POOL + held[i]), &mark,
			       sizeof(mark));
		}
		for (uint32_t i = 0; i < count; i++) {
			if (held[i] >= pool->end ||
			    memcmp(arena->store.bytes + chunk_offset(TX_POOL + held[i]), &mark,
				   sizeof(mark)) != 0)
				return argument;
			chunk_pool_put(pool, held[i], POOL_SHARED);
		}
	}
	return NULL;
}

TRIM_TEST(no_page_is_freed_under_a_thread_that_takes_its_chunk_at_that_moment)
{
	uint64_t deadline = clock_now() + SECOND / 2;
	pthread_t threads[3];
	void *failed;

	for (uintptr_t i = 0; i < ARRAY_SIZE(threads); i++)
		require(!pthread_create(&threads[i], NULL, take_and_check, (void *)(i + 1)));
	while (clock_now() < deadline || !host_stat(scene.host, bytes_trimmed))
		trim_squeeze(stack, program);
	senders_may_stop = true;
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		require(!pthread_join(threads[i], &failed) && !failed);
	assert_int_equal(arena->send_pools[false].used, 0);
}

TRIM_TEST(closed_endpoints_lose_their_pages_and_never_repeat_a_generation)
{
	enum {
		COUNT = 1000
	};
	static struct sock *servers[COUNT], *peers[COUNT];
	const size_t table_bytes = 1024 * sizeof(struct endpoint), page = (size_t)getpagesize();
	struct sock *client, *server;

	for (int i = 0; i < COUNT; i++)
		servers[i] = connect_pair((uint16_t)(CLIENT_PORT + i), &peers[i]);
	servers[COUNT / 2]->endpoint->generation = 77;
	for (uint32_t i = 0; i < COUNT - 1; i++) {
		sock_close(servers[i]);
		sock_close(peers[i]);
	}
	SILENCE(0);
	pass(PASSES_UNTIL_COLD - 1);
	assert_true(resident_bytes(arena->endpoints, table_bytes) >=
		    COUNT * sizeof(struct endpoint));
	pass(1);
	/* Two pages remain: the listener's, and that of the connection that has stayed open. */
	assert_int_equal(resident_bytes(arena->endpoints, table_bytes), 2 * page);
	deliver(peers[COUNT - 1], servers[COUNT - 1], 100, 100);
	for (int i = 0; i < COUNT / 2; i++)
		server = connect_pair((uint16_t)(CLIENT_PORT + COUNT + i), &client);
	assert_int_equal(server->endpoint->generation, 78);
	deliver(client, server, 100, 100);
}

TRIM_TEST(a_free_endpoint_keeps_its_page_while_a_stalled_thread_has_its_lock)
{
	enum {
		COUNT = 400
	};
	static struct sock *servers[COUNT], *peers[COUNT];
	struct endpoint *locked = NULL;
	int last = COUNT / 2;

	for (int i = 0; i < COUNT; i++)
		servers[i] = connect_pair((uint16_t)(CLIENT_PORT + i), &peers[i]);
	while ((uintptr_t)servers[last]->endpoint % (uintptr_t)getpagesize())
		last++;
	locked = servers[last]->endpoint + 1;
	/* One connection keeps the page while its neighbours grow cold. */
	for (int i = 0; i < COUNT; i++) {
		if (i == last)
			continue;
		sock_close(servers[i]);
		sock_close(peers[i]);
	}
	SILENCE(0);
	pass(PASSES_UNTIL_COLD);
	*endpoint_lock_word(locked) = 1;
	sock_close(servers[last]);
	sock_close(peers[last]);
	SILENCE(0);
	pass(PASSES_UNTIL_COLD);
	assert_int_equal(*endpoint_lock_word(locked), 1);
	assert_false(endpoint_is_locked(locked - 1));
}

TRIM_TEST(a_lock_that_a_dead_acceld_left_goes_when_the_endpoint_is_used)
{
	struct sock *client, *first = connect_pair(CLIENT_PORT, &client);
	struct endpoint *next = first->endpoint + 1;

	*endpoint_lock_word(next) = SIGNED_BY_ACCELD | 1234;
	assert_ptr_equal(connect_pair(CLIENT_PORT + 1, &client)->endpoint, next);
	assert_false(endpoint_is_locked(next));
}

TRIM_TEST(an_idle_flow_gives_up_its_record_of_losses_unless_it_has_a_gap)
{
	const size_t flows = 300, size = sizeof(struct losses);
	struct daemon_shm *shm = scene.host->shm;
	uint64_t start;
	int64_t budget = INT64_MAX;
	struct sock *client;

	make_shared(shm->losses, sizeof(shm->losses));
	for (size_t i = 0; i < flows / 2; i++)
		connect_pair((uint16_t)(CLIENT_PORT + i), &client);
	memset(&shm->losses[1], 1, flows * size);
	shm->flows[7].flags |= FLOW_GAPS;
	for (start = stack->now; stack->now < start + 2 * SECOND;) {
		assert_int_equal(resident_bytes(&shm->losses[1], flows * size), flows * size);
		stack->now += SECOND;
		trim_age_flows(stack);
		assert_true(trim_release_flows(stack, &budget));
	}
	assert_int_equal(resident_bytes(&shm->losses[1], flows * size), size);
	assert_int_equal(resident_bytes(&shm->losses[7], size), size);
	shm->flows[7].flags &= ~FLOW_GAPS;
	stack->now = start;
}
