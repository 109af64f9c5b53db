/*
 * When many connections have a request at once, each takes a small chunk. Once such a burst is
 * over, the owner of each pool takes the chunks back from idle connections, and gives the pages of
 * the free ones to the kernel.
 */
#ifndef ACCEL_TRIM_H
#define ACCEL_TRIM_H

#include <sys/mman.h>
#include <sys/syscall.h>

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

/* Frees the whole pages of those small chunks of @pool that have a bit in @unused. */
static inline void trim_pages(struct chunk_store *store, uint32_t pool,
			      const uint64_t unused[SMALL_CHUNKS / 64])
{
	const uint32_t per_page = PAGE_BYTES / SMALL_CHUNK;

	for (uint32_t first = 0, end; first < SMALL_CHUNKS; first = end + per_page) {
		for (end = first; end < SMALL_CHUNKS && unused[end / 64] & bit_of(end); end++)
			continue;
		end -= end % per_page;
		if (end > first)
			sys(SYS_madvise, store->bytes + chunk_offset(pool + first),
			    (size_t)(end - first) * SMALL_CHUNK, MADV_REMOVE);
	}
}

#endif
