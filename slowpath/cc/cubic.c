/* CUBIC (RFC 9438). */
#include <math.h>

#include "common/stream.h"
#include "slowpath/cc/cc.h"

#define CUBIC_C 0.4
#define BETA 0.7
#define ALPHA (3 * (1 - BETA) / (1 + BETA))

/* On a short path one step spans several round trips, to keep the slow path's work small. */
#define SHORTEST_STEP (4 * MILLISECOND)

static void slow_start(struct cubic *cubic, struct flow *flow)
{
	cubic->epoch = 0;
	flow->cwnd_target = cubic->ssthresh;
	flow->cwnd_gain = CWND_GAIN_ONE;
}

static void start(union cc_state *state, struct flow *flow)
{
	state->cubic = (struct cubic){ .ssthresh = STREAM_MAX };
	flow->cwnd = INITIAL_WINDOW_SEGMENTS * flow->mss;
	slow_start(&state->cubic, flow);
}

static void begin_epoch(struct cubic *cubic, const struct flow *flow, uint64_t now)
{
	double window = (double)flow->cwnd / flow->mss;

	cubic->epoch = now;
	cubic->counted_to = flow->snd_una;
	cubic->w_reno = window;
	cubic->w_max = fmax(cubic->w_max, window);
	cubic->k = cbrt((cubic->w_max - window) / CUBIC_C);
}

static void on_target_reached(union cc_state *state, struct flow *flow, uint64_t now)
{
	struct cubic *cubic = &state->cubic;
	uint64_t rtt = max_of(flow->srtt, 1u), step = max_of(rtt, SHORTEST_STEP);
	double window = (double)flow->cwnd / flow->mss, rounds = (double)step / (double)rtt;
	double t, goal, per_round;

	if (!cubic->epoch)
		begin_epoch(cubic, flow, now);
	cubic->w_reno = fmin(
		cubic->w_reno + ALPHA * (flow->snd_una - cubic->counted_to) / flow->cwnd, window);
	cubic->counted_to = flow->snd_una;

	t = (double)(now + step - cubic->epoch) / SECOND - cubic->k;
	goal = fmax(CUBIC_C * t * t * t + cubic->w_max, cubic->w_reno + ALPHA * rounds);
	/* The floor brings us back before long from the curve's plateau. */
	per_round = fmin(fmax((goal - window) / rounds, ALPHA / 8), window / 2);

	flow->cwnd_gain = (uint32_t)ceil(per_round / window * CWND_GAIN_ONE);
	goal = window + fmax(fmin(per_round * rounds, window / 2), 1);
	flow->cwnd_target = (uint32_t)fmin(goal * flow->mss, STREAM_MAX);
}

static void reduce(struct cubic *cubic, const struct flow *flow)
{
	double window = (double)flow->cwnd / flow->mss;

	/* Fast convergence: a flow that is losing ground makes room sooner. */
	cubic->w_max = window < cubic->w_max ? window * (1 + BETA) / 2 : window;
	cubic->ssthresh = (uint32_t)(fmax(window * BETA, 2) * flow->mss);
}

static void on_loss(union cc_state *state, struct flow *flow)
{
	reduce(&state->cubic, flow);
	flow->cwnd = state->cubic.ssthresh;
	slow_start(&state->cubic, flow);
}

static void on_timeout(union cc_state *state, struct flow *flow, bool first)
{
	if (first)
		reduce(&state->cubic, flow);
	/* The next epoch starts on a fresh curve (section 4.8). */
	state->cubic.w_max = 0;
	flow->cwnd = flow->mss;
	slow_start(&state->cubic, flow);
}

const struct cc_algorithm cc_cubic = { "cubic", start, on_target_reached, on_loss, on_timeout };
