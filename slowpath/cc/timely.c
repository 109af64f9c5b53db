/* TIMELY: a rate that follows the level and the gradient of the round trip. */
#include <math.h>

#include "slowpath/cc/rate.h"

/* Microseconds of queueing. Below the first the rate rises, and above the second it falls. */
#define LOW_DELAY 50
#define HIGH_DELAY 500

#define CHANGE_GAIN 0.46
#define DECREASE 0.26
#define INCREASE (10 * MEGABIT)

static void start(union cc_state *state, struct flow *flow, uint64_t now)
{
	state->timely = (struct timely){ .last_rtt = flow->srtt };
	rate_start(&state->timely.control, flow, now);
	flow->rtt_alarm = flow->min_rtt + LOW_DELAY;
}

static void step(union cc_state *state, struct flow *flow, uint64_t now)
{
	struct timely *timely = &state->timely;
	struct interval_report report = rate_take_report(&timely->control, flow, now);
	double rtt = flow->last_rtt, delay = rtt - flow->min_rtt, rate = timely->control.rate;
	double gradient;

	timely->rtt_change += CHANGE_GAIN * (rtt - timely->last_rtt - timely->rtt_change);
	timely->last_rtt = rtt;
	gradient = timely->rtt_change / max_of(flow->min_rtt, 1u);
	if (delay > HIGH_DELAY)
		rate *= 1 - DECREASE * (1 - HIGH_DELAY / delay);
	else if (delay < LOW_DELAY || gradient <= 0)
		rate += INCREASE;
	else
		rate *= 1 - DECREASE * fmin(gradient, 1);
	rate_set(&timely->control, flow, rate, report);
}

const struct cc_algorithm cc_timely = { CONGESTION_TIMELY, false,	   start, step,
					rate_on_loss,	   rate_on_timeout };
