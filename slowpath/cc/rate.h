/*
 * What the rate-based algorithms share. A flow begins unpaced, in the fast path's slow start, and
 * gets a rate at the first sign of congestion. From then on its window is only a safety net.
 */
#ifndef ACCEL_RATE_H
#define ACCEL_RATE_H

#include "slowpath/cc/cc.h"

/* Rates are in bytes a microsecond. */
#define MEGABIT (1.0 / 8)

/* What a flow has done since its last report. */
struct interval_report {
	uint32_t acked;
	double duration; /* microseconds */
};

void rate_start(struct rate_control *control, struct flow *flow, uint64_t now);
/* Also gives a flow in slow start the rate that it has reached. */
struct interval_report rate_take_report(struct rate_control *control, const struct flow *flow,
					uint64_t now);
/* Keeps @rate near what the flow really sends, and has the fast path enforce it. */
void rate_set(struct rate_control *control, struct flow *flow, double rate,
	      struct interval_report report);

/* Members of struct cc_algorithm. */
void rate_on_loss(union cc_state *state, struct flow *flow, uint64_t now);
void rate_on_timeout(union cc_state *state, struct flow *flow, bool first);

#endif
