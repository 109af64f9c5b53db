/*
 * An extent is a reference-counted block of memory that holds the bytes of lazy pages. It is pages
 * from the extent pool, pages from the write log's pool file, or a receive chunk borrowed from the
 * daemons. Bytes that a view or a piece refers to never change.
 */
#ifndef ACCEL_SHIM_EXTENT_H
#define ACCEL_SHIM_EXTENT_H

#include "common/base/lock_order.h"

struct extent {
	uint8_t *bytes;	     /* NULL for a borrowed chunk */
	size_t room;	     /* bytes taken from the extent pool, or 0 */
	size_t size;	     /* bytes counted against ACCEL_ELIDE_MEMORY */
	size_t refs;	     /* under the index lock */
	struct site *origin; /* the call site that read it, credited for saved copies */
	struct extent *next_retired;

	/* For scrub.c, under the index lock. */
	struct view *views;
	size_t view_count;
	bool is_staging; /* one reference is for further reads, which go after `size` */
	bool may_clear;
	uint32_t forks; /* the number of forks when it was borrowed */
	/*
	 * A range that covers all bytes that may have lost their last view, and so may need
	 * clearing. Extents that have one are on a list.
	 */
	struct stale {
		uintptr_t start, end;
		struct extent *next, **link; /* `link` is NULL if there is no range */
	} stale;

	/* The extent store's record of it. `pages` is 0 if it does not lie in the store. */
	struct stored {
		uint32_t pages;
		uint32_t born, died;   /* the fork count at its creation and its retirement */
		uint64_t needed_until; /* the log position up to which records need it */
	} stored;
};

/*
 * A contiguous part of a transfer in progress. If `extent` is set, the piece holds a reference on
 * it. Otherwise the bytes are the program's ordinary memory.
 */
struct piece {
	const uint8_t *bytes;
	size_t length;
	struct extent *extent;
};

/*
 * Another source of memory for the extents that input is read into. The write log installs its pool
 * file as one, so that a record can refer to received bytes and need not copy them. Each function
 * is called without the index lock.
 */
struct extent_store {
	/* Gives @extent whole pages for @size bytes, and sets `stored`. False if it will not. */
	bool (*fill)(struct extent *extent, size_t size);
	/* Takes back the pages beyond @size bytes. Returns the size that remains. */
	size_t (*shrink)(struct extent *extent, size_t size);
	/* @extent has lost its last reference. The store calls extent_destroy(), now or later. */
	void (*retire)(struct extent *extent);
	/*
	 * Whether the rest of @extent may be written. A child may not write in its parent's store.
	 */
	bool (*owns)(const struct extent *extent);
	/* The program is about to borrow receive chunks. No lock is held. */
	void (*before_borrowing)(void);
};

/* NULL without a write log. It is set at the start, and never changes. */
extern const struct extent_store *extent_store;

/* The extent for absent pages that are not lazy. It is never written, and so takes no memory. */
#define ZERO_BYTES ((size_t)MIB)
extern struct extent zeros;

/* The next functions must be called without the index lock. */

/*
 * Returns an extent with one reference, or NULL. It starts on a page boundary, and counts against
 * ACCEL_ELIDE_MEMORY only after extent_commit(). One @for_input may lie in the extent store.
 */
struct extent *extent_create(size_t size, bool for_input, struct site *origin);
/* Counts the first @used bytes against ACCEL_ELIDE_MEMORY. With @final it frees the rest. */
void extent_commit(struct extent *extent, size_t used, bool final);
/* Hands the store's extents that have lost their last reference back to the store. */
void extents_sweep(void);
/* Frees the struct of an extent that has no memory any more. */
void extent_destroy(struct extent *extent);

/* The bytes that all extents count against ACCEL_ELIDE_MEMORY. */
size_t extents_held(void);
/*
 * Of those bytes, the ones in the write log's pool file, which takes its memory even when unused.
 */
size_t extents_held_in_store(void);
/* The number of borrowed chunks. */
uint32_t extents_borrowed(void);

/* The rest need the index lock. */

static inline void extent_get(struct extent *extent)
{
	assert_holds(RANK_ELIDE_INDEX);
	extent->refs++;
}

/* A final extent_commit() under the lock, for an extent from the extent pool. */
void extent_trim(struct extent *extent, size_t used);

/* Frees an extent that has lost its last reference. */
void extent_retire(struct extent *extent);

static inline void extent_put(struct extent *extent)
{
	assert_holds(RANK_ELIDE_INDEX);
	if (!--extent->refs)
		extent_retire(extent);
}

/* Clears what earlier extents have left in the room that no read has filled yet. */
void extent_clear_rest(struct extent *extent);

/*
 * Returns a reference on the receive chunk that holds the piece's bytes, or NULL if it cannot be
 * borrowed. Bytes that are not @consumed were only peeked at, so the chunk must not be cleared.
 */
struct extent *extent_borrow(const struct piece *piece, bool consumed, struct site *origin);
/* Whether no other process and no send queue can refer to the chunk's consumed bytes. */
bool extent_is_chunk_ours_alone(const struct extent *extent);
void extents_before_fork(void);

#endif
