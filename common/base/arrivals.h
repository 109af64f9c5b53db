/*
 * A log of the order in which ids were added to a bit set (bitset.h), so that the ids can be served
 * first come, first served.
 *
 * The bit set alone says which ids are pending. The log is only a hint on their order, so no id is
 * lost if the log is full, if a writer dies halfway, or if a program scribbles here. Ids that are
 * missing from the log are taken after the logged ones, in numerical order.
 *
 * Any number of threads may add. Only one may take at a time.
 */
#ifndef ACCEL_ARRIVALS_H
#define ACCEL_ARRIVALS_H

#include "common/base/bitset.h"

/* The order is kept for this many ids between two scans. */
#define ARRIVALS_MAX 4096u

/*
 * An entry holds an id in its low bits. The bits from BITSET_IDS up to LAP_UNIT are free for the
 * caller's flags. The bits above count how often the log has wrapped (its laps), so that the reader
 * can recognise an entry that has not been written yet.
 */
#define LAP_UNIT (4 * BITSET_IDS)

struct arrivals {
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Atomic uint32_t tail; /* also counts the entries that found no room */
	_Atomic uint32_t entries[ARRIVALS_MAX];
};

static inline uint32_t arrivals_lap(uint32_t position)
{
	return (position / ARRIVALS_MAX + 1) * LAP_UNIT;
}

static inline void arrivals_append(struct arrivals *log, uint32_t entry)
{
	uint32_t position = atomic_fetch_add(&log->tail, 1);

	if (likely(position - load_relaxed(&log->head) < ARRIVALS_MAX))
		store_relaxed(&log->entries[position % ARRIVALS_MAX],
			      arrivals_lap(position) | entry % LAP_UNIT);
}

/*
 * Returns the position up to which a reader that begins at @head may read. A writer moves the tail
 * first and writes its entry next, so the last entry is left out while it is unwritten. If the
 * reader skipped it, that id would be served after the writer's later ones.
 */
static inline uint32_t arrivals_tail(struct arrivals *log, uint32_t head)
{
	uint32_t tail = atomic_load(&log->tail), last = tail - 1;

	if (last - head < ARRIVALS_MAX &&
	    (load_relaxed(&log->entries[last % ARRIVALS_MAX]) ^ arrivals_lap(last)) >= LAP_UNIT)
		return last;
	return tail;
}

/* Adds @id to @set. An id that is pending already keeps its place. */
static inline void arrivals_add(struct arrivals *log, struct bitset *set, uint32_t id)
{
	/* Log the id first, so that a reader that has found the bit also finds the entry. */
	if (!bitset_has(set, id))
		arrivals_append(log, id);
	bitset_add(set, id);
}

/* Moves all entries to the end of another log. Returns how many there were. */
static inline uint32_t arrivals_move(struct arrivals *from, struct arrivals *to)
{
	uint32_t head = load_relaxed(&from->head), tail = arrivals_tail(from, head);
	uint32_t count = min_of(tail - head, ARRIVALS_MAX);

	for (uint32_t i = 0; i < count; i++)
		arrivals_append(to, load_relaxed(&from->entries[(head + i) % ARRIVALS_MAX]));
	if (count)
		store_release(&from->head, tail);
	return count;
}

/*
 * One pass that removes every member of a set, oldest first. It goes in steps. Each step takes one
 * 64-bit word of the set, and returns first every id that has been logged so far, and then the
 * remaining ids of that word.
 */
struct arrivals_scan {
	uint64_t bits;	     /* the ids of the current word that are yet to be returned */
	uint32_t base, next; /* the first id of the current word, and of the next word */
	uint32_t at, end, tail;
};

/* Begins a step. Returns false if the set has no further word. Start from a zeroed @scan. */
static inline bool arrivals_step(struct arrivals *log, struct bitset *set,
				 struct arrivals_scan *scan)
{
	scan->base = scan->next;
	scan->bits = bitset_take(set, &scan->base);
	if (!scan->bits)
		return false;
	scan->next = scan->base + 64;
	scan->at = load_relaxed(&log->head);
	scan->tail = arrivals_tail(log, scan->at);
	scan->end = scan->at + min_of(scan->tail - scan->at, ARRIVALS_MAX);
	return true;
}

/*
 * Gets the step's next entry, and removes its id from the set. Returns false at the end of the
 * step, which the caller must reach. After a race an id may come twice, or without having been
 * added.
 */
static inline bool arrivals_next(struct arrivals *log, struct bitset *set,
				 struct arrivals_scan *scan, uint32_t *entry)
{
	uint32_t id;

	if (scan->at == scan->end) {
		if (!scan->bits)
			return false;
		*entry = scan->base + (uint32_t)__builtin_ctzll(scan->bits);
		scan->bits &= scan->bits - 1;
		return true;
	}
	*entry = load_relaxed(&log->entries[scan->at++ % ARRIVALS_MAX]) % LAP_UNIT;
	if (scan->at == scan->end)
		store_release(&log->head, scan->tail);
	id = *entry % BITSET_IDS;
	if (id - scan->base < 64 && scan->bits & bit_of(id))
		scan->bits &= ~bit_of(id);
	else
		bitset_remove(set, id);
	return true;
}

#endif
