/*
 * Receives on accel's sockets without a copy. The shim borrows the receive chunks from the daemons,
 * and the program's buffer becomes a view of them.
 */
#ifndef ACCEL_SHIM_BORROW_H
#define ACCEL_SHIM_BORROW_H

#include "shim/elide/pieces.h"

/* A batch of received pieces that go to one contiguous range of the program's memory. */
struct intake {
	struct site *site;
	bool consumes; /* false for MSG_PEEK */
	uintptr_t to;
	size_t length, count;
	struct piece pieces[PIECES];
};

/*
 * Decides whether a receive of @length bytes borrows. The first @contiguous of them go to @address.
 * Returns the call site if so, or NULL if the receive is to copy.
 */
struct site *borrow_plan(const void *address, size_t contiguous, size_t length, const void *caller);

/*
 * Adds @bytes, which are meant for @to, to the batch. The socket must keep their chunks until
 * intake_flush() has returned.
 */
void intake_add(struct intake *intake, uint8_t *to, const uint8_t *bytes, size_t length);
/* Delivers the batch to the program, as views or else by copying, and empties it. */
void intake_flush(struct intake *intake);

#endif
