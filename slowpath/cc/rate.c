#include "slowpath/cc/rate.h"

#include <math.h>

#include "common/stream.h"

#define SHORTEST_INTERVAL 100u
#define LEAST_RATE MEGABIT
#define MOST_RATE (400000 * MEGABIT)

/* A rate that the flow does not use has not been tested, so it may not run far ahead. */
#define HEADROOM 1.2

static void enforce(struct rate_control *control, struct flow *flow, double rate)
{
	control->rate = fmin(fmax(rate, LEAST_RATE), MOST_RATE);
	flow->rate = (uint32_t)(control->rate * MILLISECOND);
	flow->cwnd = (uint32_t)fmin(2 * control->rate * flow->srtt + 2 * flow->mss, STREAM_MAX);
	flow->ssthresh = flow->cwnd;
	flow->cwnd_gain = 0;
	flow->cwnd_target = UINT32_MAX;
	flow->report_interval = max_of(flow->min_rtt, SHORTEST_INTERVAL);
	flow->flags |= FLOW_PACED;
}

void rate_start(struct rate_control *control, struct flow *flow, uint64_t now)
{
	*control = (struct rate_control){ 0, now, flow->snd_una };
	flow->ssthresh = STREAM_MAX;
	flow->cwnd_gain = 0;
	flow->cwnd_target = UINT32_MAX;
	flow->cwnd_beta = GAIN_ONE / 2;
	flow->report_interval = 0;
	flow->rtt_alarm = UINT32_MAX;
	flow->flags |= FLOW_REPORTING;
}

static double rate_of_window(const struct flow *flow, uint32_t cwnd)
{
	return (double)cwnd / max_of(max_of(flow->srtt, flow->last_rtt), 1u);
}

struct interval_report rate_take_report(struct rate_control *control, const struct flow *flow,
					uint64_t now)
{
	struct interval_report report = { flow->snd_una - control->counted_to,
					  (double)max_of(now - control->counted_at, 1u) };

	control->counted_to = flow->snd_una;
	control->counted_at = now;
	if (!control->rate)
		control->rate = rate_of_window(flow, flow->cwnd);
	return report;
}

void rate_set(struct rate_control *control, struct flow *flow, double rate,
	      struct interval_report report)
{
	double used = (report.acked + 2.0 * flow->mss) / report.duration;

	enforce(control, flow,
		rate > control->rate ? fmax(control->rate, fmin(rate, HEADROOM * used)) : rate);
}

void rate_on_loss(union cc_state *state, struct flow *flow, uint64_t now UNUSED)
{
	struct rate_control *control = &state->control;

	enforce(control, flow, (control->rate ?: rate_of_window(flow, flow->loss_cwnd)) / 2);
}

void rate_on_timeout(union cc_state *state, struct flow *flow, bool first)
{
	if (first)
		rate_on_loss(state, flow, 0);
	flow->ssthresh = max_of(flow->ssthresh, 2u * flow->mss);
	flow->cwnd = flow->mss;
}
