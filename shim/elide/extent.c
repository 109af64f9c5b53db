#include "shim/elide/extent.h"

#include "shim/daemon/session.h"
#include "shim/elide/index.h"
#include "shim/elide/pool.h"
#include "shim/persist/store.h"
#include "shim/runtime/memory.h"

static _Alignas(PAGE_BYTES) uint8_t zero_bytes[ZERO_BYTES] SPARSE;
struct extent zeros = { .bytes = zero_bytes, .refs = 1 };

static struct extent chunks[LENDABLE_CHUNKS] SPARSE;
static struct slab descriptors = { .size = sizeof(struct extent), .apart = true };
static struct extent *_Atomic retired;
static _Atomic size_t held, held_in_store;
static _Atomic uint32_t borrowed;

static void count_held(const struct extent *extent, size_t change)
{
	atomic_fetch_add(&held, change);
	if (unlikely(extent->bytes ? extent->stored.pages : extent - chunks >= LARGE_CHUNKS))
		atomic_fetch_add(&held_in_store, change);
}

struct extent *extent_create(size_t size, bool for_input, struct site *origin)
{
	struct extent *extent;

	index_lock();
	extent = slab_take(&descriptors);
	index_unlock();
	if (!extent)
		return NULL;
	*extent = (struct extent){ .refs = 1, .origin = origin };
	if (for_input && store_fill(extent, size))
		return extent;
	extent->room = page_up(size);
	index_lock();
	extent->bytes = pool_take(extent->room);
	index_unlock();
	if (extent->bytes)
		return extent;
	extent_destroy(extent);
	return NULL;
}

void extent_destroy(struct extent *extent)
{
	index_lock();
	slab_return(&descriptors, extent);
	index_unlock();
}

static void resize(struct extent *extent, size_t size)
{
	count_held(extent, size - extent->size);
	extent->size = size;
}

void extent_trim(struct extent *extent, size_t used)
{
	size_t kept = page_up(used);

	pool_return(extent->bytes + kept, extent->room - kept);
	extent->room = kept;
	resize(extent, kept);
}

void extent_settle(struct extent *extent, size_t used, bool final)
{
	if (!final) {
		resize(extent, used);
	} else if (extent->stored.pages) {
		resize(extent, store_shrink(extent, used));
	} else {
		index_lock();
		extent_trim(extent, used);
		index_unlock();
	}
}

void extents_sweep(void)
{
	struct extent *next = load_relaxed(&retired) ? atomic_exchange(&retired, NULL) : NULL;

	for (struct extent *extent; (extent = next);) {
		next = extent->next_retired;
		store_retire(extent);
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

void extent_retire(struct extent *extent)
{
	count_held(extent, -extent->size);
	if (extent->room) {
		pool_return(extent->bytes, extent->room);
		slab_return(&descriptors, extent);
	} else if (extent->bytes) {
		/* The store's lock cannot be taken under the index's, so it waits for a sweep. */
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
