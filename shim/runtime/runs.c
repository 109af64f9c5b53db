#include "shim/runtime/runs.h"

size_t bitmap_find(const uint64_t *bitmap, bool value, size_t bit, size_t end)
{
	for (; bit < end; bit += 64 - bit % 64) {
		uint64_t word = (value ? bitmap[bit / 64] : ~bitmap[bit / 64]) >> bit % 64;

		if (word)
			return min_of(bit + (size_t)__builtin_ctzll(word), end);
	}
	return end;
}

size_t bitmap_assign(uint64_t *bitmap, size_t bit, size_t count, bool value)
{
	size_t changed = 0;

	for (size_t bits; count; bit += bits, count -= bits) {
		uint64_t *word = &bitmap[bit / 64], mask, flips;

		bits = min_of(count, 64 - bit % 64);
		mask = UINT64_MAX >> (64 - bits) << bit % 64;
		flips = (value ? ~*word : *word) & mask;
		*word ^= flips;
		changed += flips == mask ? bits : (size_t)__builtin_popcountll(flips);
	}
	return changed;
}

size_t runs_take(struct runs *runs, size_t count)
{
	size_t first = runs->lowest = bitmap_find(runs->taken, false, runs->lowest, runs->pages);

	while (count <= runs->pages - first) {
		size_t end = bitmap_find(runs->taken, true, first, first + count);

		if (end == first + count) {
			bitmap_assign(runs->taken, first, count, true);
			return first;
		}
		first = bitmap_find(runs->taken, false, end, runs->pages);
	}
	return NO_RUN;
}

void runs_return(struct runs *runs, size_t first, size_t count)
{
	bitmap_assign(runs->taken, first, count, false);
	if (count)
		runs->lowest = min_of(runs->lowest, first);
}
