/*
 * Congestion control. An algorithm sees no packets: it is told of losses, and is asked for the next
 * stretch of growth whenever the fast path has finished the last one (see cwnd_target in flow.h).
 * So a flow that never fills its window costs nothing here.
 */
#ifndef ACCEL_CC_H
#define ACCEL_CC_H

#include "common/flow.h"

#define INITIAL_WINDOW_SEGMENTS 10

struct cubic {
	uint64_t epoch; /* when congestion avoidance began; 0 before that */
	uint32_t ssthresh;
	uint32_t counted_to;  /* snd_una at the last step */
	double w_max, w_reno; /* segments */
	double k;	      /* seconds */
};

union cc_state {
	struct cubic cubic;
};

/* Each is called with the flow locked, and sets cwnd, cwnd_target and cwnd_gain. */
struct cc_algorithm {
	const char *name;
	void (*start)(union cc_state *state, struct flow *flow);
	void (*on_target_reached)(union cc_state *state, struct flow *flow, uint64_t now);
	void (*on_loss)(union cc_state *state, struct flow *flow);
	/* @first is false when the time-out follows another, or falls into a recovery. */
	void (*on_timeout)(union cc_state *state, struct flow *flow, bool first);
};

extern const struct cc_algorithm cc_cubic;

#endif
