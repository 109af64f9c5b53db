/*
 * Huge pages for sparse shared memory.
 *
 * A memfd of hugetlbfs would take 2 MiB for each byte touched, and raise SIGBUS when the pool is
 * empty. So memory starts in small pages, and the kernel is asked to collapse an aligned 2 MiB once
 * every page of it is in use. That takes no more memory, and a refusal leaves all as it was.
 */
#ifndef ACCEL_HUGE_H
#define ACCEL_HUGE_H

#include "common/base/placement.h"

#define HUGE_PAGES_MAX 1024u

/* One mapped memfd. Zero the members after `size`. With all zero, there is nothing to collapse. */
struct huge_memory {
	int fd;
	uint8_t *mapping;
	size_t size;
	/*
	 * The next 2 MiB span to try, and how many are huge pages. `made` has a bit for each of
	 * those.
	 */
	uint32_t next, count;
	uint64_t made[HUGE_PAGES_MAX / 64];
};

enum huge_result {
	HUGE_MADE,
	HUGE_REFUSED, /* the kernel has refused this span, for now */
	HUGE_SHORT,   /* the kernel has no huge page to spare */
	HUGE_AT_END,  /* the next step starts again at the beginning */
};

/* Tries to make one more huge page. */
enum huge_result huge_step(struct huge_memory *memory);

/* Forgets the huge pages that freeing a part of them has split. Returns how many. */
uint32_t huge_recount(struct huge_memory *memory);

#endif
