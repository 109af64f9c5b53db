/*
 * With many connections, each step of serving a flow misses the cache: the flow, then its endpoint,
 * then its chunks. Prefetching each step for a whole batch overlaps those misses. No lock is held,
 * so a value that is read here is only ever used as an address to prefetch.
 */
#include "fastpath/engine/engine.h"

static void fetch_two_lines(const void *address)
{
	__builtin_prefetch(address, 1);
	__builtin_prefetch((const char *)address + CACHE_LINE, 1);
}

void engine_prefetch(struct engine *engine, const uint32_t *ids, uint32_t count)
{
	struct daemon_shm *shm = engine->shm;

	for (uint32_t i = 0; i < count; i++)
		fetch_two_lines(&shm->flows[ids[i]]);
	for (uint32_t i = 0; i < count; i++) {
		const struct flow *flow = &shm->flows[ids[i]];
		uint32_t program = flow->program % MAX_PROGRAMS;
		struct arena *arena = engine->programs[program].arena;

		if (unlikely(!arena))
			continue;
		fetch_two_lines(&arena->endpoints[flow->endpoint % MAX_ENDPOINTS]);
		__builtin_prefetch(&shm->rx_allocators[program].chunks[flow->rx_head % POOL_CHUNKS],
				   1);
	}
}
