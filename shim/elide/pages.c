#include "shim/elide/pages.h"

#include "shim/runtime/memory.h"

#define GROUP_BYTES ((uintptr_t)64 * PAGE_BYTES)
#define LEAF_BYTES ((uintptr_t)1 << 32)

/* 64 pages, in one cache line. */
struct group {
	_Alignas(CACHE_LINE) _Atomic uint64_t words[PAGE_MARKS];
};

#define LEAF_SIZE (LEAF_BYTES / GROUP_BYTES * sizeof(struct group))

static struct group *_Atomic leaves[ADDRESS_END / LEAF_BYTES];

/* Which stretches have any leaf, so that a walk over all addresses is short. */
#define STRETCH_BYTES (256 * LEAF_BYTES)
static _Atomic bool stretches[ADDRESS_END / STRETCH_BYTES];

/* The pages of a range that lie in one group, or in a stretch that has no marks. */
struct step {
	struct group *group; /* NULL in such a stretch */
	uint64_t pages;
	uintptr_t end;
};

static inline struct step step_at(uintptr_t start, uintptr_t end)
{
	struct group *leaf;
	uint64_t first = bit_of((uint32_t)(start / PAGE_BYTES)), last;

	if (unlikely(start >= ADDRESS_END))
		return (struct step){ NULL, first, end };
	leaf = load_acquire(&leaves[start / LEAF_BYTES]);
	if (!leaf) {
		uintptr_t gap = load_relaxed(&stretches[start / STRETCH_BYTES]) ? LEAF_BYTES
										: STRETCH_BYTES;

		return (struct step){ NULL, first, min_of(end, (start | (gap - 1)) + 1) };
	}
	end = min_of(end, (start | (GROUP_BYTES - 1)) + 1);
	last = bit_of((uint32_t)((end - 1) / PAGE_BYTES));
	return (struct step){ &leaf[start % LEAF_BYTES / GROUP_BYTES], 2 * last - first, end };
}

#define for_each_step(step, start, limit)                                                 \
	for (struct step step; (start) < (limit) && (step = step_at(start, limit), true); \
	     (start) = step.end)

static inline uint64_t pages_with(const struct step *step, unsigned marks)
{
	uint64_t pages = step->pages;

	if (!step->group)
		return 0;
	for_each_bit(mark, marks)
		pages &= load_relaxed(&step->group->words[mark]);
	return pages;
}

bool pages_prepare(uintptr_t start, uintptr_t end)
{
	if (end > ADDRESS_END)
		return false;
	for (uintptr_t at = start / LEAF_BYTES; at * LEAF_BYTES < end; at++) {
		struct group *none = NULL, *leaf;

		if (load_acquire(&leaves[at]))
			continue;
		atomic_store(&stretches[at * LEAF_BYTES / STRETCH_BYTES], true);
		leaf = map_apart(LEAF_SIZE);
		if (!leaf)
			return false;
		if (!atomic_compare_exchange_strong(&leaves[at], &none, leaf))
			unmap_apart(leaf, LEAF_SIZE);
	}
	return true;
}

/* Writes only what changes, so that the table stays sparse and its lines shared. */
static inline void change(unsigned marks, bool set, uintptr_t start, uintptr_t end)
{
	for_each_step(step, start, end) {
		for_each_bit(mark, step.group ? marks : 0) {
			_Atomic uint64_t *word = &step.group->words[mark];

			if (set && ~load_relaxed(word) & step.pages)
				atomic_fetch_or(word, step.pages);
			else if (!set && load_relaxed(word) & step.pages)
				atomic_fetch_and(word, ~step.pages);
		}
	}
}

void pages_set(unsigned marks, uintptr_t start, uintptr_t end)
{
	change(marks, true, start, end);
}

void pages_clear(unsigned marks, uintptr_t start, uintptr_t end)
{
	change(marks, false, start, end);
}

uintptr_t pages_find(unsigned marks, bool having, uintptr_t start, uintptr_t end)
{
	for_each_step(step, start, end) {
		uint64_t found = pages_with(&step, marks) ^ (having ? 0 : step.pages);

		if (found)
			return max_of(start,
				      (start & ~(GROUP_BYTES - 1)) +
					      (uintptr_t)__builtin_ctzll(found) * PAGE_BYTES);
	}
	return end;
}

size_t pages_count(unsigned marks, uintptr_t start, uintptr_t end)
{
	size_t count = 0;

	for_each_step(step, start, end) {
		uint64_t pages = pages_with(&step, marks);

		count += pages ? (size_t)__builtin_popcountll(pages) : 0;
	}
	return count;
}
