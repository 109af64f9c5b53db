/*
 * What the rate-based algorithms share. A flow has a rate only while it meets marks or delay, and
 * its window is then just a safety net. Before and after, the fast path runs it alone, as Reno.
 */
#ifndef ACCEL_RATE_H
#define ACCEL_RATE_H

#include "slowpath/cc/cc.h"

/* The time from one report to the next. */
struct rate_step {
	uint32_t acked;
	double duration; /* microseconds, like the next */
	double interval; /* the duration that was asked for */
	double weight;	 /* their ratio, so that a flow earns nothing by reporting more often */
};

void rate_start(struct rate_control *control, struct flow *flow, uint64_t now);
/* Also gives an unpaced flow the rate that it has reached. */
struct rate_step rate_begin_step(struct rate_control *control, const struct flow *flow,
				 uint64_t now);
/* A step ends with one of these two. @factor is for one interval. */
void rate_on_calm(struct rate_control *control, struct flow *flow, struct rate_step step);
void rate_on_congestion(struct rate_control *control, struct flow *flow, struct rate_step step,
			double factor);

/* Members of struct cc_algorithm. */
void rate_on_loss(union cc_state *state, struct flow *flow, uint64_t now);
void rate_on_timeout(union cc_state *state, struct flow *flow, bool first);

#endif
