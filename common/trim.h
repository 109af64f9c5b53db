/*
 * When many connections have a request at once, each takes a small chunk. Once such a burst is
 * over, the owner of each pool takes the chunks back from idle connections, and gives the pages of
 * the free ones to the kernel.
 */
#ifndef ACCEL_TRIM_H
#define ACCEL_TRIM_H

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/message.h"
#include "common/stream.h"

#define TRIM_INTERVAL (500 * MILLISECOND)

/* A pool is left alone with this many chunks, and is quiet with fewer taken in an interval. */
#define TRIM_CHUNKS 512u

/* Counts of chunks, which wrap. */
struct trim_marks {
	uint32_t taken; /* by the last look */
	uint32_t freed; /* by the last time that pages were given back */
};

/* Ask once in each TRIM_INTERVAL. A busy pool would soon need its pages again. */
static inline bool trim_is_quiet(struct trim_marks *marks, uint32_t taken)
{
	uint32_t lately = taken - marks->taken;

	marks->taken = taken;
	return lately < TRIM_CHUNKS;
}

/* Whether a stream has stayed at @position since the last look, which left *@seen. */
static inline bool trim_is_idle(uint32_t *seen, uint32_t position)
{
	bool idle = *seen == position;

	*seen = position;
	return idle;
}

static inline bool trim_pages_are_due(struct trim_marks *marks, uint32_t taken, uint32_t used)
{
	if (taken - used - marks->freed < TRIM_CHUNKS)
		return false;
	marks->freed = taken - used;
	return true;
}

/* Of shared memory. madvise() alone would round the end up, to a page that may exceed 4 KiB. */
static inline void free_whole_pages(void *memory, size_t size)
{
	uintptr_t page = (uintptr_t)getpagesize();
	uintptr_t start = ((uintptr_t)memory + page - 1) & -page;
	uintptr_t end = ((uintptr_t)memory + size) & -page;

	if (end > start)
		sys(SYS_madvise, start, end - start, MADV_REMOVE);
}

/* The same, and what is left at either end is zeroed too. */
static inline void wipe_and_free(void *memory, size_t size)
{
	size_t edge = min_of(size, (size_t)getpagesize());

	memset(memory, 0, edge);
	memset((char *)memory + size - edge, 0, edge);
	free_whole_pages(memory, size);
}

static inline uint32_t first_of_class(bool large)
{
	return large ? SMALL_CHUNKS : 0;
}

static inline uint32_t size_of_class(bool large)
{
	return large ? LARGE_CHUNKS : SMALL_CHUNKS;
}

/* Frees the whole pages of those chunks of @pool that have a bit, by their class, in @unused. */
static inline void trim_pages(struct chunk_store *store, uint32_t pool, bool large,
			      const uint64_t *unused)
{
	uint32_t base = pool + first_of_class(large);

	for (uint32_t first = 0, end; first < size_of_class(large); first = end + 1) {
		for (end = first; end < size_of_class(large) && unused[end / 64] & bit_of(end);
		     end++)
			continue;
		if (end > first)
			free_whole_pages(store->bytes + chunk_offset(base + first),
					 (size_t)(end - first) * chunk_capacity(base));
	}
}

#endif
