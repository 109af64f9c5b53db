/* Timers, the wheel, ids and gaps, each against a naive model. */
#include <stdlib.h>

#include "fastpath/engine/tcp/flow_ctx.h"
#include "slowpath/util/id_alloc.h"
#include "slowpath/util/timer.h"
#include "tests/unit/rig/test.h"

#define ITEMS 50
#define SPAN 1500

static void compare_timers(uint64_t seed)
{
	struct timer items[ITEMS] = { 0 }, *heap[ITEMS + 1], *due;
	struct timers timers = { heap };
	uint64_t model[ITEMS];

	memset(model, 0xff, sizeof(model));
	for (uint64_t now = 0; now < 2000; now++) {
		uint32_t which = random_below(&seed, ITEMS);
		uint64_t earliest = NEVER;

		model[which] = random_chance(&seed, 20) ? NEVER : now + random_below(&seed, 200);
		timer_set(&timers, &items[which], model[which]);
		while ((due = timers_expire(&timers, now))) {
			assert_int_equal(model[due - items], now);
			model[due - items] = NEVER;
		}
		for (int i = 0; i < ITEMS; i++)
			earliest = min_of(earliest, model[i]);
		assert_true(earliest > now);
		assert_int_equal(timers_next(&timers), earliest);
	}
}

TEST(timers_expire_once_and_on_time)
{
	for_each_seed(20, compare_timers);
}

static void compare_ids(uint64_t seed)
{
	struct id_alloc pool = { .limit = ITEMS };
	void *model[ITEMS + 1] = { 0 };
	uint32_t used = 0;

	for (uintptr_t step = 1; step < 2000; step++) {
		uint32_t id = random_below(&seed, ITEMS + 1);

		assert_ptr_equal(id_owner(&pool, id), model[id]);
		if (model[id] && random_chance(&seed, step / 20)) {
			id_return(&pool, id);
			model[id] = NULL;
			used--;
		} else if (used == ITEMS - 1) {
			assert_int_equal(id_take(&pool, &pool), 0);
		} else {
			id = id_take(&pool, (void *)step);
			require(id && id < ITEMS && !model[id]);
			model[id] = (void *)step;
			used++;
		}
		assert_int_equal(ids_in_use(&pool), used);
	}
	assert_null(id_owner(&pool, UINT32_MAX));
	id_alloc_free(&pool);
}

TEST(ids_are_unique_and_bounded)
{
	for_each_seed(20, compare_ids);
}

static void match_gaps(const struct flow *flow, const struct interval *beyond, const bool *have,
		       uint32_t base, uint32_t next)
{
	uint32_t count = 0;

	for (uint32_t start = next, end; start < SPAN; start = end + 1) {
		for (end = start; have[end]; end++)
			continue;
		if (end == start)
			continue;
		assert_int_equal(beyond[count].start, base + start);
		assert_int_equal(beyond[count++].end, base + end);
	}
	assert_int_equal(flow->gap_count, count);
	assert_int_equal(flow_has(flow, FLOW_GAPS), count != 0);
}

static uint32_t refusals;

static void compare_gaps(uint64_t seed)
{
	const uint32_t base = -random_below(&seed, SPAN), longest = 1 + random_below(&seed, 30);
	struct interval beyond[MAX_INTERVALS];
	bool have[SPAN + 1] = { 0 };
	struct flow flow = { 0 };

	for (uint32_t next = 0; next < SPAN; match_gaps(&flow, beyond, have, base, next)) {
		uint32_t start =
			next + (random_chance(&seed, 10) ? 0 : random_below(&seed, SPAN - next));
		uint32_t end = min_of(start + 1 + random_below(&seed, longest), (uint32_t)SPAN);
		bool all_there = !memchr(have + start, false, end - start);

		if (start != next) {
			enum gap_news news = gaps_add(&flow, beyond, base + start, base + end);

			assert_int_equal(news == GAP_DUPLICATE, all_there);
			if (news == GAP_NO_ROOM)
				refusals++;
			else
				memset(have + start, true, end - start);
			continue;
		}
		memset(have + start, true, end - start);
		while (have[next])
			next++;
		assert_int_equal(gaps_close(&flow, beyond, base + end), base + next);
	}
}

TEST(gaps_never_give_up_an_interval)
{
	for_each_seed(100, compare_gaps);
	require(getenv("SEED") || refusals);
}

static void compare_wheel(uint64_t seed)
{
	struct wheel *wheel = sparse_alloc(sizeof(*wheel));
	uint64_t asked[ITEMS], now = 1;
	uint32_t id;

	memset(asked, 0xff, sizeof(asked));
	for (int step = 0; step < 2000; step++) {
		uint64_t due = now + 1 + random_below(&seed, WHEEL_SLOTS - 1), earliest = NEVER;

		id = 1 + random_below(&seed, ITEMS - 1);
		wheel_add(wheel, id, now, due);
		asked[id] = min_of(asked[id], due);
		for (int i = 0; i < ITEMS; i++)
			earliest = min_of(earliest, asked[i]);
		assert_int_equal(wheel_deadline(wheel), earliest);
		now += random_below(&seed, random_chance(&seed, 2) ? 3 * WHEEL_SLOTS : 1000);
		while ((id = wheel_take(wheel, now))) {
			require(asked[id] <= now);
			asked[id] = NEVER;
		}
		require(wheel_deadline(wheel) > now);
	}
	sparse_free(wheel, sizeof(*wheel));
}

TEST(the_wheel_gives_each_flow_at_the_earliest_time_asked)
{
	for_each_seed(30, compare_wheel);
}
