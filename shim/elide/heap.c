/*
 * free() and realloc() are hints: an allocator that is linked in statically never comes here, and
 * its stale views are replaced, purged or collected like any others.
 *
 * glibc's malloc maps and trims large blocks as they come and go, so that none stays absent. Where
 * its blocks become lazy, the same call is given blocks from the pool from then on.
 */
#include "shim/elide/heap.h"

#include <malloc.h>

#include "shim/elide/events.h"
#include "shim/elide/extent.h"
#include "shim/elide/fill.h"
#include "shim/elide/policy.h"
#include "shim/elide/pool.h"
#include "shim/runtime/report.h"
#include "shim/runtime/symbols.h"

#define RECENT 32u

/* A block with no lazy page this near its start is not worth asking for its size. */
#define NEAR ((uintptr_t)64 * KIB)

static bool knows_sizes, is_glibcs, may_give_blocks;

static struct {
	_Atomic uintptr_t start, end;
	struct site *_Atomic site;
} recent[RECENT] SPARSE;

void heap_prepare(void)
{
	static const char *const names[] = { "malloc", "free", "realloc", "malloc_usable_size" };
	const struct link_map *allocator = symbol_next("malloc").object;
	bool is_whole = true, is_hooked = true;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		is_whole &= symbol_next(names[i]).object == allocator;
		is_hooked &= symbol_first(names[i]).object == symbols_own_object();
	}
	knows_sizes = is_whole;
	is_glibcs = is_whole && allocator == symbol_next("_Fork").object;
	/* Other allocators have more ways to free a block, which would not come to us. */
	may_give_blocks = is_glibcs && is_hooked;
	atomic_store(&elision.has_run, true);
}

void heap_note_destination(uintptr_t address)
{
	for (size_t i = 0; i < RECENT; i++) {
		struct site *site = load_relaxed(&recent[i].site);

		if (site && address >= load_relaxed(&recent[i].start) &&
		    address < load_relaxed(&recent[i].end))
			store_relaxed(&site->on, true);
	}
}

static void *remember(void *block, size_t size, struct site *site)
{
	static _Atomic uint32_t next;
	uint32_t at = atomic_fetch_add(&next, 1) % RECENT;

	store_relaxed(&recent[at].start, (uintptr_t)block);
	store_relaxed(&recent[at].end, block ? (uintptr_t)block + size : 0);
	store_relaxed(&recent[at].site, site);
	return block;
}

void *elide_allocate(size_t size, const void *caller)
{
	struct site *site;
	void *block = NULL;

	if (!may_give_blocks || !may_elide() || !elision_wants(size, block_size))
		return REAL(malloc)(size);
	site = site_of(caller, SITE_ALLOCATION);
	if (site_is_on(site)) {
		call_enter();
		block = pool_take_block(size);
		call_leave();
		tally(blocks_allocated, !!block);
	}
	return block ?: remember(REAL(malloc)(size), size, site);
}

/* Where glibc puts a block that has a mapping to itself, which it unmaps and moves past our hooks.
 */
static bool may_have_own_mapping(void *block)
{
	return (uintptr_t)block % PAGE_BYTES == 2 * sizeof(size_t) ||
	       (uintptr_t)block % PAGE_BYTES == 0;
}

/* Returns 0 unless the block is the pool's, or seems to have lazy pages. */
static size_t size_of_interest(void *block)
{
	uintptr_t start = (uintptr_t)block;

	if (is_block(block))
		return malloc_usable_size(block);
	if (!block || !knows_sizes ||
	    !(may_have_own_mapping(block) || pages_any(PAGE_LAZY, start, start + NEAR)))
		return 0;
	return REAL(malloc_usable_size)(block);
}

/* The pages stay absent, ready for their next use. It waits for a fork: they may be unmapped next.
 */
static void release_views(void *block, size_t size)
{
	uintptr_t start = page_up((uintptr_t)block), end = page_down((uintptr_t)block + size);

	if (start >= end || self.depth || !pages_any(PAGE_LAZY, start, end))
		return;
	call_enter();
	/* Until the event of a move is heard, the views here may be those of the pages that left.
	 */
	if (index_lock_current()) {
		index_forget(0, start, end);
		index_unlock();
	}
	extents_sweep();
	call_leave();
}

void elide_free(void *block)
{
	release_views(block, size_of_interest(block));
	if (!is_block(block)) {
		REAL(free)(block);
		return;
	}
	call_enter();
	pool_return(block);
	call_leave();
}

static void *reallocate_plainly(void *block, size_t size, size_t old_size)
{
	uintptr_t start = (uintptr_t)block;

	/* As in the hook of mremap(). */
	if (size > old_size && old_size && may_have_own_mapping(block) && !self.depth) {
		call_enter();
		make_ordinary(PAGE_LAZY, start, start + old_size, true);
		call_leave();
	}
	/* glibc never fails to shrink a block, and may unmap the rest. */
	if (size < old_size && is_glibcs)
		release_views((char *)block + size, old_size - size);
	return REAL(realloc)(block, size);
}

void *elide_reallocate(void *block, size_t size, const void *caller)
{
	size_t old_size = size_of_interest(block), kept = min_of(size, old_size);
	uintptr_t start = (uintptr_t)block;
	void *moved;

	if (!block)
		return elide_allocate(size, caller);
	/* With few lazy pages the allocator does better: it may grow in place, or remap. */
	if (!is_block(block) &&
	    (size <= old_size ||
	     2 * pages_count(PAGE_LAZY, start, start + kept) * PAGE_BYTES <= kept))
		return reallocate_plainly(block, size, old_size);
	if (size <= old_size && size > old_size / 2)
		return block;
	moved = size ? elide_allocate(size, caller) : NULL;
	if (size && !moved)
		return size <= old_size ? block : NULL;
	if (moved)
		elide_move(moved, block, kept, caller);
	elide_free(block);
	return moved;
}
