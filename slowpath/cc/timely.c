/*
 * TIMELY: a rate that follows the level and the gradient of the RTT. The gradient (rate.c) only
 * steadies the rate. Unlike in the original algorithm the level always counts too, since flows
 * converge to equal rates only if they settle on one queue length.
 */
#include <math.h>

#include "slowpath/cc/rate.h"

/*
 * Queueing delays in microseconds: up to LOW_DELAY is no sign of congestion, and up to NO_DELAY the
 * queue counts as empty.
 */
#define LOW_DELAY 50
#define NO_DELAY 12

/* What a step takes off the rate, for each interval of queueing beyond LOW_DELAY. */
#define LEVEL_GAIN 0.2

/*
 * When to hold back so that the queue drains, and when to stop trying, in intervals since the queue
 * was last seen empty.
 */
#define DRAIN_AFTER 32
#define GIVE_UP_AFTER 64

static void start(union cc_state *state, struct flow *flow, uint64_t now)
{
	state->timely = (struct timely){ 0 };
	rate_start(&state->timely.control, flow, now);
	flow->delay_alarm = LOW_DELAY;
}

/*
 * A flow that has never seen the queue empty mistakes the queueing delay for part of the path's
 * RTT, and sends too fast. So the flows hold back now and then until the queue is empty. They all
 * see that moment, which keeps them in step. If it never comes, the path has changed, or the queue
 * is filled by flows that ignore delay.
 */
static void drain_queue(struct timely *timely, struct flow *flow, struct rate_step step,
			double delay)
{
	if (!timely->queued || flow->least_rtt < timely->least_rtt)
		timely->least_rtt = flow->least_rtt;
	timely->queued = delay > NO_DELAY ? timely->queued + step.weight : 0;
	if (timely->queued > GIVE_UP_AFTER) {
		flow->min_rtt = timely->least_rtt;
		timely->queued = 0;
	}
	timely->control.held_back =
		timely->queued > DRAIN_AFTER ? fmin(2 * delay / step.interval, 0.5) : 0;
}

static void step(union cc_state *state, struct flow *flow, uint64_t now)
{
	struct timely *timely = &state->timely;
	struct rate_step step = rate_begin_step(&timely->control, flow, now);
	double delay = flow_queueing(flow, flow->least_rtt);

	drain_queue(timely, flow, step, delay);
	if (delay > LOW_DELAY)
		rate_on_congestion(&timely->control, flow, step,
				   exp(-LEVEL_GAIN * (delay - LOW_DELAY) / step.interval));
	else
		rate_on_calm(&timely->control, flow, step);
}

const struct cc_algorithm cc_timely = { CONGESTION_TIMELY, false,	   start, step,
					rate_on_loss,	   rate_on_timeout };
