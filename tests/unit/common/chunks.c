/* The receive allocator, and streams that are chains of its chunks. */
#include "common/daemons/shm.h"
#include "tests/unit/rig/test.h"

#define FLOW 7

static struct rx_allocator *rx_allocator;
static struct arena *arena;
static struct chunk_store *store;

static int setup(void **state UNUSED)
{
	rx_allocator = sparse_alloc(sizeof(*rx_allocator));
	arena = sparse_alloc(sizeof(*arena));
	store = sparse_alloc(sizeof(*store));
	return 0;
}

static int teardown(void **state UNUSED)
{
	sparse_free(rx_allocator, sizeof(*rx_allocator));
	sparse_free(arena, sizeof(*arena));
	sparse_free(store, sizeof(*store));
	return 0;
}

#define POOL_TEST(name) TEST_WITH(name, setup, teardown)

static uint32_t take(bool large)
{
	return rx_allocator_take(rx_allocator, arena, large, FLOW, LOCK_FAST);
}

TEST(chunks_tile_the_store)
{
	uint64_t offset = 0;

	for (uint32_t id = 0; id < ARRAY_SIZE(store->chunks); offset += chunk_capacity(id++))
		require(chunk_offset(id) == offset);
	assert_int_equal(offset, sizeof(store->bytes));
}

POOL_TEST(the_rx_allocator_hands_out_each_chunk_once_and_borrows_from_the_other_size)
{
	static bool seen[POOL_CHUNKS];

	for (uint32_t i = 1; i < FIRST_PERSISTENT; i++) {
		uint32_t id = take(true);

		require(id && id < FIRST_PERSISTENT && !seen[id]);
		require(chunk_is_large(id) == (i <= LARGE_CHUNKS));
		seen[id] = true;
	}
	assert_int_equal(take(false), 0);
	rx_allocator_free(rx_allocator, arena, SMALL_CHUNKS, 0, LOCK_FAST);
	assert_int_equal(take(false), SMALL_CHUNKS);
}

POOL_TEST(a_chain_is_freed_up_to_its_stop_and_the_lowest_free_chunk_is_taken_first)
{
	uint32_t ids[] = { take(false), take(true), take(true), take(true) };

	for (size_t i = 1; i < ARRAY_SIZE(ids); i++)
		rx_allocator->chunks[ids[i - 1]].next = ids[i];
	rx_allocator_free(rx_allocator, arena, ids[0], ids[3], LOCK_FAST);
	assert_int_equal(rx_allocator_used(rx_allocator, false), 0);
	assert_int_equal(rx_allocator_used(rx_allocator, true), 1);
	assert_int_equal(rx_allocator->chunks[ids[3]].flow, FLOW);
	assert_int_equal(take(true), ids[1]);
	assert_int_equal(rx_allocator->chunks[ids[1]].next, 0);
}

POOL_TEST(freeing_twice_changes_nothing)
{
	uint32_t id = take(false);

	rx_allocator_free(rx_allocator, arena, id, 0, LOCK_FAST);
	rx_allocator_free(rx_allocator, arena, id, 0, LOCK_SLOW);
	assert_int_equal(take(false), id);
	assert_int_not_equal(take(false), id);
}

static void lend(uint32_t slot, uint32_t id, bool held)
{
	uint32_t index = id - SMALL_CHUNKS;

	arena->loans.begun = true;
	arena->process_slots = max_of(load_relaxed(&arena->process_slots), slot + 1);
	arena->tokens[slot] = MAX_PROCESSES + slot;
	arena->holders[slot].chunks[index / 64] &= ~bit_of(index);
	arena->holders[slot].chunks[index / 64] |= held ? bit_of(index) : 0;
}

POOL_TEST(a_chunk_on_loan_waits_for_every_process_and_every_reference)
{
	uint32_t id = take(true);

	lend(1, id, true);
	lend(2, id, true);
	arena->loans.references[id - SMALL_CHUNKS] = 1;
	rx_allocator_free(rx_allocator, arena, id, 0, LOCK_FAST);
	assert_int_equal(arena->loans.parked, 1);
	assert_int_not_equal(take(true), id);
	lend(1, id, false);
	assert_int_not_equal(take(true), id);
	/* The other process dies. */
	arena->tokens[2] = 0;
	assert_int_not_equal(take(true), id);
	arena->loans.references[id - SMALL_CHUNKS] = 0;
	assert_int_equal(take(true), id);
	assert_int_equal(arena->loans.parked, 0);
}

