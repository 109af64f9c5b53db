/* The allocator of a program's receive chunks: a pool for each class, and the loans from them. */
#include "common/daemons/shm.h"

/* How many holders' words one allocation may read in search of returned chunks. */
#define RECALL_EFFORT 32u

static uint32_t class_of(uint32_t id)
{
	return id >= FIRST_PERSISTENT ? CLASS_PERSISTENT : id >= SMALL_CHUNKS;
}

static const uint32_t first_ids[CLASSES] = { 0, SMALL_CHUNKS, FIRST_PERSISTENT };

static void put(struct ledger *ledger, uint32_t id)
{
	uint32_t class = class_of(id);

	chunk_pool_put(&ledger->classes[class].pool, id - first_ids[class], POOL_LOCKED);
}

/* Whether taking a chunk of @class would use memory that has no pages yet. */
static bool must_grow(const struct chunk_class *class)
{
	return load_relaxed(&class->pool.used) >= load_relaxed(&class->pool.end);
}

/* The windows do not depend on persistent chunks, so the shim's limit leaves those out. */
static void count_parked(struct ledger *ledger, struct arena *arena, uint32_t id, int change)
{
	ledger->classes[class_of(id)].parked += (uint32_t)change;
	if (class_of(id) == CLASS_LARGE)
		store_relaxed(&arena->loans.parked, ledger->classes[CLASS_LARGE].parked);
}

/* Asking, where the shim could tell, also finds the chunks of a process that has died. */
static void recall(struct ledger *ledger, struct arena *arena, bool persistent, bool in_earnest)
{
	struct chunk_class *class = &ledger->classes[persistent ? CLASS_PERSISTENT : CLASS_LARGE];
	uint32_t first = persistent ? LARGE_CHUNKS / 64 : 0;
	uint32_t count = (persistent ? PERSISTENT_CHUNKS : LARGE_CHUNKS) / 64;
	uint32_t slots = max_of(load_relaxed(&arena->process_slots), 1u);
	uint32_t words = in_earnest ? max_of(RECALL_EFFORT / slots, 1u) : 1;

	for (uint32_t step = 0; step < count && words; step++) {
		uint32_t word = first + class->parked_hand++ % count;
		uint64_t returned = ledger->parked[word];

		if (!returned)
			continue;
		words--;
		returned &= ~arena_lent_chunks(arena, word, returned);
		ledger->parked[word] &= ~returned;
		for_each_bit(bit, returned) {
			uint32_t id = SMALL_CHUNKS + word * 64 + bit;

			put(ledger, id);
			count_parked(ledger, arena, id, -1);
		}
		/* A log returns its oldest first, so the hand stays just behind it. */
		if (persistent && returned)
			break;
	}
}

void ledger_recall(struct ledger *ledger, struct arena *arena, enum lock_owner owner)
{
	spin_lock(&ledger->lock, owner);
	recall(ledger, arena, false, true);
	spin_unlock(&ledger->lock);
}

void ledger_open_pool_file(struct ledger *ledger, struct arena *arena, uint32_t count)
{
	if (atomic_load(&ledger->pool_file_lost))
		return;
	atomic_store(&ledger->persistent, count);
	atomic_store(&arena->loans.persistent, count);
}

bool ledger_lose_pool_file(struct ledger *ledger, struct arena *arena)
{
	atomic_store(&arena->loans.persistent, 0);
	return !atomic_exchange(&ledger->pool_file_lost, true);
}

/* The full fence pairs with the one in the shim's shrink_pool(). */
void ledger_publish_end(struct ledger *ledger, struct arena *arena, bool large)
{
	atomic_store(&arena->receive_pool_ends[large],
		     load_relaxed(&ledger->classes[large].pool.end));
}

static uint32_t take_ordinary(struct ledger *ledger, struct arena *arena, bool large)
{
	struct chunk_pool *pool = &ledger->classes[large].pool;
	uint32_t index = chunk_pool_take(pool, !large, size_of_class(large), POOL_LOCKED);

	if (unlikely(index == NO_CHUNK))
		return 0;
	if (unlikely(index >= load_relaxed(&arena->receive_pool_ends[large])))
		ledger_publish_end(ledger, arena, large);
	return first_ids[large] + index;
}

static uint32_t take_persistent(struct ledger *ledger, struct arena *arena)
{
	struct chunk_class *class = &ledger->classes[CLASS_PERSISTENT];
	uint32_t count = load_acquire(&ledger->persistent), index;

	if (likely(!count) || load_relaxed(&ledger->pool_file_lost))
		return 0;
	if (must_grow(class) && class->parked)
		recall(ledger, arena, true, true);
	index = chunk_pool_take(&class->pool, 0, count, POOL_LOCKED);
	return index == NO_CHUNK ? 0 : FIRST_PERSISTENT + index;
}

uint32_t ledger_take(struct ledger *ledger, struct arena *arena, bool large, uint32_t flow,
		     enum lock_owner owner)
{
	const struct chunk_class *ordinary = &ledger->classes[CLASS_LARGE];
	uint32_t id;

	spin_lock(&ledger->lock, owner);
	id = large ? take_persistent(ledger, arena) : 0;
	if (large && unlikely(ordinary->parked))
		recall(ledger, arena, false, !id && must_grow(ordinary));
	if (!id)
		id = take_ordinary(ledger, arena, large);
	if (!id)
		id = take_ordinary(ledger, arena, !large);
	if (id)
		ledger->chunks[id] = (struct rx_chunk){ .flow = flow };
	spin_unlock(&ledger->lock);
	return id;
}

void ledger_mark_taken(struct ledger *ledger, uint32_t id)
{
	struct chunk_pool *pool = &ledger->classes[class_of(id)].pool;
	uint32_t index = id - first_ids[class_of(id)];

	chunk_pool_try(pool, index, load_relaxed(&pool->groups[index / GROUP_CHUNKS]), POOL_LOCKED);
}

void ledger_free(struct ledger *ledger, struct arena *arena, uint32_t first, uint32_t stop,
		 enum lock_owner owner)
{
	spin_lock(&ledger->lock, owner);
	for (uint32_t id = first, next; id && id != stop && id < POOL_CHUNKS; id = next) {
		struct rx_chunk *chunk = &ledger->chunks[id];

		/* A fast path that died while freeing can leave a chain that runs into free chunks.
		 */
		if (!chunk->flow)
			break;
		next = chunk->next;
		chunk->flow = 0;
		if (likely(!chunk_is_lent(arena, id))) {
			put(ledger, id);
			continue;
		}
		ledger->parked[(id - SMALL_CHUNKS) / 64] |= bit_of(id - SMALL_CHUNKS);
		count_parked(ledger, arena, id, 1);
	}
	spin_unlock(&ledger->lock);
}
