#include "common/base/bitset.h"

static uint64_t from_bit(uint64_t word, uint32_t index)
{
	return word & (UINT64_MAX << (index % 64));
}

/*
 * Clears the top-level bit of @group if the group is empty. A concurrent bitset_add() that saw the
 * bit still set does not set it again, so the middle word must be checked once more afterwards.
 */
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

static bool take_first(struct bitset *set, uint32_t from, uint32_t *id)
{
	uint64_t bits, wanted = 0;

	for (uint32_t base = from & ~63u; !wanted && (bits = bitset_take(set, &base)); base += 64) {
		wanted = base < from ? from_bit(bits, from) : bits;
		if (wanted) {
			*id = base + (uint32_t)__builtin_ctzll(wanted);
			bits &= ~bit_of(*id);
		}
		if (bits)
			bitset_add_word(set, base, bits);
	}
	return wanted;
}

bool bitset_take_round_robin(struct bitset *set, uint32_t *cursor, uint32_t *id)
{
	if (!take_first(set, *cursor, id) && !take_first(set, 0, id))
		return false;
	*cursor = *id + 1;
	return true;
}

uint32_t bitset_move(struct bitset *from, struct bitset *to)
{
	uint32_t words = 0;

	for_each_bit(group, atomic_load(&from->top)) {
		for_each_bit(index, atomic_exchange(&from->middle[group], 0)) {
			uint32_t leaf = group * 64 + index;
			uint64_t bits = atomic_exchange(&from->leaves[leaf], 0);

			if (bits)
				bitset_add_word(to, leaf * 64, bits);
			words++;
		}
		retire_group(from, group);
	}
	return words;
}
