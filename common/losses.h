/*
 * What a flow knows of missing segments, in each direction. It has a page of its own, which costs
 * no memory until the flow first meets loss or reordering. The counts are in struct flow.
 */
#ifndef ACCEL_LOSSES_H
#define ACCEL_LOSSES_H

#include "common/wire.h"

#define MAX_INTERVALS 128u
#define MAX_RUNS 190u

enum run_kind {
	RUN_SACKED,
	RUN_OVERTAKEN, /* something that was sent later has arrived */
	RUN_LOST,
	RUN_RESENT,
};

/* Sent bytes with one fate. A run starts where the one before it ends, and the first at snd_una. */
struct run {
	uint32_t end;
	uint32_t time;	  /* when it was overtaken, or resent */
	uint32_t sent_to; /* snd_nxt when it was resent */
	uint8_t kind;
	bool ever_resent;
};

struct losses {
	/* Received beyond a gap: sorted, and apart from one another. */
	_Alignas(PAGE_BYTES) struct interval beyond[MAX_INTERVALS];
	/* The scoreboard. What lies beyond its last run is in flight for the first time. */
	struct run runs[MAX_RUNS];
};

_Static_assert(sizeof(struct losses) == PAGE_BYTES, "one page");

#endif
