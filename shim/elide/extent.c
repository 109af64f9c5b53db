#include "shim/elide/extent.h"

#include "shim/daemon/mapping.h"
#include "shim/elide/extent_pool.h"
#include "shim/elide/index.h"
#include "shim/elide/scrub.h"
#include "shim/runtime/memory.h"

static _Alignas(PAGE_BYTES) uint8_t zero_bytes[ZERO_BYTES] SPARSE;
struct extent zeros = { .bytes = zero_bytes, .refs = 1 };
const struct extent_store *extent_store;

/* One extent for each chunk that can be borrowed. It is borrowed while it has references. */
static struct extent chunks[LENDABLE_CHUNKS] SPARSE;
static struct slab descriptors = { .size = sizeof(struct extent), .apart = true };
/* The store's extents that wait for extents_sweep(). */
static struct extent *_Atomic retired;
static _Atomic size_t held, held_in_store;
static _Atomic uint32_t borrowed;
static uint32_t forks;

static void count_held(const struct extent *extent, size_t change)
{
	atomic_fetch_add(&held, change);
	if (unlikely(extent->bytes ? extent->stored.pages : extent - chunks >= LARGE_CHUNKS))
		atomic_fetch_add(&held_in_store, change);
}

struct extent *extent_create(size_t size, bool for_input, struct site *origin)
{
	struct extent *extent;

	assert_lacks(RANK_ELIDE_INDEX);
	index_lock();
	extent = slab_take(&descriptors);
	index_unlock();
	if (!extent)
		return NULL;
	*extent = (struct extent){ .refs = 1, .origin = origin, .is_staging = for_input };
	if (for_input && unlikely(extent_store) && extent_store->fill(extent, size))
		return extent;
	extent->room = page_up(size);
	extent->may_clear = true;
	index_lock();
	extent->bytes = extent_pool_take(extent->room);
	index_unlock();
	if (extent->bytes)
		return extent;
	extent_destroy(extent);
	return NULL;
}

void extent_destroy(struct extent *extent)
{
	assert_lacks(RANK_ELIDE_INDEX);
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

	assert_holds(RANK_ELIDE_INDEX);
	extent_pool_return(extent->bytes + kept, extent->room - kept, 0);
	extent->room = kept;
	resize(extent, kept);
}

void extent_commit(struct extent *extent, size_t used, bool final)
{
	assert_lacks(RANK_ELIDE_INDEX);
	if (!final) {
		resize(extent, used);
	} else if (extent->stored.pages) {
		resize(extent, extent_store->shrink(extent, used));
	} else {
		index_lock();
		extent_trim(extent, used);
		index_unlock();
	}
}

void extents_sweep(void)
{
	struct extent *next = load_relaxed(&retired) ? atomic_exchange(&retired, NULL) : NULL;

	assert_lacks(RANK_ELIDE_INDEX);
	for (struct extent *extent; (extent = next);) {
		next = extent->next_retired;
		extent_store->retire(extent);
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
	assert_holds(RANK_ELIDE_INDEX);
	count_held(extent, -extent->size);
	scrub_retire(extent);
	if (extent->room) {
		extent_pool_return(extent->bytes, extent->room, extent->size);
		slab_return(&descriptors, extent);
	} else if (extent->bytes) {
		/*
		 * The store's lock cannot be taken under the index lock, so leave the extent for
		 * extents_sweep().
		 */
		extent->next_retired = load_relaxed(&retired);
		while (!atomic_compare_exchange_weak(&retired, &extent->next_retired, extent))
			continue;
	} else {
		uint32_t index = (uint32_t)(extent - chunks);

		/*
		 * Gives the chunk back, after our last read. Pairs with the load in
		 * arena_held_word().
		 */
		atomic_fetch_and(&session.holder->chunks[index / 64], ~bit_of(index));
		store_relaxed(&borrowed, load_relaxed(&borrowed) - 1);
	}
}

void extent_clear_rest(struct extent *extent)
{
	assert_holds(RANK_ELIDE_INDEX);
	if (extent->room)
		extent_pool_clear(extent->bytes + extent->size, extent->room - extent->size);
}

struct extent *extent_borrow(const struct piece *piece, bool consumed, struct site *origin)
{
	struct loans *loans = &session.arena->loans;
	uint32_t index = lendable_chunk((uintptr_t)(piece->bytes - session.arena->store.bytes));
	struct extent *extent = &chunks[index];

	assert_holds(RANK_ELIDE_INDEX);
	if (index == LENDABLE_CHUNKS)
		return NULL;
	if (!extent->refs) {
		if (load_relaxed(&loans->parked) >= MAX_LENT_CHUNKS ||
		    load_relaxed(&borrowed) >= MAX_LENT_CHUNKS || session.lost)
			return NULL;
		/* The release store of rx_consumed publishes the next two writes. */
		if (!load_relaxed(&loans->begun))
			store_relaxed(&loans->begun, true);
		atomic_fetch_or(&session.holder->chunks[index / 64], bit_of(index));
		store_relaxed(&borrowed, load_relaxed(&borrowed) + 1);
		extent->size = LARGE_CHUNK;
		count_held(extent, extent->size);
		extent->forks = forks;
		/* Higher chunks lie in the write log's pool file, which is never cleared. */
		extent->may_clear = index < LARGE_CHUNKS;
	}
	extent->may_clear &= consumed;
	scrub_note(extent, piece->bytes, piece->length);
	extent->origin = origin;
	extent_get(extent);
	return extent;
}

/*
 * A chunk that was borrowed before a fork never counts as ours alone: a child that was forked while
 * no acceld ran has no record of the chunks that it holds.
 */
bool extent_is_chunk_ours_alone(const struct extent *extent)
{
	uint32_t index = (uint32_t)(extent - chunks);
	uint32_t slots = min_of(atomic_load(&session.arena->process_slots), MAX_PROCESSES);
	/* The fault thread must not wait for the lock under which more holders are mapped. */
	const void *last = (const uint8_t *)&session.arena->holders[slots] - 1;

	assert_holds(RANK_ELIDE_INDEX);
	if (extent->forks != forks || session.lost ||
	    !load_acquire(&granule_is_mapped[granule_of(last)]))
		return false;
	for (uint32_t slot = 0; slot < slots; slot++) {
		struct holder *holder = &session.arena->holders[slot];
		bool holds = atomic_load(&session.arena->tokens[slot]) &&
			     atomic_load(&holder->chunks[index / 64]) & bit_of(index);

		if (holds != (holder == session.holder))
			return false;
	}
	/*
	 * Check the send queues' references last, since a holder adds one before it clears its bit.
	 */
	return !atomic_load(&session.arena->loans.references[index]);
}

void extents_before_fork(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	forks++;
}
