/* The allocator of a program's receive chunks. Last freed is first taken, to stay in the cache. */
#include "common/core.h"

static uint32_t take_from(struct ledger *ledger, bool large)
{
	struct chunk_class *class = &ledger->classes[large];
	uint32_t id = class->free;

	if (id)
		class->free = ledger->chunks[id].next;
	else if (class->touched < (large ? LARGE_CHUNKS : SMALL_CHUNKS - 1))
		id = (large ? SMALL_CHUNKS : 1) + class->touched++;
	class->used += id != 0;
	return id;
}

uint32_t ledger_take(struct ledger *ledger, bool large, uint32_t flow, enum lock_owner owner)
{
	uint32_t id;

	spin_lock(&ledger->lock, owner);
	id = take_from(ledger, large);
	if (!id)
		id = take_from(ledger, !large);
	if (id)
		ledger->chunks[id] = (struct rx_chunk){ .flow = flow };
	spin_unlock(&ledger->lock);
	return id;
}

void ledger_free(struct ledger *ledger, uint32_t first, uint32_t stop, enum lock_owner owner)
{
	spin_lock(&ledger->lock, owner);
	for (uint32_t id = first, next; id && id != stop && id < POOL_CHUNKS; id = next) {
		struct chunk_class *class = &ledger->classes[chunk_is_large(id)];
		struct rx_chunk *chunk = &ledger->chunks[id];

		/* A fast path that died while freeing can leave a chain that runs into free chunks.
		 */
		if (!chunk->flow)
			break;
		next = chunk->next;
		chunk->flow = 0;
		chunk->next = class->free;
		class->free = id;
		class->used--;
	}
	spin_unlock(&ledger->lock);
}
