#include "common/arena.h"

uint64_t arena_held_word(struct arena *arena, size_t offset)
{
	uint32_t slots = min_of(atomic_load(&arena->process_slots), MAX_PROCESSES);
	uint64_t held = 0;

	for (uint32_t slot = 0; slot < slots; slot++) {
		if (atomic_load(&arena->tokens[slot]))
			held |= atomic_load(
				(_Atomic uint64_t *)((char *)&arena->holders[slot] + offset));
	}
	return held;
}

uint64_t arena_lent_chunks(struct arena *arena, uint32_t word, uint64_t among)
{
	size_t offset = offsetof(struct holder, chunks[word]);
	uint64_t lent;

	if (likely(!load_relaxed(&arena->loans.begun)))
		return 0;
	/* A hold can pass from parent to child behind one look, and then into a reference. */
	lent = arena_held_word(arena, offset) & among;
	if (lent != among)
		lent |= arena_held_word(arena, offset) & among;
	for_each_bit(bit, among & ~lent)
		lent |= atomic_load(&arena->loans.references[word * 64 + bit]) ? bit_of(bit) : 0;
	return lent;
}
