/* DCTCP's control law (RFC 8257), applied to a rate. */
#include <math.h>

#include "slowpath/cc/rate.h"

#define ESTIMATOR_GAIN (1.0 / 16)

/*
 * DCTCP's cut is spread over this many intervals. An interval is several round trips, so the whole
 * cut in one would drain far more than the queue.
 */
#define INTERVALS_PER_CUT 5

static void start(union cc_state *state, struct flow *flow, uint64_t now)
{
	rate_start(&state->dctcp.control, flow, now);
	state->dctcp.alpha = 1;
}

static void step(union cc_state *state, struct flow *flow, uint64_t now)
{
	struct dctcp *dctcp = &state->dctcp;
	struct rate_step step = rate_begin_step(&dctcp->control, flow, now);
	double fraction = fmin((double)flow->marked / max_of(step.acked, 1u), 1);

	dctcp->alpha += step.weight * ESTIMATOR_GAIN * (fraction - dctcp->alpha);
	if (flow->marked)
		rate_on_congestion(&dctcp->control, flow, step,
				   pow(1 - dctcp->alpha / 2, 1.0 / INTERVALS_PER_CUT));
	else
		rate_on_calm(&dctcp->control, flow, step);
}

const struct cc_algorithm cc_dctcp = { CONGESTION_DCTCP, true,		 start, step,
				       rate_on_loss,	 rate_on_timeout };