POOL_TEST(loans_come_back_also_while_other_chunks_are_free)
{
	uint32_t spare = take(true);

	for (uint32_t i = 0; i < MAX_LENT_CHUNKS; i++) {
		uint32_t id = take(true);

		lend(1, id, true);
		rx_allocator_free(rx_allocator, arena, id, 0, LOCK_FAST);
	}
	assert_int_equal(arena->loans.parked, MAX_LENT_CHUNKS);
	memset(&arena->holders[1], 0, sizeof(struct holder));
	for (uint32_t i = 0; i <= MAX_LENT_CHUNKS / 64; i++) {
		rx_allocator_free(rx_allocator, arena, spare, 0, LOCK_FAST);
		spare = take(true);
	}
	assert_int_equal(arena->loans.parked, 0);
	assert_int_equal(rx_allocator_used(rx_allocator, true), 1);
}

/*
 * The write log holds 64 MiB, and returns the oldest 16 MiB at a time. The pool file is barely
 * larger.
 */
POOL_TEST(persistent_chunks_come_back_as_fast_as_a_log_takes_them)
{
	enum {
		HELD = 1024,
		BATCH = 256
	};
	uint32_t held[HELD];

	arena->loans.begun = true;
	arena->process_slots = 2;
	rx_allocator_open_pool_file(rx_allocator, arena, HELD + 64);
	for (uint32_t i = 0; i < 20 * HELD; i++) {
		for (uint32_t n = 0; i >= HELD && i % BATCH == 0 && n < BATCH; n++)
			arena->loans.references[held[(i + n) % HELD] - SMALL_CHUNKS]--;
		held[i % HELD] = take(true);
		assert_in_range(held[i % HELD], FIRST_PERSISTENT, FIRST_PERSISTENT + HELD + 63);
		assert_int_equal(arena->loans.references[held[i % HELD] - SMALL_CHUNKS]++, 0);
		rx_allocator_free(rx_allocator, arena, held[i % HELD], 0, LOCK_FAST);
	}
}

POOL_TEST(ordinary_loans_come_back_while_persistent_chunks_serve)
{
	uint32_t id = take(true);

	lend(1, id, true);
	rx_allocator_free(rx_allocator, arena, id, 0, LOCK_FAST);
	rx_allocator_open_pool_file(rx_allocator, arena, 1);
	lend(1, id, false);
	assert_int_equal(take(true), FIRST_PERSISTENT);
	assert_int_equal(arena->loans.parked, 0);
}

POOL_TEST(a_stream_reads_across_chunks_and_the_wrap)
{
	static uint8_t wanted[2 * SMALL_CHUNK + LARGE_CHUNK], got[sizeof(wanted)];
	const uint32_t ids[] = { 9, SMALL_CHUNKS + 3, TX_POOL + 1 }, start = UINT32_MAX - 3000;
	uint32_t cursor = ids[0];
	uint64_t seed = 1;

	for (size_t i = 0; i < sizeof(wanted); i++)
		wanted[i] = (uint8_t)random_next(&seed);
	for (uint32_t i = 0, at = 0; i < ARRAY_SIZE(ids); at += chunk_capacity(ids[i++])) {
		chunk_describe(store, ids[i], start + at);
		memcpy(store->bytes + chunk_offset(ids[i]), wanted + at, chunk_capacity(ids[i]));
		if (i)
			store->chunks[ids[i - 1]].next = ids[i];
	}
	assert_true(stream_read(store, &cursor, start, got, SMALL_CHUNK));
	/* The cursor stays on the chunk of the last byte read. */
	assert_int_equal(cursor, ids[0]);
	assert_true(stream_read(store, &cursor, start + SMALL_CHUNK, got + SMALL_CHUNK,
				sizeof(got) - SMALL_CHUNK));
	assert_memory_equal(got, wanted, sizeof(got));
	assert_false(stream_read(store, &cursor, start + (uint32_t)sizeof(got), got, 1));
}

static bool can_read(uint32_t cursor, uint32_t position)
{
	uint8_t byte;

	return stream_read(store, &cursor, position, &byte, 1);
}

POOL_TEST(a_corrupt_chain_is_refused)
{
	chunk_describe(store, 1, 0);
	assert_true(can_read(1, 0));
	assert_false(can_read(0, 0));
	assert_false(can_read(ARRAY_SIZE(store->chunks), 0));
	store->chunks[1].next = 1;
	assert_false(can_read(1, SMALL_CHUNK));
	store->chunks[1].offset = sizeof(store->bytes) - SMALL_CHUNK + 1;
	assert_false(can_read(1, 0));
	store->chunks[1].offset = UINT32_MAX;
	assert_false(can_read(1, 0));
}
