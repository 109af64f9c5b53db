#include "shim/elide/extent_pool.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/base/lock_order.h"
#include "shim/elide/elide.h"
#include "shim/elide/pages.h"
#include "shim/runtime/libc.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/page_alloc.h"

#define SMALLEST_REGION ((size_t)16 * MIB)
/* The extent pool may take RLIMIT_AS or RLIMIT_DATA, whichever is lower, divided by this. */
#define LIMIT_DIVISOR 32
/* extent_pool_shrink_by() leaves this many free pages resident. */
#define RESERVE_PAGES (16 * MIB / PAGE_BYTES)
/* It purges nothing until at least this many are due. */
#define BATCH_PAGES (MIB / PAGE_BYTES)

/* One mapping. It starts with this header and four bitmaps, each with a bit for every page. */
struct region {
	struct region *next;
	size_t mapped_bytes;
	uint8_t *bytes;
	struct page_alloc allocator;
	size_t longest_free; /* an upper bound on the longest free range, in pages */
	uint64_t *resident;  /* free pages that have been used, and not purged since */
	uint64_t *recent;    /* pages that were freed since the last extent_pool_age() */
	uint64_t *dirty;     /* pages, free or taken again, that an earlier user has written */
	uint64_t bitmaps[];
};

/* The oldest region comes first and is preferred, so that later ones become empty. */
static struct region *regions;
/* Totals over all regions. `resident_pages` counts only free pages. */
static size_t mapped_bytes, resident_pages;

static bool fits_limits(size_t size)
{
	struct rlimit space = { 0 }, data = { 0 };

	sys(SYS_prlimit64, 0, RLIMIT_AS, NULL, &space);
	sys(SYS_prlimit64, 0, RLIMIT_DATA, NULL, &data);
	return size <= min_of(space.rlim_cur, data.rlim_cur) / LIMIT_DIVISOR;
}

bool extent_pool_exceeds_limits(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	return regions && !fits_limits(mapped_bytes);
}

static struct region *map_region(size_t least_pages)
{
	size_t wanted = max_of(least_pages, max_of(SMALLEST_REGION, mapped_bytes / 4) / PAGE_BYTES);
	size_t words = (wanted + 63) / 64, pages = 64 * words;
	size_t header = page_up(sizeof(struct region) + 4 * words * sizeof(uint64_t));
	size_t size = header + pages * PAGE_BYTES;
	struct region *region = fits_limits(mapped_bytes + size) ? map_apart(size) : NULL;

	if (!region)
		return NULL;
	sys(SYS_madvise, region, size, MADV_DONTDUMP);
	*region = (struct region){ .mapped_bytes = size,
				   .bytes = (uint8_t *)region + header,
				   .allocator = { region->bitmaps, pages },
				   .longest_free = pages,
				   .resident = region->bitmaps + words,
				   .recent = region->bitmaps + 2 * words,
				   .dirty = region->bitmaps + 3 * words };
	mapped_bytes += size;
	return region;
}

void *extent_pool_take(size_t size)
{
	size_t pages = page_up(size) / PAGE_BYTES;

	assert_holds(RANK_ELIDE_INDEX);
	for (struct region **link = &regions;; link = &(*link)->next) {
		struct region *region = *link ?: (*link = map_region(pages));
		size_t first;

		if (!region)
			return NULL;
		if (pages > region->longest_free)
			continue;
		first = page_alloc_take(&region->allocator, pages);
		if (first != NO_PAGES) {
			size_t reused = bitmap_assign(region->resident, first, pages, false);

			resident_pages -= reused;
			/*
			 * New pages add to the resident memory. Purge as many free ones, so that
			 * free ranges which are too short to be of use do not pile up.
			 */
			extent_pool_shrink_by((pages - reused) * PAGE_BYTES);
			return region->bytes + first * PAGE_BYTES;
		}
		region->longest_free = pages - 1;
	}
}

/* The region that holds @memory, and in *@page the number of its page there. */
static struct region *region_of(const void *memory, size_t *page)
{
	struct region *region = regions;

	while ((*page = ((uintptr_t)memory - (uintptr_t)region->bytes) / PAGE_BYTES) >=
	       region->allocator.pages)
		region = region->next;
	return region;
}

