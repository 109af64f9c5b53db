/* Hands out runs of pages, the lowest first, so that few are ever touched. */
#ifndef ACCEL_SHIM_RUNS_H
#define ACCEL_SHIM_RUNS_H

#include "common/base/base.h"

#define NO_RUN SIZE_MAX

struct runs {
	uint64_t *taken; /* a bit for each page */
	size_t pages;	 /* a multiple of 64 */
	size_t lowest;	 /* none below it is free */
};

/* Returns the first page, or NO_RUN. */
size_t runs_take(struct runs *runs, size_t count);
void runs_return(struct runs *runs, size_t first, size_t count);

/* The first bit from @bit on that has @value, or else @end. */
size_t bitmap_find(const uint64_t *bitmap, bool value, size_t bit, size_t end);
/* Gives @count bits that value, and returns how many of them changed. */
size_t bitmap_assign(uint64_t *bitmap, size_t bit, size_t count, bool value);

#endif
