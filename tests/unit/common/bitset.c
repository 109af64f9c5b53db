/* The bit set: against a plain array, with arbitrary contents, and between threads. */
#include "common/base/bitset.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "tests/unit/rig/test.h"

#define THREADS 3
#define IDS_PER_THREAD 8
#define ROUNDS 2000

static struct bitset set;

/* Returns a random id, mostly near the edges of words and groups. */
static uint32_t random_id(uint64_t *seed)
{
	uint32_t id = random_below(seed, BITSET_IDS);

	if (random_chance(seed, 70))
		id = (id & ~4095u) + random_below(seed, 260) - 130;
	return id % BITSET_IDS;
}

static void compare_with_array(uint64_t seed)
{
	static uint64_t model[BITSET_IDS / 64];
	struct bitset_scan scan = { 0 };
	uint32_t id;

	for (int step = 0; step < 2000; step++) {
		uint32_t word, base;

		id = random_id(&seed);
		if (random_chance(&seed, 55)) {
			bitset_add(&set, id);
			model[id / 64] |= bit_of(id);
			assert_true(bitset_pending(&set));
			continue;
		}
		for (word = id / 64; word < ARRAY_SIZE(model) && !model[word]; word++)
			;
		base = id & ~63u;
		assert_int_equal(bitset_take(&set, &base),
				 word < ARRAY_SIZE(model) ? model[word] : 0);
		if (word < ARRAY_SIZE(model)) {
			assert_int_equal(base, word * 64);
			model[word] = 0;
		}
	}
	for (uint32_t word = 0; word < ARRAY_SIZE(model); word++) {
		for_each_bit(bit, model[word]) {
			require(bitset_next(&set, &scan, &id));
			assert_int_equal(id, word * 64 + bit);
		}
		model[word] = 0;
	}
	assert_false(bitset_next(&set, &scan, &id));
	assert_false(bitset_pending(&set));
}

TEST(it_agrees_with_a_plain_array)
{
	for_each_seed(30, compare_with_array);
}

static uint32_t drain(void)
{
	struct bitset_scan scan = { 0 };
	uint32_t id, count = 0;

	for (; bitset_next(&set, &scan, &id); count++)
		require(id < BITSET_IDS);
	return count;
}

TEST(any_contents_drain_in_one_pass)
{
	memset(&set, 0xff, sizeof(set));
	assert_int_equal(drain(), BITSET_IDS);
	assert_false(bitset_pending(&set));

	set.top = set.middle[5] = UINT64_MAX;
	assert_int_equal(drain(), 0);
	assert_false(bitset_pending(&set));
}

static _Atomic uint32_t times_taken[BITSET_IDS], takes;
static _Atomic bool finished;

static void take_all(void)
{
	struct bitset_scan scan = { 0 };
	uint32_t id;

	while (bitset_next(&set, &scan, &id)) {
		times_taken[id]++;
		takes++;
	}
}

/* The ids of different threads lie in the same words and groups. */
static uint32_t id_of(uintptr_t thread, uint32_t nth)
{
	return nth % 2 * 4096 + nth / 2 * 40 + (uint32_t)thread;
}

/* An id is added again only once it has been taken, so one that is lost stops its thread. */
static void *add_and_take(void *thread)
{
	for (uint32_t round = 0; round < ROUNDS * IDS_PER_THREAD; round++) {
		uint32_t id = id_of((uintptr_t)thread, round % IDS_PER_THREAD);

		while (times_taken[id] < round / IDS_PER_THREAD && !finished) {
			take_all();
			if (times_taken[id] < round / IDS_PER_THREAD)
				sched_yield();
		}
		bitset_add(&set, id);
		if (round % 3 == 0)
			take_all();
	}
	return NULL;
}

TEST(threads_take_each_addition_exactly_once)
{
	struct timespec deadline = { time(NULL) + 60 };
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		require(!pthread_create(&threads[i], NULL, add_and_take, (void *)i));
	for (uintptr_t i = 0; i < THREADS; i++) {
		if (pthread_timedjoin_np(threads[i], NULL, &deadline)) {
			finished = true;
			pthread_join(threads[i], NULL);
		}
	}
	take_all();
	assert_false(finished);
	assert_int_equal(takes, THREADS * IDS_PER_THREAD * ROUNDS);
	for (uint32_t i = 0; i < THREADS * IDS_PER_THREAD; i++)
		assert_int_equal(times_taken[id_of(i % THREADS, i / THREADS)], ROUNDS);
}
