/*
 * What acceld and the fast path tell each other outside shared memory: mostly descriptors, over a
 * SOCK_SEQPACKET pair. The fast path exits when that closes.
 */
#ifndef ACCEL_LINK_H
#define ACCEL_LINK_H

#include "common/abi/control.h"
#include "common/daemons/counters.h"
#include "common/daemons/frame_rings.h"

/*
 * After an upgrade, a running acceld may start a newer fast path. The two share the arenas, and
 * also the daemons' shared memory, whose layout depends on the number of counters.
 */
#define LINK_VERSION (PROTOCOL_VERSION | (uint32_t)STAT_COUNT << 16)

/* The fast path finds its end of the pair here. */
#define LINK_FD 3
#define LINK_TEXT_MAX 512

enum link_op {
	/* From acceld. */
	/*
	 * `text` is the devargs, or else `program` counts the LINK_RING messages that follow.
	 * Descriptors: the daemons' shared memory, and each daemon's doorbell.
	 */
	LINK_START,
	LINK_RING, /* descriptors: a ring of `program` bytes, and the array of all rings' readers */
	/*
	 * A program has attached. Descriptors: its arena, its doorbell, and perhaps a pool file as
	 * in LINK_POOL.
	 */
	LINK_PROGRAM,
	LINK_DOORBELL, /* the doorbell of one of the program's ready sets, or none */
	LINK_POOL,     /* the program's pool file, which has `ready_set` chunks */
	LINK_FORGET,   /* the program has no flows left */
	/*
	 * Starts a capture: `program` is its slot, `ready_set` its user, and the descriptor its
	 * area. With no descriptor, ends it.
	 */
	LINK_CAPTURE,

	/* From the fast path. */
	LINK_READY,
	LINK_FAILED, /* `text` has the cause and the remedy */

	/* From acceld. */
	LINK_LOOK, /* check the program's mailboxes, as if it had rung its doorbell */
};

/* The descriptors of the maps in frame_rings.h. With a DPDK port there are none. */
struct port_rings {
	uint32_t count, bytes;
	int fds[FRAME_RINGS_MAX];
	int readers;
};

struct link_message {
	uint32_t version;
	uint32_t op;
	uint32_t program, ready_set;
	char text[LINK_TEXT_MAX];
};

#endif
