/*
 * The allocator of a program's receive chunks. It has a chunk pool for each class. A chunk that is
 * freed while the program still borrows it is parked, and goes back to its pool once a later scan
 * (a recall) finds that the loan has ended.
 */
#include "common/daemons/shm.h"

/* How many words of the processes' loan bitmaps one allocation may read during a recall. */
#define RECALL_EFFORT 32u

static uint32_t class_of(uint32_t id)
{
	return id >= FIRST_PERSISTENT ? CLASS_PERSISTENT : id >= SMALL_CHUNKS;
}

static const uint32_t first_ids[CLASSES] = { 0, SMALL_CHUNKS, FIRST_PERSISTENT };

static void put(struct rx_allocator *rx_allocator, uint32_t id)
{
	uint32_t class = class_of(id);

	chunk_pool_put(&rx_allocator->classes[class].pool, id - first_ids[class], POOL_LOCKED);
}

/* Whether taking a chunk of @class would use memory that has no pages yet. */
static bool must_grow(const struct chunk_class *class)
{
	return load_relaxed(&class->pool.used) >= load_relaxed(&class->pool.end);
}

/*
 * Updates the count of parked chunks. The shim limits its loans by the copy in the arena, which
 * leaves out persistent chunks, because the receive windows do not depend on those.
 */
static void count_parked(struct rx_allocator *rx_allocator, struct arena *arena, uint32_t id,
			 int change)
{
	rx_allocator->classes[class_of(id)].parked += (uint32_t)change;
	if (class_of(id) == CLASS_LARGE)
		store_relaxed(&arena->loans.parked, rx_allocator->classes[CLASS_LARGE].parked);
}

/*
 * Frees parked chunks whose loans have ended. It checks one word of parked chunks, or with
 * @thorough as many as RECALL_EFFORT allows. Polling, unlike a report from the shim, also finds the
 * chunks of a process that has died.
 */
static void recall(struct rx_allocator *rx_allocator, struct arena *arena, bool persistent,
		   bool thorough)
{
	struct chunk_class *class =
		&rx_allocator->classes[persistent ? CLASS_PERSISTENT : CLASS_LARGE];
	uint32_t first = persistent ? LARGE_CHUNKS / 64 : 0;
	uint32_t count = (persistent ? PERSISTENT_CHUNKS : LARGE_CHUNKS) / 64;
	uint32_t slots = max_of(load_relaxed(&arena->process_slots), 1u);
	uint32_t words = thorough ? max_of(RECALL_EFFORT / slots, 1u) : 1;

	for (uint32_t step = 0; step < count && words; step++) {
		uint32_t word = first + class->parked_hand++ % count;
		uint64_t returned = rx_allocator->parked[word];

		if (!returned)
			continue;
		words--;
		returned &= ~arena_lent_chunks(arena, word, returned);
		rx_allocator->parked[word] &= ~returned;
		for_each_bit(bit, returned) {
			uint32_t id = SMALL_CHUNKS + word * 64 + bit;

			put(rx_allocator, id);
			count_parked(rx_allocator, arena, id, -1);
		}
		/*
		 * The write log returns its oldest chunks first, so the next to come back are near.
		 * Stop, to keep the scan's position there.
		 */
		if (persistent && returned)
			break;
	}
}

void rx_allocator_recall(struct rx_allocator *rx_allocator, struct arena *arena,
			 enum lock_owner owner)
{
	spin_lock(&rx_allocator->lock, RANK_RX_ALLOCATOR, owner);
	recall(rx_allocator, arena, false, true);
	spin_unlock(&rx_allocator->lock);
}

void rx_allocator_open_pool_file(struct rx_allocator *rx_allocator, struct arena *arena,
				 uint32_t count)
{
	if (atomic_load(&rx_allocator->pool_file_lost))
		return;
	atomic_store(&rx_allocator->persistent, count);
	atomic_store(&arena->loans.persistent, count);
}

