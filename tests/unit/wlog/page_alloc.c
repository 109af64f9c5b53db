/* Checks the page allocator against a model that has a byte for each page. */
#include "shim/runtime/page_alloc.h"

#include <string.h>

#include "tests/unit/rig/test.h"

#define PAGES 448u

static size_t lowest_fit(const bool *taken, size_t count)
{
	for (size_t page = 0, free = 0; page < PAGES; page++) {
		free = taken[page] ? 0 : free + 1;
		if (free == count)
			return page + 1 - count;
	}
	return NO_PAGES;
}

static void agree_with_model(uint64_t seed)
{
	uint64_t words[PAGES / 64] = { 0 };
	struct page_alloc allocator = { words, PAGES };
	struct {
		size_t first, count;
	} held[12] = { 0 };
	bool taken[PAGES] = { false };

	for (int step = 0; step < 3000; step++) {
		__auto_type run = &held[random_below(&seed, ARRAY_SIZE(held))];
		size_t count = 1 + random_below(&seed, random_chance(&seed, 2) ? 2 * PAGES : 150);

		if (run->count) {
			count = min_of(count, run->count);
			run->count -= count;
			page_alloc_return(&allocator, run->first + run->count, count);
			memset(taken + run->first + run->count, false, count);
			continue;
		}
		run->first = page_alloc_take(&allocator, count);
		assert_int_equal(run->first, lowest_fit(taken, count));
		if (run->first != NO_PAGES)
			memset(taken + run->first, true, run->count = count);
	}
}

TEST(gives_the_lowest_run_that_fits)
{
	for_each_seed(10, agree_with_model);
}
