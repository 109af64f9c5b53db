/* The allocator of a program's receive chunks. Last freed is first taken, to stay in the cache. */
#include "common/core.h"

/* How many holders' words one allocation may read in search of returned chunks. */
#define RECALL_EFFORT 32u

static uint32_t class_of(uint32_t id)
{
	return id >= FIRST_PERSISTENT ? CLASS_PERSISTENT : id >= SMALL_CHUNKS;
}

static void put(struct ledger *ledger, uint32_t id)
{
	struct chunk_class *class = &ledger->classes[class_of(id)];

	ledger->chunks[id].next = class->free;
	class->free = id;
	class->used--;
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

/* The class has @count chunks, from @first on. */
static uint32_t take_from(struct ledger *ledger, uint32_t first, uint32_t count)
{
	struct chunk_class *class = &ledger->classes[class_of(first)];
	uint32_t id = class->free;

	if (id)
		class->free = ledger->chunks[id].next;
	else if (class->touched < count)
		id = first + class->touched++;
	class->used += id != 0;
	class->taken += id != 0;
	return id;
}

static uint32_t take_ordinary(struct ledger *ledger, bool large)
{
	return large ? take_from(ledger, SMALL_CHUNKS, LARGE_CHUNKS)
		     : take_from(ledger, 1, SMALL_CHUNKS - 1);
}

static uint32_t take_persistent(struct ledger *ledger, struct arena *arena)
{
	const struct chunk_class *class = &ledger->classes[CLASS_PERSISTENT];
	uint32_t count = load_acquire(&ledger->persistent);

	if (likely(!count) || load_relaxed(&ledger->pool_file_lost))
		return 0;
	if (!class->free && class->parked)
		recall(ledger, arena, true, true);
	return take_from(ledger, FIRST_PERSISTENT, count);
}

uint32_t ledger_take(struct ledger *ledger, struct arena *arena, bool large, uint32_t flow,
		     enum lock_owner owner)
{
	const struct chunk_class *ordinary = &ledger->classes[CLASS_LARGE];
	uint32_t id;

	spin_lock(&ledger->lock, owner);
	id = large ? take_persistent(ledger, arena) : 0;
	if (large && unlikely(ordinary->parked))
		recall(ledger, arena, false, !id && !ordinary->free);
	if (!id)
		id = take_ordinary(ledger, large);
	if (!id)
		id = take_ordinary(ledger, !large);
	if (id)
		ledger->chunks[id] = (struct rx_chunk){ .flow = flow };
	spin_unlock(&ledger->lock);
	return id;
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
