/*
 * What acceld and the fast path tell each other outside shared memory: mostly descriptors, over a
 * SOCK_SEQPACKET pair. The fast path exits when that closes.
 */
#ifndef ACCEL_LINK_H
#define ACCEL_LINK_H

#include "common/base/base.h"

/* The fast path finds its end of the pair here. */
#define LINK_FD 3
#define LINK_TEXT_MAX 512

enum link_op {
	/* From acceld. */
	LINK_START,    /* `text` is the port's devargs; the core, and each daemon's doorbell */
	LINK_PROGRAM,  /* the program's arena and doorbell, and perhaps as for LINK_POOL */
	LINK_DOORBELL, /* the doorbell of one of the program's ready sets, or none */
	LINK_POOL,     /* its pool file, which has `ready_set` chunks */
	LINK_FORGET,   /* the program has no flows left */
	LINK_CAPTURE,  /* `program` is a capture's slot and `ready_set` its user; its area, or none
			*/

	/* From the fast path. */
	LINK_READY,
	LINK_FAILED, /* `text` has the cause and the remedy */

	/* From acceld. */
	LINK_LOOK, /* as if the program had rung */
};

struct link_message {
	uint32_t version;
	uint32_t op;
	uint32_t program, ready_set;
	char text[LINK_TEXT_MAX];
};

#endif
