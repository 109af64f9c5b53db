#include "shim/persist/runs.h"

/* The first page from @page on that is taken, or free, or else @end. */
static size_t find(const struct runs *runs, bool taken, size_t page, size_t end)
{
	for (; page < end; page += 64 - page % 64) {
		uint64_t word =
			(taken ? runs->taken[page / 64] : ~runs->taken[page / 64]) >> page % 64;

		if (word)
			return min_of(page + (size_t)__builtin_ctzll(word), end);
	}
	return end;
}

static void flip(struct runs *runs, size_t page, size_t count)
{
	for (size_t bits; count; page += bits, count -= bits) {
		bits = min_of(count, 64 - page % 64);
		runs->taken[page / 64] ^= UINT64_MAX >> (64 - bits) << page % 64;
	}
}

size_t runs_take(struct runs *runs, size_t count)
{
	size_t first = runs->lowest = find(runs, false, runs->lowest, runs->pages);

	while (count <= runs->pages - first) {
		size_t end = find(runs, true, first, first + count);

		if (end == first + count) {
			flip(runs, first, count);
			return first;
		}
		first = find(runs, false, end, runs->pages);
	}
	return NO_RUN;
}

void runs_return(struct runs *runs, size_t first, size_t count)
{
	flip(runs, first, count);
	if (count)
		runs->lowest = min_of(runs->lowest, first);
}
