#include "shim/elide/extent.h"

#include <sys/mman.h>

#include "shim/daemon/session.h"
#include "shim/elide/pages.h"
#include "shim/elide/pool.h"
#include "shim/persist/store.h"

#define MOST_UNSWEPT (8 * MIB)

static _Alignas(PAGE_BYTES) uint8_t zero_bytes[ZERO_BYTES] SPARSE;
struct extent zeros = { .bytes = zero_bytes, .refs = 1 };

static struct extent chunks[LENDABLE_CHUNKS] SPARSE;
static struct extent *_Atomic retired;
static _Atomic size_t held, held_in_store, unswept;
static _Atomic uint32_t borrowed;

static void count_held(const struct extent *extent, size_t change)
{
	atomic_fetch_add(&held, change);
	if (unlikely(extent->bytes ? extent->stored.pages : extent - chunks >= LARGE_CHUNKS))
		atomic_fetch_add(&held_in_store, change);
}

struct extent *extent_create(size_t size, bool for_input, struct site *origin)
{
	struct extent *extent = pool_take(sizeof(*extent), false);

	if (!extent)
		return NULL;
	*extent = (struct extent){ .refs = 1, .origin = origin };
	if (!for_input || !store_fill(extent, size))
		extent->bytes = pool_take(size, for_input);
	if (extent->bytes)
		return extent;
	pool_return(extent);
	return NULL;
}

static size_t shrink(struct extent *extent, size_t size)
{
	return extent->stored.pages ? store_shrink(extent, size) : pool_shrink(extent->bytes, size);
}

void extent_settle(struct extent *extent, size_t used, bool final)
{
	size_t size = final ? shrink(extent, used) : used;

	count_held(extent, size - extent->size);
	extent->size = size;
}

void extents_sweep(void)
{
	struct extent *next = load_relaxed(&retired) ? atomic_exchange(&retired, NULL) : NULL;

	for (struct extent *extent; (extent = next);) {
		next = extent->next_retired;
		atomic_fetch_sub(&unswept, extent->size);
		if (extent->stored.pages) {
			store_retire(extent);
			continue;
		}
		pool_return(extent->bytes);
		pool_return(extent);
	}
}

size_t extents_held(void)
{
	return load_relaxed(&held);
}

size_t extents_held_in_store(void)
{
	return load_relaxed(&held_in_store);
}

uint32_t extents_borrowed(void)
{
	return load_relaxed(&borrowed);
}

/* No sweep may come for a long time. The pool is not registered, so this makes no event. */
static void purge_if_many(const struct extent *extent)
{
	uintptr_t start = page_up((uintptr_t)extent->bytes);
	uintptr_t end = page_down((uintptr_t)extent->bytes + extent->size);

	if (atomic_fetch_add(&unswept, extent->size) > MOST_UNSWEPT && start < end &&
	    !extent->stored.pages)
		sys(SYS_madvise, start, end - start, MADV_DONTNEED);
}

/* The fault thread retires extents too, and cannot call jemalloc. */
void extent_retire(struct extent *extent)
{
	count_held(extent, -extent->size);
	if (extent->bytes) {
		purge_if_many(extent);
		extent->next_retired = load_relaxed(&retired);
		while (!atomic_compare_exchange_weak(&retired, &extent->next_retired, extent))
			continue;
	} else {
		uint32_t index = (uint32_t)(extent - chunks);

		/* We have finished reading it. Pairs with the load in arena_held_word(). */
		atomic_fetch_and(&session.holder->chunks[index / 64], ~bit_of(index));
		store_relaxed(&borrowed, load_relaxed(&borrowed) - 1);
	}
}

struct extent *extent_borrow(const uint8_t *bytes, struct site *origin)
{
	struct loans *loans = &session.arena->loans;
	uint32_t index = lendable_chunk((uintptr_t)(bytes - session.arena->store.bytes));
	struct extent *extent = &chunks[index];

	if (index == LENDABLE_CHUNKS)
		return NULL;
	if (!extent->refs) {
		if (load_relaxed(&loans->parked) >= MAX_LENT_CHUNKS ||
		    load_relaxed(&borrowed) >= MAX_LENT_CHUNKS || session.lost)
			return NULL;
		/* The release of rx_consumed publishes both. */
		if (!load_relaxed(&loans->begun))
			store_relaxed(&loans->begun, true);
		atomic_fetch_or(&session.holder->chunks[index / 64], bit_of(index));
		store_relaxed(&borrowed, load_relaxed(&borrowed) + 1);
		extent->size = LARGE_CHUNK;
		count_held(extent, extent->size);
	}
	extent->origin = origin;
	extent_get(extent);
	return extent;
}
