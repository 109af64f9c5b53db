/* DCTCP's control law (RFC 8257), applied to a rate. */
#include <math.h>

#include "slowpath/cc/rate.h"

#define ESTIMATOR_GAIN (1.0 / 16)
#define INCREASE (10 * MEGABIT)

static void start(union cc_state *state, struct flow *flow, uint64_t now)
{
	rate_start(&state->dctcp.control, flow, now);
	state->dctcp.alpha = 1;
}

static void step(union cc_state *state, struct flow *flow, uint64_t now)
{
	struct dctcp *dctcp = &state->dctcp;
	struct interval_report report = rate_take_report(&dctcp->control, flow, now);
	double fraction = fmin((double)flow->marked / max_of(report.acked, 1u), 1);
	double rate = dctcp->control.rate;

	dctcp->alpha += ESTIMATOR_GAIN * (fraction - dctcp->alpha);
	rate_set(&dctcp->control, flow,
		 flow->marked ? rate * (1 - dctcp->alpha / 2) : rate + INCREASE, report);
	flow->marked = 0;
}

const struct cc_algorithm cc_dctcp = { CONGESTION_DCTCP, true,		 start, step,
				       rate_on_loss,	 rate_on_timeout };
