/* Trims the pool of small send chunks (common/trim.h). */
#include "shim/socket/sendq.h"

static struct send_pool *small_pool(void)
{
	return &shared()->pools[false];
}

/* One process of the program looks in each interval. */
static bool is_due(uint64_t now)
{
	bool due = false;

	shared_lock(&shared()->pool_lock);
	if (now >= shared()->next_trim) {
		shared()->next_trim = now + TRIM_INTERVAL;
		due = trim_is_quiet(&shared()->trim, small_pool()->taken);
	}
	shared_unlock(&shared()->pool_lock);
	return due;
}

static void take_back_if_idle(uint32_t index)
{
	uint32_t id = load_relaxed(&shared()->chunk_owners[index]);
	struct endpoint *owner = endpoint_at(id);
	struct sock_state *state = endpoint_state(owner);

	if (!id || !shared_trylock(&state->lock))
		return;
	if (state->tx_head == TX_POOL + index &&
	    trim_is_idle(&state->tx_at_trim, load_relaxed(&owner->tx.written)))
		sendq_trim(owner);
	shared_unlock(&state->lock);
}

/* The pool stays locked, so that a process that dies here loses no chunk. */
static void free_pages(void)
{
	static uint64_t unused[SMALL_CHUNKS / 64] SPARSE; /* under the process lock */
	struct chunk_store *store = &session.arena->store;

	memset(unused, 0, sizeof(unused));
	for (uint32_t id = load_relaxed(&small_pool()->free); id;
	     id = load_relaxed(&store->chunks[id].next))
		unused[(id - TX_POOL) / 64] |= bit_of(id - TX_POOL);
	trim_pages(store, TX_POOL, unused);
}

void sockets_trim(uint64_t now)
{
	struct send_pool *pool = small_pool();
	uint32_t touched = load_relaxed(&pool->touched);

	if (touched <= 2 * TRIM_CHUNKS || !is_due(now))
		return;
	if (load_relaxed(&pool->used) > TRIM_CHUNKS) {
		for (uint32_t index = 0; index < touched; index++)
			take_back_if_idle(index);
	}
	shared_lock(&shared()->pool_lock);
	if (trim_pages_are_due(&shared()->trim, pool->taken, load_relaxed(&pool->used)))
		free_pages();
	shared_unlock(&shared()->pool_lock);
}
