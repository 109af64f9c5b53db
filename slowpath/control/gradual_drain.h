/*
 * The first stage of a large drain. A program stands still while drain.c moves its connections,
 * which for tens of thousands takes seconds. So where there are many, they first go one at a time
 * while acceld serves as usual, at the pace at which their programs collect the kernel sockets.
 */
#ifndef ACCEL_GRADUAL_DRAIN_H
#define ACCEL_GRADUAL_DRAIN_H

#include "slowpath/tcp/stack.h"

/* How many hand-backs acceld may be ahead of the programs that collect them. */
#define GRADUAL_DRAIN_WINDOW 16

/* Zero it to begin. */
struct gradual_drain {
	/* The flow id that the scan has reached. */
	uint32_t last_flow;
	uint32_t oldest; /* index into `latest`, a ring of the most recent hand-backs */
	struct {
		uint32_t flow;
		uint64_t at;
	} latest[GRADUAL_DRAIN_WINDOW];
};

/*
 * Hands back at most one connection. The stage ends if a kernel socket's descriptor reaches
 * @fd_limit. Returns when to call again, or NEVER at the end.
 */
uint64_t gradual_drain_serve(struct gradual_drain *gradual_drain, struct stack *stack,
			     uint32_t fd_limit);

#endif
