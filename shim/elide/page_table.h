/*
 * The two-level table that stores the page flags of pages.h. A leaf covers 4 GiB, and is an array
 * of groups. Look-ups are inline, as an elided copy makes many.
 */
#ifndef ACCEL_SHIM_PAGE_TABLE_H
#define ACCEL_SHIM_PAGE_TABLE_H

#include "common/base/base.h"

/* No page at or beyond this address has a flag. */
#define ADDRESS_END ((uintptr_t)1 << 48)
#define PAGE_FLAG_COUNT 8

#define GROUP_BYTES ((uintptr_t)64 * PAGE_BYTES)
#define LEAF_BYTES ((uintptr_t)1 << 32)

/* The flags of 64 pages, in one cache line: a word for each flag, with a bit for each page. */
struct group {
	_Alignas(CACHE_LINE) _Atomic uint64_t words[PAGE_FLAG_COUNT];
};

#define STRETCH_BYTES (256 * LEAF_BYTES)

extern struct page_table {
	struct group *_Atomic leaves[ADDRESS_END / LEAF_BYTES];
	/* Which stretches of 1 TiB have any leaf, so that a walk over all addresses is short. */
	_Atomic bool stretches[ADDRESS_END / STRETCH_BYTES];
} page_table __attribute__((visibility("hidden")));

/* One step of a walk: the part of a range that lies in one group, or in a gap that has no leaf. */
struct step {
	struct group *group; /* NULL in such a gap */
	uint64_t pages;
	uintptr_t end;
};

static inline struct step step_at(uintptr_t start, uintptr_t end)
{
	struct group *leaf;
	uint64_t first = bit_of((uint32_t)(start / PAGE_BYTES)), last;

	if (unlikely(start >= ADDRESS_END))
		return (struct step){ NULL, first, end };
	leaf = load_acquire(&page_table.leaves[start / LEAF_BYTES]);
	if (!leaf) {
		uintptr_t gap = load_relaxed(&page_table.stretches[start / STRETCH_BYTES])
					? LEAF_BYTES
					: STRETCH_BYTES;

		return (struct step){ NULL, first, min_of(end, (start | (gap - 1)) + 1) };
	}
	end = min_of(end, (start | (GROUP_BYTES - 1)) + 1);
	last = bit_of((uint32_t)((end - 1) / PAGE_BYTES));
	return (struct step){ &leaf[start % LEAF_BYTES / GROUP_BYTES], 2 * last - first, end };
}

#define for_each_step(step, start, limit)                                                 \
	for (struct step step; (start) < (limit) && (step = step_at(start, limit), true); \
	     (start) = step.end)

/* The bitmap of the step's pages that have all of @flags. */
static inline uint64_t pages_with(const struct step *step, unsigned flags)
{
	uint64_t pages = step->pages;

	if (!step->group)
		return 0;
#pragma GCC unroll 8
	for (unsigned flag = 0; flag < PAGE_FLAG_COUNT; flag++) {
		if (flags >> flag & 1)
			pages &= load_relaxed(&step->group->words[flag]);
	}
	return pages;
}

#endif
