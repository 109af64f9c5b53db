/*
 * The two steps of every elided transfer: take a range apart into pieces, and make another range
 * hold those pieces. They run inside a call (call.h), without the index lock.
 */
#ifndef ACCEL_SHIM_PIECES_H
#define ACCEL_SHIM_PIECES_H

#include "shim/elide/extent.h"
#include "shim/elide/policy.h"

/* The length of the array of pieces that a caller keeps on its stack. */
#define PIECES 64

/* gather.c */

/*
 * Describes the range in at least one and at most @room pieces, and returns how many. What does not
 * fit, or cannot be looked up now, is described as ordinary: touching it gives the same bytes.
 */
size_t pieces_gather(struct piece *pieces, size_t room, uintptr_t start, size_t length);
void pieces_release(struct piece *pieces, size_t count);

/* Copies the pieces to @to, with no elision. No ordinary piece may overlap the destination. */
void pieces_copy(uintptr_t to, const struct piece *pieces, size_t count);

/* place.c */

/*
 * Makes the @length bytes at @to hold the pieces, lazily where it can. Returns how many bytes that
 * left uncopied, or -1 if it has refused and changed nothing.
 */
ssize_t pieces_place(uintptr_t to, size_t length, struct piece *pieces, size_t count,
		     struct site *site);

#endif
