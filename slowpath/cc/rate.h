/*
 * What DCTCP and TIMELY share. A flow is paced at a rate only while it meets ECN marks or delay,
 * and its window is then just an upper bound. At other times the fast path runs it as Reno, with no
 * help from the slow path.
 */
#ifndef ACCEL_RATE_H
#define ACCEL_RATE_H

#include "slowpath/cc/cc.h"

/* The time from one report to the next. */
struct rate_step {
	uint32_t acked;
	double duration; /* in microseconds */
	double interval; /* the duration that was asked for, in microseconds */
	/* Duration / interval, so that more frequent reports gain a flow nothing. */
	double weight;
};

void rate_start(struct rate_control *control, struct flow *flow, uint64_t now);
/* Begins a step. A flow that is not paced yet gets the rate that its window has given it. */
struct rate_step rate_begin_step(struct rate_control *control, const struct flow *flow,
				 uint64_t now);
/*
 * A step ends with one of these two. @factor is what the rate is multiplied by over one whole
 * interval.
 */
void rate_on_calm(struct rate_control *control, struct flow *flow, struct rate_step step);
void rate_on_congestion(struct rate_control *control, struct flow *flow, struct rate_step step,
			double factor);

/* Members of struct cc_algorithm. */
void rate_on_loss(union cc_state *state, struct flow *flow, uint64_t now);
void rate_on_timeout(union cc_state *state, struct flow *flow, bool first);

#endif
