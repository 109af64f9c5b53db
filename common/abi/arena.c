#include "common/abi/arena.h"

bool arena_take_slot(struct arena *arena, uint32_t token)
{
	uint32_t slot = token % MAX_PROCESSES, slots = atomic_load(&arena->process_slots), none = 0;

	/* Each failure means that the count has risen, unless a program is writing noise to it. */
	for (uint32_t tries = 0; slots <= slot && tries <= slot; tries++) {
		if (atomic_compare_exchange_strong(&arena->process_slots, &slots, slot + 1))
			break;
	}
	return atomic_compare_exchange_strong(&arena->tokens[slot], &none, token);
}

uint64_t arena_held_word_below(struct arena *arena, uint32_t slots, size_t offset)
{
	uint64_t held = 0;

	for (uint32_t slot = 0; slot < slots; slot++) {
		if (atomic_load(&arena->tokens[slot]))
			held |= atomic_load(
				(_Atomic uint64_t *)((char *)&arena->holders[slot] + offset));
	}
	return held;
}

uint32_t send_chunk_free(struct arena *arena, uint32_t id)
{
	uint32_t number = id - TX_POOL, next, referent;
	bool large = number >= SMALL_CHUNKS;
	struct chunk_pool *pool = &arena->send_pools[large];

	if (unlikely(number >= FIRST_PERSISTENT ||
		     !chunk_pool_is_taken(pool, number - first_of_class(large))))
		return 0;
	next = load_relaxed(&arena->store.chunks[id].next);
	referent = lendable_chunk(load_relaxed(&arena->store.chunks[id].offset));
	if (unlikely(referent != LENDABLE_CHUNKS))
		atomic_fetch_sub(&arena->loans.references[referent], 1);
	store_relaxed(&arena->send_chunk_owners[number], 0);
	chunk_pool_put(pool, number - first_of_class(large), POOL_SHARED);
	return next;
}

uint64_t arena_lent_chunks(struct arena *arena, uint32_t word, uint64_t among)
{
	size_t offset = offsetof(struct holder, chunks[word]);
	uint64_t lent;

	if (likely(!load_relaxed(&arena->loans.begun)))
		return 0;
	/*
	 * While we scan the holders, a chunk can pass from a parent that we have yet to read to a
	 * child that we have read. So scan twice. A hold can also become a reference, so read those
	 * last.
	 */
	lent = arena_held_word(arena, offset) & among;
	if (lent != among)
		lent |= arena_held_word(arena, offset) & among;
	for_each_bit(bit, among & ~lent)
		lent |= atomic_load(&arena->loans.references[word * 64 + bit]) ? bit_of(bit) : 0;
	return lent;
}
