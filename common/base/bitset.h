/*
 * A set of ids that any number of processes add to and take from.
 *
 * This is accel's work queue. Unlike a ring it cannot overflow, holds an id once however often it
 * is added, has no state that is invalid, and is not left half-written by a writer that dies. Two
 * levels of summary bits make the cost of a scan follow the number of members.
 *
 * All operations are sequentially consistent. An adder may therefore test a "sleeping" flag after
 * adding, and a taker may test for emptiness after setting that flag: one of them sees the other.
 */
#ifndef ACCEL_BITSET_H
#define ACCEL_BITSET_H

#include "common/base/base.h"

#define BITSET_IDS (64u * 64 * 64)

struct bitset {
	_Atomic uint64_t top;
	_Atomic uint64_t middle[64];
	_Atomic uint64_t leaves[64 * 64];
};

/* Adds the ids @base + n for each bit n of @bits. @base is a multiple of 64. */
static inline void bitset_add_word(struct bitset *set, uint32_t base, uint64_t bits)
{
	uint32_t leaf = base / 64, group = leaf / 64;

	/* Leaf first: bitset_take() clears in the opposite order. */
	atomic_fetch_or(&set->leaves[leaf], bits);
	if (!(atomic_load(&set->middle[group]) & bit_of(leaf)))
		atomic_fetch_or(&set->middle[group], bit_of(leaf));
	if (!(atomic_load(&set->top) & bit_of(group)))
		atomic_fetch_or(&set->top, bit_of(group));
}

static inline void bitset_add(struct bitset *set, uint32_t id)
{
	bitset_add_word(set, id & ~63u, bit_of(id));
}

static inline bool bitset_has(struct bitset *set, uint32_t id)
{
	return atomic_load(&set->leaves[id / 64]) & bit_of(id);
}

/* The summary bits stay set until bitset_take() next passes them. */
static inline void bitset_remove(struct bitset *set, uint32_t id)
{
	atomic_fetch_and(&set->leaves[id / 64], ~bit_of(id));
}

static inline bool bitset_pending(struct bitset *set)
{
	return atomic_load(&set->top) != 0;
}

/*
 * Removes and returns the first non-empty word of ids at or after *@base, a multiple of 64, and
 * moves *@base to that word. Returns 0 when there is none.
 */
uint64_t bitset_take(struct bitset *set, uint32_t *base);

/*
 * Removes one member, round robin: the first at or after *@cursor, or else the lowest. Moves
 * *@cursor past that member. Returns false if the set is empty.
 */
bool bitset_take_round_robin(struct bitset *set, uint32_t *cursor, uint32_t *id);

/* Moves every member of @from to @to. Returns how many words it read, empty ones included. */
uint32_t bitset_move(struct bitset *from, struct bitset *to);

/* One pass that removes every member. Zero-initialise it, and run it to its end. */
struct bitset_scan {
	uint64_t bits;
	uint32_t base, next;
};

static inline bool bitset_next(struct bitset *set, struct bitset_scan *scan, uint32_t *id)
{
	if (!scan->bits) {
		scan->base = scan->next;
		scan->bits = bitset_take(set, &scan->base);
		if (!scan->bits)
			return false;
		scan->next = scan->base + 64;
	}
	*id = scan->base + (uint32_t)__builtin_ctzll(scan->bits);
	scan->bits &= scan->bits - 1;
	return true;
}

#endif
