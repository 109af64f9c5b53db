/* The intervals that a flow has received out of order, against a naive model. */
#include <stdlib.h>
#include <string.h>

#include "fastpath/engine/tcp/flow_ctx.h"
#include "tests/unit/rig/test.h"

#define SPAN 1500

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
			enum gap_result result = gaps_add(&flow, beyond, base + start, base + end);

			assert_int_equal(result == GAP_DUPLICATE, all_there);
			if (result == GAP_NO_ROOM)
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
