/*
 * Congestion control. An algorithm sees no packets. It plans a window or a rate in the flow, which
 * the fast path enforces, and is called again only when that plan has run out, or on signs of
 * congestion. So a flow that is idle or uncongested costs nothing here.
 */
#ifndef ACCEL_CC_H
#define ACCEL_CC_H

#include "common/abi/congestion.h"
#include "common/daemons/flow.h"

struct cubic {
	uint64_t epoch;	      /* when congestion avoidance began; 0 before that */
	uint32_t counted_to;  /* snd_una at the last step */
	double w_counted;     /* cwnd at the last step, in segments */
	double w_max, w_reno; /* RFC 9438's W_max and W_est, in segments */
	double k;	      /* RFC 9438's K, in seconds */
};

/* What the rate-based algorithms share (rate.h). */
struct rate_control {
	double rate; /* bytes a microsecond; 0 while the flow is not paced */
	/* The fraction of `rate` that is withheld for now, to drain the queue. */
	double held_back;
	uint32_t calm_steps;
	/* The RTT, snd_una and the time at the last step. */
	uint32_t last_rtt, counted_to;
	uint64_t counted_at;
};

struct dctcp {
	struct rate_control control;
	double alpha;
};

struct timely {
	struct rate_control control;
	double queued;	    /* intervals since the queue was last seen empty */
	uint32_t least_rtt; /* the lowest RTT in that time */
};

union cc_state {
	struct cubic cubic;
	struct rate_control control;
	struct dctcp dctcp;
	struct timely timely;
};

/* An algorithm. Each of its functions is called with the flow locked. */
struct cc_algorithm {
	enum congestion id;
	bool needs_ecn; /* if the peer has not agreed to ECN, the flow runs CUBIC */
	/* Takes over a flow whose cwnd is set. */
	void (*start)(union cc_state *state, struct flow *flow, uint64_t now);
	/*
	 * Makes the next plan. Called when the fast path sets FLOW_WANTS_WINDOW or FLOW_REPORT,
	 * whichever the algorithm has arranged for.
	 */
	void (*step)(union cc_state *state, struct flow *flow, uint64_t now);
	/*
	 * Called after a loss. The fast path has already cut cwnd from flow->loss_cwnd, once or
	 * more.
	 */
	void (*on_loss)(union cc_state *state, struct flow *flow, uint64_t now);
	/*
	 * Called on a retransmission time-out. @first is false if it follows another, or falls
	 * within a recovery.
	 */
	void (*on_timeout)(union cc_state *state, struct flow *flow, bool first);
};

extern const struct cc_algorithm cc_cubic, cc_dctcp, cc_timely;

/* Returns NULL for CONGESTION_DEFAULT, and for an id that is out of range. */
static inline const struct cc_algorithm *cc_with_id(uint32_t id)
{
	static const struct cc_algorithm *const all[CONGESTION_END] = {
		[CONGESTION_CUBIC] = &cc_cubic,
		[CONGESTION_DCTCP] = &cc_dctcp,
		[CONGESTION_TIMELY] = &cc_timely,
	};

	return id < CONGESTION_END ? all[id] : NULL;
}

#endif
