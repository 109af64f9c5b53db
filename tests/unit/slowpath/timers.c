/* acceld's heap of timers, against a naive model. */
#include <string.h>

#include "slowpath/util/timer.h"
#include "tests/unit/rig/test.h"

#define ITEMS 50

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
