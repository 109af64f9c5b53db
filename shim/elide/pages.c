#include "shim/elide/pages.h"

#include "shim/runtime/memory.h"

#define LEAF_SIZE (LEAF_BYTES / GROUP_BYTES * sizeof(struct group))

struct page_table page_table SPARSE;

bool pages_prepare(uintptr_t start, uintptr_t end)
{
	if (end > ADDRESS_END)
		return false;
	for (uintptr_t at = start / LEAF_BYTES; at * LEAF_BYTES < end; at++) {
		struct group *none = NULL, *leaf;

		if (load_acquire(&page_table.leaves[at]))
			continue;
		atomic_store(&page_table.stretches[at * LEAF_BYTES / STRETCH_BYTES], true);
		leaf = map_apart(LEAF_SIZE);
		if (!leaf)
			return false;
		if (!atomic_compare_exchange_strong(&page_table.leaves[at], &none, leaf))
			unmap_apart(leaf, LEAF_SIZE);
	}
	return true;
}

/* Writes only the words that change, so that the table stays sparse and its cache lines shared. */
static inline void change(unsigned flags, bool set, uintptr_t start, uintptr_t end)
{
	for_each_step(step, start, end) {
		for_each_bit(flag, step.group ? flags : 0) {
			_Atomic uint64_t *word = &step.group->words[flag];

			if (set && ~load_relaxed(word) & step.pages)
				atomic_fetch_or(word, step.pages);
			else if (!set && load_relaxed(word) & step.pages)
				atomic_fetch_and(word, ~step.pages);
		}
	}
}

void pages_set(unsigned flags, uintptr_t start, uintptr_t end)
{
	change(flags, true, start, end);
}

void pages_clear(unsigned flags, uintptr_t start, uintptr_t end)
{
	change(flags, false, start, end);
}
