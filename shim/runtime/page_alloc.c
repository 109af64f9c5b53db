#include "shim/runtime/page_alloc.h"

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

size_t page_alloc_take(struct page_alloc *allocator, size_t count)
{
	size_t first = allocator->lowest =
		bitmap_find(allocator->taken, false, allocator->lowest, allocator->pages);

	while (count <= allocator->pages - first) {
		size_t end = bitmap_find(allocator->taken, true, first, first + count);

		if (end == first + count) {
			bitmap_assign(allocator->taken, first, count, true);
			return first;
		}
		first = bitmap_find(allocator->taken, false, end, allocator->pages);
	}
	return NO_PAGES;
}

void page_alloc_return(struct page_alloc *allocator, size_t first, size_t count)
{
	bitmap_assign(allocator->taken, first, count, false);
	if (count)
		allocator->lowest = min_of(allocator->lowest, first);
}
