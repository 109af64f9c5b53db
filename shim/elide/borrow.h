/* Receives on accel's sockets without a copy: the program's buffer becomes a view of the chunks. */
#ifndef ACCEL_SHIM_BORROW_H
#define ACCEL_SHIM_BORROW_H

#include "shim/elide/pieces.h"

/* Pieces of a stream that go to one stretch of the program's memory. */
struct intake {
	struct site *site;
	bool consumes; /* it is no peek */
	uintptr_t to;
	size_t length, count;
	struct piece pieces[PIECES];
};

/*
 * Returns the site if @length bytes, of which the first @run are about to go to @address, are to be
 * borrowed.
 */
struct site *borrow_plan(const void *address, size_t contiguous, size_t length, const void *caller);

/* The chunks must stay the socket's until intake_flush() has returned. */
void intake_add(struct intake *intake, uint8_t *to, const uint8_t *bytes, size_t length);
void intake_flush(struct intake *intake);

#endif
