/*
 * free() and realloc() are hints: an allocator that is linked in statically never comes here, and
 * its stale views are replaced, purged or collected like any others.
 *
 * Every block is allocated and freed by the program's own allocator, whichever way it is reached.
 */
#include "shim/elide/heap.h"

#include <malloc.h>

#include "shim/elide/elide.h"
#include "shim/elide/events.h"
#include "shim/elide/fill.h"
#include "shim/runtime/symbols.h"

/* With an allocator other than glibc's, only this much of a block is searched for lazy pages. */
#define NEAR ((uintptr_t)64 * KIB)

static bool knows_sizes, is_glibcs;

void heap_prepare(void)
{
	static const char *const names[] = { "free", "realloc", "malloc_usable_size" };
	static bool prepared;
	const struct link_map *allocator;
	bool is_one_allocator = true;

	if (prepared)
		return;
	prepared = true;
	allocator = symbol_next("malloc").object;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		is_one_allocator &= symbol_next(names[i]).object == allocator;
	knows_sizes = is_one_allocator;
	is_glibcs = is_one_allocator && allocator == symbol_next("_Fork").object;
}

/*
 * Whether @block lies where glibc puts one that has a mapping to itself. glibc unmaps and moves
 * those without passing our hooks.
 */
static bool may_have_own_mapping(void *block)
{
	return (uintptr_t)block % PAGE_BYTES == 2 * sizeof(size_t) ||
	       (uintptr_t)block % PAGE_BYTES == 0;
}

/* glibc keeps a block's size just before it, with flags in the low bits. */
static size_t length_to_search(void *block)
{
	return is_glibcs ? min_of(((size_t *)block)[-1], ADDRESS_END) : NEAR;
}

/*
 * The block's size, or 0 if it seems to have no lazy page. With glibc no lazy page may be missed:
 * glibc trims its heap without passing our hooks, and a child that is being forked might miss the
 * event.
 */
static size_t size_if_lazy(void *block)
{
	uintptr_t start = (uintptr_t)block;

	if (!block || !knows_sizes ||
	    !(may_have_own_mapping(block) ||
	      pages_any(PAGE_LAZY, start, start + length_to_search(block))))
		return 0;
	return REAL(malloc_usable_size)(block);
}

/*
 * Releases the views of the block's whole pages, which stay absent for their next use. This waits
 * for a fork in progress, because the allocator may unmap the pages next.
 */
static void release_views(void *block, size_t size)
{
	uintptr_t start = page_up((uintptr_t)block), end = page_down((uintptr_t)block + size);

	if (start >= end || self.depth || !pages_any(PAGE_LAZY, start, end))
		return;
	call_enter();
	/*
	 * While the event of a move is pending, the views here may belong to pages that have moved
	 * away.
	 */
	if (index_lock_current()) {
		index_forget(0, start, end);
		index_unlock();
	} else {
		make_ordinary(PAGE_LAZY, start, end, true);
	}
	extents_sweep();
	call_leave();
}

void elide_free(void *block)
{
	release_views(block, size_if_lazy(block));
	REAL(free)(block);
}

static void *reallocate_plainly(void *block, size_t size, size_t old_size)
{
	uintptr_t start = (uintptr_t)block;

	/*
	 * The allocator may call mremap(), so fill the pages first, as the hook of mremap() does.
	 */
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
	size_t old_size = size_if_lazy(block);
	uintptr_t start = (uintptr_t)block;
	void *moved;

	/* With few lazy pages the allocator does better: it may grow in place, or remap. */
	if (size <= old_size ||
	    2 * pages_count(PAGE_LAZY, start, start + old_size) * PAGE_BYTES <= old_size)
		return reallocate_plainly(block, size, old_size);
	moved = REAL(malloc)(size);
	if (!moved)
		return NULL;
	elide_move(moved, block, old_size, caller);
	elide_free(block);
	return moved;
}
