/* Trims the pools of send chunks (common/trim.h). */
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
static void free_pages(bool large)
{
	static uint64_t unused[SMALL_CHUNKS / 64] SPARSE; /* under the process lock */
	struct chunk_store *store = &session.arena->store;

	memset(unused, 0, size_of_class(large) / 8);
	for (uint32_t id = load_relaxed(&shared()->pools[large].free); id;
	     id = load_relaxed(&store->chunks[id].next)) {
		uint32_t index = id - TX_POOL - first_of_class(large);

		unused[index / 64] |= bit_of(index);
	}
	trim_pages(store, TX_POOL, large, unused);
}

/* Its user is short of memory, so all that has been acknowledged goes back, busy or not. */
static void squeeze(bool large)
{
	struct send_pool *pool = &shared()->pools[large];
	uint32_t freed;

	for (uint32_t index = 0; index < load_relaxed(&pool->touched); index++) {
		uint32_t id = load_relaxed(&shared()->chunk_owners[first_of_class(large) + index]);
		struct endpoint *owner = endpoint_at(id);

		if (id && shared_trylock(&endpoint_state(owner)->lock)) {
			sendq_trim(owner);
			shared_unlock(&endpoint_state(owner)->lock);
		}
	}
	shared_lock(&shared()->pool_lock);
	freed = pool->taken - load_relaxed(&pool->used);
	if (freed != pool->freed_at_squeeze)
		free_pages(large);
	pool->freed_at_squeeze = freed;
	shared_unlock(&shared()->pool_lock);
}

void sockets_trim(uint64_t now)
{
	struct send_pool *pool = small_pool();
	uint32_t touched = load_relaxed(&pool->touched);

	if (load_relaxed(&session.arena->advice.short_of_memory)) {
		squeeze(true);
		squeeze(false);
		return;
	}
	if (touched <= 2 * TRIM_CHUNKS || !is_due(now))
		return;
	if (load_relaxed(&pool->used) > TRIM_CHUNKS) {
		for (uint32_t index = 0; index < touched; index++)
			take_back_if_idle(index);
	}
	shared_lock(&shared()->pool_lock);
	if (trim_pages_are_due(&shared()->trim, pool->taken, load_relaxed(&pool->used)))
		free_pages(false);
	shared_unlock(&shared()->pool_lock);
}
