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

void endpoint_notify(struct arena *arena, uint32_t id, wake_fn *wake, void *context)
{
	/* A watcher sets its bit and then reads the state. One of us sees the other's write. */
	full_fence();
	for_each_bit(word, load_relaxed(&arena->endpoints[id].watcher_words) | 1) {
		for_each_bit(bit, load_relaxed(watcher_word(arena, id, word)))
			channel_notify(arena, word * 64 + bit, id, wake, context);
	}
}
