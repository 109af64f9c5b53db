/*
 * Flags for each page of the program. They may be read without a lock, as a hint. Ranges are in
 * bytes, and stand for every page that they touch.
 */
#ifndef ACCEL_SHIM_PAGES_H
#define ACCEL_SHIM_PAGES_H

#include "shim/elide/page_table.h"

enum page_flag {
	PAGE_REGISTERED = 1 << 0, /* with the userfaultfd */
	PAGE_CANDIDATE = 1 << 1,  /* unchanged since its mapping began to be examined */
	PAGE_ELIGIBLE = 1 << 2,	  /* may be lazy: registered, private, anonymous, read-write */
	PAGE_ABSENT = 1 << 3,	  /* known to have no page; reads as zeros unless lazy */
	PAGE_LAZY = 1 << 4,	  /* absent, and views describe all of it */
	PAGE_FILLED = 1 << 5,	  /* filled by the shim, so most likely present */
	PAGE_EDGE = 1 << 6,	  /* FILLED as the edge of a buffer, not for a fault */
	PAGE_BARRED = 1 << 7,	  /* never eligible */
};

#define PAGE_ALL_BUT_BARRED (PAGE_BARRED - 1)

static inline uintptr_t page_down(uintptr_t address)
{
	return address & ~(uintptr_t)(PAGE_BYTES - 1);
}

static inline uintptr_t page_up(uintptr_t address)
{
	return page_down(address + PAGE_BYTES - 1);
}

/* Allocates the table for the range. Setting flags does nothing where it is not allocated. */
bool pages_prepare(uintptr_t start, uintptr_t end);
void pages_set(unsigned flags, uintptr_t start, uintptr_t end);
void pages_clear(unsigned flags, uintptr_t start, uintptr_t end);

/* The first address whose page has all of @flags, or with !@having lacks one; else @end. */
ALWAYS_INLINE uintptr_t pages_find(unsigned flags, bool having, uintptr_t start, uintptr_t end)
{
	for_each_step(step, start, end) {
		uint64_t found = pages_with(&step, flags) ^ (having ? 0 : step.pages);

		if (found)
			return max_of(start,
				      (start & ~(GROUP_BYTES - 1)) +
					      (uintptr_t)__builtin_ctzll(found) * PAGE_BYTES);
	}
	return end;
}

ALWAYS_INLINE size_t pages_count(unsigned flags, uintptr_t start, uintptr_t end)
{
	size_t count = 0;

	for_each_step(step, start, end) {
		uint64_t pages = pages_with(&step, flags);

		count += pages == step.pages && pages
				 ? (page_up(step.end) - page_down(start)) / PAGE_BYTES
				 : (size_t)__builtin_popcountll(pages);
	}
	return count;
}

ALWAYS_INLINE bool pages_any(unsigned flags, uintptr_t start, uintptr_t end)
{
	return pages_find(flags, true, start, end) != end;
}

ALWAYS_INLINE bool pages_all(unsigned flags, uintptr_t start, uintptr_t end)
{
	return pages_find(flags, false, start, end) == end;
}

static inline bool page_has(unsigned flags, uintptr_t address)
{
	return pages_any(flags, address, address + 1);
}

/* Loops over each maximal range [from, to) whose pages have, or with !@having lack, @flags. */
#define for_each_page_range(from, to, flags, having, start, end)                                   \
	for (uintptr_t from, to = (start); (from = pages_find(flags, having, to, end)) != (end) && \
					   (to = pages_find(flags, !(having), from, end), true);)

#endif