void extent_pool_return(void *memory, size_t size, size_t written)
{
	size_t pages = page_up(size) / PAGE_BYTES, first;
	struct region *region;

	assert_holds(RANK_ELIDE_INDEX);
	if (!pages)
		return;
	region = region_of(memory, &first);
	bitmap_assign(region->dirty, first, page_up(written) / PAGE_BYTES, true);
	page_alloc_return(&region->allocator, first, pages);
	region->longest_free = region->allocator.pages;
	resident_pages += bitmap_assign(region->resident, first, pages, true);
	bitmap_assign(region->recent, first, pages, true);
	/*
	 * A read or write may end after the fault thread has, and then nothing would age these
	 * pages.
	 */
	if (!elision_runs())
		extent_pool_trim();
}

static void clear_pages(struct region *region, size_t page, size_t end)
{
	for (size_t stop; (page = bitmap_find(region->dirty, true, page, end)) < end; page = stop) {
		stop = bitmap_find(region->dirty, false, page, end);
		memset(region->bytes + page * PAGE_BYTES, 0, (stop - page) * PAGE_BYTES);
		bitmap_assign(region->dirty, page, stop - page, false);
	}
}

void extent_pool_clear(uint8_t *memory, size_t size)
{
	size_t partial = size % PAGE_BYTES, first;
	struct region *region;

	assert_holds(RANK_ELIDE_INDEX);
	memset(memory, 0, partial);
	if (size == partial)
		return;
	region = region_of(memory + partial, &first);
	clear_pages(region, first, first + size / PAGE_BYTES);
}

void extent_pool_clear_free(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	for (struct region *region = regions; region; region = region->next) {
		size_t end = region->allocator.pages;

		for (size_t page = 0, stop;
		     (page = bitmap_find(region->resident, true, page, end)) < end; page = stop) {
			stop = bitmap_find(region->resident, false, page, end);
			clear_pages(region, page, stop);
		}
	}
}

/* Purges the free pages that are set in @pages, which corresponds to @word of the bitmaps. */
static void purge(struct region *region, size_t word, uint64_t pages)
{
	region->resident[word] &= ~pages;
	region->dirty[word] &= ~pages;
	resident_pages -= (size_t)__builtin_popcountll(pages);
	for (size_t first = 0, end; (first = bitmap_find(&pages, true, first, 64)) < 64;
	     first = end) {
		end = bitmap_find(&pages, false, first, 64);
		sys(SYS_madvise, region->bytes + (64 * word + first) * PAGE_BYTES,
		    (end - first) * PAGE_BYTES, MADV_DONTNEED);
	}
}

static void release(bool spare_recent)
{
	for (struct region **link = &regions, *region; (region = *link);) {
		uint64_t kept = 0;

		for (size_t word = 0; word < region->allocator.pages / 64; word++) {
			uint64_t spared = spare_recent ? region->recent[word] : 0;

			purge(region, word, region->resident[word] & ~spared);
			region->recent[word] = 0;
			kept |= region->resident[word] | region->allocator.taken[word];
		}
		if (kept) {
			link = &region->next;
			continue;
		}
		*link = region->next;
		mapped_bytes -= region->mapped_bytes;
		unmap_apart(region, region->mapped_bytes);
	}
}

void extent_pool_age(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	release(true);
}

void extent_pool_trim(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	release(false);
}

/* Purges all but about the first @kept resident free pages, which will be allocated next. */
static void purge_beyond(size_t kept)
{
	for (struct region *region = regions; region; region = region->next) {
		for (size_t word = 0; word < region->allocator.pages / 64; word++) {
			uint64_t pages = region->resident[word];

			if (kept)
				kept -= min_of(kept, (size_t)__builtin_popcountll(pages));
			else
				purge(region, word, pages);
		}
	}
}

void extent_pool_shrink_by(size_t size)
{
	static size_t pages_to_purge;

	assert_holds(RANK_ELIDE_INDEX);
	pages_to_purge = resident_pages > RESERVE_PAGES ? pages_to_purge + size / PAGE_BYTES : 0;
	if (pages_to_purge < BATCH_PAGES)
		return;
	purge_beyond(resident_pages - min_of(pages_to_purge, resident_pages - RESERVE_PAGES));
	pages_to_purge = 0;
}
