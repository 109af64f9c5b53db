/* The fast path's timing wheel, against a naive model. */
#include <string.h>

#include "fastpath/engine/wheel.h"
#include "tests/unit/rig/test.h"

#define ITEMS 50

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