bool rx_allocator_lose_pool_file(struct rx_allocator *rx_allocator, struct arena *arena)
{
	atomic_store(&arena->loans.persistent, 0);
	return !atomic_exchange(&rx_allocator->pool_file_lost, true);
}

/* The full fence pairs with the one in the shim's shrink_pool(). */
void rx_allocator_publish_end(struct rx_allocator *rx_allocator, struct arena *arena, bool large)
{
	assert_locked(&rx_allocator->lock);
	atomic_store(&arena->receive_pool_ends[large],
		     load_relaxed(&rx_allocator->classes[large].pool.end));
}

static uint32_t take_ordinary(struct rx_allocator *rx_allocator, struct arena *arena, bool large)
{
	struct chunk_pool *pool = &rx_allocator->classes[large].pool;
	uint32_t index = chunk_pool_take(pool, !large, size_of_class(large), POOL_LOCKED);

	if (unlikely(index == NO_CHUNK))
		return 0;
	if (unlikely(index >= load_relaxed(&arena->receive_pool_ends[large])))
		rx_allocator_publish_end(rx_allocator, arena, large);
	return first_ids[large] + index;
}

static uint32_t take_persistent(struct rx_allocator *rx_allocator, struct arena *arena)
{
	struct chunk_class *class = &rx_allocator->classes[CLASS_PERSISTENT];
	uint32_t count = load_acquire(&rx_allocator->persistent), index;

	if (likely(!count) || load_relaxed(&rx_allocator->pool_file_lost))
		return 0;
	if (must_grow(class) && class->parked)
		recall(rx_allocator, arena, true, true);
	index = chunk_pool_take(&class->pool, 0, count, POOL_LOCKED);
	return index == NO_CHUNK ? 0 : FIRST_PERSISTENT + index;
}

uint32_t rx_allocator_take(struct rx_allocator *rx_allocator, struct arena *arena, bool large,
			   uint32_t flow, enum lock_owner owner)
{
	const struct chunk_class *ordinary = &rx_allocator->classes[CLASS_LARGE];
	uint32_t id;

	spin_lock(&rx_allocator->lock, RANK_RX_ALLOCATOR, owner);
	id = large ? take_persistent(rx_allocator, arena) : 0;
	if (large && unlikely(ordinary->parked))
		recall(rx_allocator, arena, false, !id && must_grow(ordinary));
	if (!id)
		id = take_ordinary(rx_allocator, arena, large);
	if (!id)
		id = take_ordinary(rx_allocator, arena, !large);
	if (id)
		rx_allocator->chunks[id] = (struct rx_chunk){ .flow = flow };
	spin_unlock(&rx_allocator->lock);
	return id;
}

void rx_allocator_mark_taken(struct rx_allocator *rx_allocator, uint32_t id)
{
	struct chunk_pool *pool = &rx_allocator->classes[class_of(id)].pool;
	uint32_t index = id - first_ids[class_of(id)];

	chunk_pool_try(pool, index, load_relaxed(&pool->groups[index / GROUP_CHUNKS]), POOL_LOCKED);
}

void rx_allocator_free(struct rx_allocator *rx_allocator, struct arena *arena, uint32_t first,
		       uint32_t stop, enum lock_owner owner)
{
	spin_lock(&rx_allocator->lock, RANK_RX_ALLOCATOR, owner);
	for (uint32_t id = first, next; id && id != stop && id < POOL_CHUNKS; id = next) {
		struct rx_chunk *chunk = &rx_allocator->chunks[id];

		/* A fast path that died while freeing can leave a chain that runs into free chunks.
		 */
		if (!chunk->flow)
			break;
		next = chunk->next;
		chunk->flow = 0;
		if (likely(!chunk_is_lent(arena, id))) {
			put(rx_allocator, id);
			continue;
		}
		rx_allocator->parked[(id - SMALL_CHUNKS) / 64] |= bit_of(id - SMALL_CHUNKS);
		count_parked(rx_allocator, arena, id, 1);
	}
	spin_unlock(&rx_allocator->lock);
}
