/* A first-fit allocator of page ranges. It prefers low pages, so that few are ever touched. */
#ifndef ACCEL_SHIM_PAGE_ALLOC_H
#define ACCEL_SHIM_PAGE_ALLOC_H

#include "common/base/base.h"

#define NO_PAGES SIZE_MAX

struct page_alloc {
	uint64_t *taken; /* a bit for each page */
	size_t pages;	 /* a multiple of 64 */
	size_t lowest;	 /* no page below this one is free */
};

/* Allocates @count adjacent pages. Returns the number of the first, or NO_PAGES. */
size_t page_alloc_take(struct page_alloc *allocator, size_t count);
void page_alloc_return(struct page_alloc *allocator, size_t first, size_t count);

/* The first bit from @bit up to @end that has @value, or @end if there is none. */
size_t bitmap_find(const uint64_t *bitmap, bool value, size_t bit, size_t end);
/* Sets @count bits from @bit on to @value, and returns how many of them changed. */
size_t bitmap_assign(uint64_t *bitmap, size_t bit, size_t count, bool value);

#endif
