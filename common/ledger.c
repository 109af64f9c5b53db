/* The allocator of a program's receive chunks. Last freed is first taken, to stay in the cache. */
#include "common/core.h"

/* How many holders' words one allocation may read in search of returned chunks. */
#define RECALL_EFFORT 32u

static void put(struct ledger *ledger, uint32_t id)
{
	struct chunk_class *class = &ledger->classes[chunk_is_large(id)];

	ledger->chunks[id].next = class->free;
	class->free = id;
	class->used--;
}

static void count_parked(struct ledger *ledger, struct arena *arena, int change)
{
	ledger->parked_count += (uint32_t)change;
	store_relaxed(&arena->loans.parked, ledger->parked_count);
}

/* Asking, where the shim could tell, also finds the chunks of a process that has died. */
static void recall(struct ledger *ledger, struct arena *arena, bool in_earnest)
{
	uint32_t slots = max_of(load_relaxed(&arena->process_slots), 1u);
	uint32_t words = in_earnest ? max_of(RECALL_EFFORT / slots, 1u) : 1;

	for (uint32_t step = 0; step < ARRAY_SIZE(ledger->parked) && words; step++) {
		uint32_t word = ledger->parked_hand++ % ARRAY_SIZE(ledger->parked);
		uint64_t returned = ledger->parked[word];

		if (!returned)
			continue;
		words--;
		returned &= ~arena_lent_chunks(arena, word, returned);
		ledger->parked[word] &= ~returned;
		for_each_bit(bit, returned) {
			put(ledger, SMALL_CHUNKS + word * 64 + bit);
			count_parked(ledger, arena, -1);
		}
	}
}

void ledger_recall(struct ledger *ledger, struct arena *arena, enum lock_owner owner)
{
	spin_lock(&ledger->lock, owner);
	recall(ledger, arena, true);
	spin_unlock(&ledger->lock);
}

static uint32_t take_from(struct ledger *ledger, bool large)
{
	struct chunk_class *class = &ledger->classes[large];
	uint32_t id = class->free;

	if (id)
		class->free = ledger->chunks[id].next;
	else if (class->touched < (large ? LARGE_CHUNKS : SMALL_CHUNKS - 1))
		id = (large ? SMALL_CHUNKS : 1) + class->touched++;
	class->used += id != 0;
	class->taken += id != 0;
	return id;
}

uint32_t ledger_take(struct ledger *ledger, struct arena *arena, bool large, uint32_t flow,
		     enum lock_owner owner)
{
	uint32_t id;

	spin_lock(&ledger->lock, owner);
	if (unlikely(ledger->parked_count) && large)
		recall(ledger, arena, !ledger->classes[true].free);
	id = take_from(ledger, large);
	if (!id)
		id = take_from(ledger, !large);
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
		count_parked(ledger, arena, 1);
	}
	spin_unlock(&ledger->lock);
}
