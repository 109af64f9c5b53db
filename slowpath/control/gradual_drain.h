/*
 * A program stands still while a departure moves its connections, which for tens of thousands takes
 * seconds. So where there are many, they first go one at a time while acceld serves as usual, at
 * the pace at which their programs fetch them.
 */
#ifndef ACCEL_GRADUAL_DRAIN_H
#define ACCEL_GRADUAL_DRAIN_H

#include "slowpath/tcp/stack.h"

#define GRADUAL_DRAIN_WINDOW 16

/* Zero it to begin. */
struct gradual_drain {
	uint32_t last_flow;
	uint32_t oldest; /* of `latest` */
	struct {
		uint32_t flow;
		uint64_t at;
	} latest[GRADUAL_DRAIN_WINDOW];
};

/* Takes a step, using descriptors below @fd_limit. Returns when to call again, or NEVER at the end.
 */
uint64_t gradual_drain_serve(struct gradual_drain *gradual_drain, struct stack *stack,
			     uint32_t fd_limit);

#endif
