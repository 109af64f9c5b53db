/*
 * The memory behind views: pages from the pool or from the write log's, or a receive chunk
 * borrowed from the daemons. Bytes that a view or a piece refers to never change.
 */
#ifndef ACCEL_SHIM_EXTENT_H
#define ACCEL_SHIM_EXTENT_H

#include "common/base/lock_order.h"

struct extent {
	uint8_t *bytes;	     /* NULL if it is borrowed */
	size_t room;	     /* taken from the pool */
	size_t size;	     /* as counted against the cap */
	size_t refs;	     /* under the index lock */
	struct site *origin; /* the call that read it, which gains by each copy that is saved */
	struct extent *next_retired;

	/* For scrub.c, under the index lock. */
	struct view *views;
	size_t view_count;
	bool is_staging; /* one reference is for further reads, which go behind `size` */
	bool may_clear;
	uint32_t forks; /* the number of forks when it was borrowed */
	/* Around the bytes that may have lost their last view. */
	struct stale {
		uintptr_t start, end;
		struct extent *next, **link; /* `link` is NULL if there are none */
	} stale;

	/* The extent store's record of it. `pages` is 0 if it does not lie in the store. */
	struct stored {
		uint32_t pages;
		uint32_t born, died;   /* in forks */
		uint64_t needed_until; /* a position in the log */
	} stored;
};

/* Some bytes on their way. With an extent, it holds a reference; without, they are ordinary. */
struct piece {
	const uint8_t *bytes;
	size_t length;
	struct extent *extent;
};

/*
 * Another source of memory for the extents that input lands in. The write log installs its pool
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
	/* Whether the rest of @extent may be written. Not by a child, in its parent's store. */
	bool (*owns)(const struct extent *extent);
	/* The program is about to borrow receive chunks. No lock is held. */
	void (*before_borrowing)(void);
};

/* NULL without a write log. It is set at the start, and never changes. */
extern const struct extent_store *extent_store;

/* Stands for absent pages that are not lazy. It is never written, and so takes no memory. */
#define ZERO_BYTES ((size_t)MIB)
extern struct extent zeros;

/* These need no lock, and must not have the index lock. */

/*
 * It has one reference, starts on a page, and counts against the cap only after extent_commit().
 * May be NULL. One that is @for_input may lie in the write log's pool.
 */
struct extent *extent_create(size_t size, bool for_input, struct site *origin);
/* Counts its first @used bytes against the cap. With @final it gives the rest back. */
void extent_commit(struct extent *extent, size_t used, bool final);
/* Hands the write log's extents that have lost their last reference back to it. */
void extents_sweep(void);
/* Frees the descriptor of such an extent. */
void extent_destroy(struct extent *extent);

size_t extents_held(void);
/* Of those, the ones in the write log's pool, whose memory is taken whether they use it or not. */
size_t extents_held_in_store(void);
uint32_t extents_borrowed(void);

/* The rest need the index lock. */

static inline void extent_get(struct extent *extent)
{
	assert_holds(RANK_ELIDE_INDEX);
	extent->refs++;
}

/* A final extent_commit(), for an extent that is not in the write log's pool. */
void extent_trim(struct extent *extent, size_t used);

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
 * A reference on the receive chunk that holds the piece's bytes, or NULL if that cannot be lent.
 * Unless they are @consumed, the socket still needs them.
 */
struct extent *extent_borrow(const struct piece *piece, bool consumed, struct site *origin);
/* Whether no other process and no send queue can refer to the chunk's consumed bytes. */
bool extent_is_chunk_ours_alone(const struct extent *extent);
void extents_before_fork(void);

#endif
