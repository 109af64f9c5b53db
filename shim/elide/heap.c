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

/* Another allocator's block with no lazy page this near its start is not worth asking for its size.
 */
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

/* Where glibc puts a block that has a mapping to itself, which it unmaps and moves past our hooks.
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
 * Returns 0 unless the block seems to have lazy pages. With glibc none may be missed: it trims its
 * heap past our hooks, and a child that is being forked might not hear of that.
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
