#include "slowpath/cc/rate.h"

#include <math.h>

#include "common/abi/stream.h"

/* Rates are in bytes a microsecond. */
#define MEGABIT (1.0 / 8)
#define LEAST_RATE MEGABIT
#define MOST_RATE (400000 * MEGABIT)

/*
 * The shortest time between reports, in microseconds, which bounds the slow path's work for each
 * congested flow.
 */
#define SHORTEST_INTERVAL 500u
#define MOST_WEIGHT 4

/*
 * A flow that sends n segments in an interval gains INCREASE * sqrt(n) segments. Slower flows so
 * gain more in proportion, which makes their rates converge, and the total increase suits one flow
 * as well as hundreds.
 */
#define INCREASE 0.05

/*
 * The growth of the RTT shows by how much the senders exceed the link's rate, and each step takes
 * this fraction of the excess off the rate. A window reacts in that way by itself. Rates without
 * this term oscillate, and leave the link idle at times.
 */
#define GRADIENT_GAIN 0.5

/*
 * After STEPS_TO_HURRY steps without congestion, each step increases the rate by more. After
 * STEPS_TO_RELEASE, pacing ends.
 */
#define STEPS_TO_HURRY 12
#define STEPS_TO_RELEASE 32

/*
 * The rate stops rising at this multiple of what the flow really sends, since an unused rate has
 * not been tested.
 */
#define HEADROOM 1.5

/*
 * Segments that the window allows beyond the rate. A delayed ACK may hold up one of a pair, so
 * allow two pairs.
 */
#define SPARE_SEGMENTS 4

static uint32_t interval_of(const struct flow *flow)
{
	return max_of(flow->srtt, SHORTEST_INTERVAL);
}

static void enforce(struct rate_control *control, struct flow *flow, double rate)
{
	double in_flight;

	control->rate = fmin(fmax(rate, LEAST_RATE), MOST_RATE);
	in_flight = control->rate * (flow->srtt + flow->rttvar);
	flow->rate = (uint32_t)(control->rate * (1 - control->held_back) * MILLISECOND);
	flow->cwnd = (uint32_t)fmin(2 * in_flight + SPARE_SEGMENTS * flow->mss, STREAM_MAX);
	flow->ssthresh = flow->cwnd;
	flow->cwnd_gain = 0;
	flow->cwnd_target = UINT32_MAX;
	flow->report_interval = interval_of(flow);
	flow->flags |= FLOW_PACED;
}

static void run_as_reno(struct rate_control *control, struct flow *flow)
{
	control->rate = control->held_back = 0;
	control->calm_steps = 0;
	flow->cwnd_gain = GAIN_ONE;
	flow->cwnd_target = UINT32_MAX;
	flow->report_interval = 0;
	flow->flags &= ~FLOW_PACED;
}

/* Ends pacing, and gives the flow the window that yields the same rate. */
static void release(struct rate_control *control, struct flow *flow)
{
	flow->cwnd = flow->ssthresh =
		(uint32_t)fmax(fmin(control->rate * flow->srtt, flow->cwnd), 2 * flow->mss);
	run_as_reno(control, flow);
}

void rate_start(struct rate_control *control, struct flow *flow, uint64_t now)
{
	*control = (struct rate_control){ .counted_at = now, .counted_to = flow->snd_una };
	flow->cwnd_beta = GAIN_ONE / 2;
	flow->delay_alarm = UINT32_MAX;
	flow->marked = flow->least_rtt = 0;
	flow->flags |= FLOW_REPORTING;
	run_as_reno(control, flow);
}

struct rate_step rate_begin_step(struct rate_control *control, const struct flow *flow,
				 uint64_t now)
{
	struct rate_step step = { flow->snd_una - control->counted_to,
				  (double)(now - control->counted_at), interval_of(flow), 1 };

	control->counted_to = flow->snd_una;
	control->counted_at = now;
	if (control->rate) {
		step.weight = fmin(step.duration / step.interval, MOST_WEIGHT);
	} else {
		control->rate = fmax((double)min_of(flow->cwnd, flow->snd_wnd) /
					     max_of(max_of(flow->srtt, flow->last_rtt), 1u),
				     LEAST_RATE);
		control->last_rtt = flow->last_rtt;
	}
	return step;
}

static double increase(const struct rate_control *control, const struct flow *flow,
		       struct rate_step step)
{
	double segments = control->rate * step.interval / flow->mss;
	double hurry = fmax((double)control->calm_steps - STEPS_TO_HURRY, 1);

	if (control->rate * step.duration > HEADROOM * step.acked + SPARE_SEGMENTS * flow->mss)
		return 1;
	return 1 + hurry * step.weight * INCREASE / sqrt(segments);
}

static void end_step(struct rate_control *control, struct flow *flow, struct rate_step step,
		     double factor)
{
	double growth = control->last_rtt ? (double)flow->last_rtt - control->last_rtt : 0;

	factor *= increase(control, flow, step) *
		  exp(-GRADIENT_GAIN * growth / fmax(step.interval, step.duration));
	control->last_rtt = flow->last_rtt;
	flow->marked = flow->least_rtt = 0;
	enforce(control, flow, control->rate * fmin(fmax(factor, 0.5), 2));
}

void rate_on_calm(struct rate_control *control, struct flow *flow, struct rate_step step)
{
	control->calm_steps++;
	end_step(control, flow, step, 1);
	if (control->calm_steps >= STEPS_TO_RELEASE)
		release(control, flow);
}

void rate_on_congestion(struct rate_control *control, struct flow *flow, struct rate_step step,
			double factor)
{
	control->calm_steps = 0;
	end_step(control, flow, step, pow(factor, step.weight));
}

void rate_on_loss(union cc_state *state, struct flow *flow, uint64_t now UNUSED)
{
	if (state->control.rate)
		enforce(&state->control, flow, state->control.rate / 2);
	else
		run_as_reno(&state->control, flow);
}

void rate_on_timeout(union cc_state *state, struct flow *flow, bool first)
{
	if (state->control.rate)
		release(&state->control, flow);
	if (first)
		flow->ssthresh = max_of(flow->cwnd / 2, 2u * flow->mss);
	flow->cwnd = flow->mss;
}
