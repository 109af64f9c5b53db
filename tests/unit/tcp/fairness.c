/* What one arena can make the daemons do in a round is bounded, and the rest is not lost. */
#include "tests/unit/rig/scene.h"

#define PAIRS 6u
#define LAST_READY_SET (MAX_READY_SETS - 1)

static struct sock *clients[PAIRS], *servers[PAIRS];

static struct arena *arena(void)
{
	return scene.app->program.arena;
}

static void one_fast_round(void)
{
	engine_poll_program(&scene.host->engine, scene.app->program.index);
	engine_serve(&scene.host->engine);
	engine_flush(&scene.host->engine);
	scene.host->fast_rung = true;
}

static void connect_pairs(void)
{
	for (uint32_t i = 0; i < PAIRS; i++) {
		clients[i] = app_connect_by_mirror(scene.app, 1 + i, SERVER_PORT);
		servers[i] = sock_accept(scene.listener);
	}
	host_engine_io.catch_up(&scene.host->engine);
	host_run(scene.host);
}

static uint32_t members(const struct bitset *set)
{
	uint32_t count = 0;

	for (size_t leaf = 0; leaf < ARRAY_SIZE(set->leaves); leaf++)
		count += (uint32_t)__builtin_popcountll(set->leaves[leaf]);
	return count;
}

static void fill(struct mailbox *mailbox)
{
	mailbox->open_lanes = UINT64_MAX;
	memset(mailbox->lanes, 0xff, sizeof(mailbox->lanes));
}

static void watch_from_every_ready_set(struct sock **socks)
{
	for (uint32_t i = 0; i < PAIRS; i++) {
		socks[i]->endpoint->watcher_words = UINT64_MAX;
		for (uint32_t word = 0; word < MAX_READY_SETS / 64; word++)
			*watcher_word(arena(), socks[i]->id, word) = UINT64_MAX;
	}
}

static uint32_t events_delivered(void)
{
	return members(&arena()->ready_sets[LAST_READY_SET].changed);
}

TEST_IN(listen, a_full_mailbox_is_emptied_a_little_in_each_round)
{
	struct mailbox *mailbox = &arena()->to_fast[0];

	connect_pairs();
	sock_write(clients[0], 10);
	fill(mailbox);

	one_fast_round();
	host_receive_reflected(scene.host);
	assert_int_equal(sock_read(servers[0], MIB), 10);
	assert_in_range(BITSET_IDS - members(&mailbox->endpoints), 1, BITSET_IDS / 32);
	assert_int_equal(members(&mailbox->lanes[2].endpoints), BITSET_IDS);

	host_run(scene.host);
	assert_false(mailbox_pending(mailbox));
}

TEST_IN(listen, the_last_lane_is_served_though_the_first_stays_full)
{
	struct mailbox *mailbox = &arena()->to_fast[0];
	struct bitset *last = &mailbox->lanes[MAILBOX_LANES - 1].endpoints;

	connect_pairs();
	mailbox->open_lanes = UINT64_MAX;
	bitset_add(last, 1);
	for (int round = 0; round < 2; round++) {
		assert_true(bitset_pending(last));
		memset(&mailbox->lanes[1], 0xff, sizeof(mailbox->lanes[1]));
		one_fast_round();
	}
	assert_false(bitset_pending(last));
}

TEST_IN(listen, an_inactive_cores_mailbox_is_served_over_several_rounds)
{
	struct mailbox *mailbox = &arena()->to_fast[1];

	connect_pairs();
	scene.host->shm->cores_used = 2;
	fill(mailbox);

	engine_on_doorbell(&scene.host->engine, scene.app->program.index);
	assert_true(mailbox_pending(mailbox));

	scene.host->fast_rung = true;
	host_run(scene.host);
	assert_false(mailbox_pending(mailbox));
}

TEST_IN(listen, the_slow_path_reads_its_mailbox_only_up_to_the_last_endpoint)
{
	memset(&arena()->to_slow.endpoints, 0xff, sizeof(struct bitset));
	stack_serve_program(&scene.host->stack, &scene.app->program);
	assert_int_equal(members(&arena()->to_slow.endpoints), BITSET_IDS - 64);
}

TEST_IN(listen, the_fast_path_spreads_events_for_many_watchers_over_rounds)
{
	connect_pairs();
	watch_from_every_ready_set(servers);
	for (uint32_t i = 0; i < PAIRS; i++)
		sock_write(clients[i], 10);
	one_fast_round();
	host_receive_reflected(scene.host);

	for (uint32_t round = 1; round <= 2; round++) {
		one_fast_round();
		assert_int_equal(events_delivered(), round);
	}
	host_run(scene.host);
	assert_int_equal(events_delivered(), PAIRS);
}

TEST_IN(listen, the_slow_path_spreads_events_for_many_watchers_over_rounds)
{
	struct stack *stack = &scene.host->stack;

	connect_pairs();
	watch_from_every_ready_set(servers);
	for (uint32_t i = 0; i < PAIRS; i++)
		program_notify(stack, &scene.app->program, servers[i]->id);

	for (uint32_t round = 1; round <= PAIRS; round++) {
		assert_int_equal(events_delivered(), round);
		assert_true(stack_has_work(stack));
		stack_serve(stack);
	}
	assert_false(stack_has_work(stack));
}

TEST(a_member_that_keeps_coming_back_waits_for_the_others)
{
	static const uint32_t ids[] = { 1, 2, 70, BITSET_IDS - 1 };
	static struct bitset set;
	uint32_t cursor = 0, id;

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		bitset_add(&set, ids[i]);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(ids); i++) {
		assert_true(bitset_take_round_robin(&set, &cursor, &id));
		assert_int_equal(id, ids[i % ARRAY_SIZE(ids)]);
		if (i < ARRAY_SIZE(ids))
			bitset_add(&set, id);
	}
	assert_false(bitset_take_round_robin(&set, &cursor, &id));
}

TEST_IN(closed, a_chain_that_leads_backward_is_corrupt)
{
	struct chunk_store *store = &arena()->store;
	uint32_t cursor = TX_POOL + 1, length = 1;

	chunk_describe(store, cursor, SMALL_CHUNK);
	chunk_describe(store, cursor + 1, 0);
	store->chunks[cursor].next = cursor + 1;
	assert_null(stream_seek(store, &cursor, 0, &length));
}
