#include "common/bitset.h"

static uint64_t from_bit(uint64_t word, uint32_t index)
{
	return word & (UINT64_MAX << (index % 64));
}

/* An adder that saw the top bit still set relies on the second look at the middle word. */
static void retire_group(struct bitset *set, uint32_t group)
{
	if (atomic_load(&set->middle[group]))
		return;
	atomic_fetch_and(&set->top, ~bit_of(group));
	if (atomic_load(&set->middle[group]))
		atomic_fetch_or(&set->top, bit_of(group));
}

uint64_t bitset_take(struct bitset *set, uint32_t *base)
{
	uint32_t first = *base / 64;

	if (*base >= BITSET_IDS)
		return 0;
	for_each_bit(group, from_bit(atomic_load(&set->top), first / 64)) {
		uint64_t leaves = atomic_load(&set->middle[group]);

		for_each_bit(index, group == first / 64 ? from_bit(leaves, first) : leaves) {
			uint32_t leaf = group * 64 + index;
			uint64_t bits;

			atomic_fetch_and(&set->middle[group], ~bit_of(leaf));
			bits = atomic_exchange(&set->leaves[leaf], 0);
			if (bits) {
				retire_group(set, group);
				*base = leaf * 64;
				return bits;
			}
		}
		retire_group(set, group);
	}
	return 0;
}
