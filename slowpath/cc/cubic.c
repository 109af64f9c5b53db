/* CUBIC (RFC 9438). */
#include <math.h>

#include "common/abi/stream.h"
#include "slowpath/cc/cc.h"

#define CUBIC_C 0.4
#define BETA 0.7
#define ALPHA (3 * (1 - BETA) / (1 + BETA))

/*
 * A plan covers at least this long. With a short RTT that is several round trips, which keeps the
 * slow path's work small.
 */
#define SHORTEST_STEP (4 * MILLISECOND)
#define MOST_GAIN 4096.0

static void start(union cc_state *state, struct flow *flow, uint64_t now UNUSED)
{
	state->cubic = (struct cubic){ 0 };
	flow->cwnd_beta = (uint32_t)ceil(BETA * GAIN_ONE);
	flow->cwnd_target = flow->cwnd_gain = 0;
}

static void begin_epoch(struct cubic *cubic, const struct flow *flow, uint64_t now)
{
	double window = (double)flow->cwnd / flow->mss;

	cubic->epoch = now;
	cubic->counted_to = flow->snd_una;
	cubic->w_reno = cubic->w_counted = window;
	cubic->w_max = fmax(cubic->w_max, window);
	cubic->k = cbrt((cubic->w_max - window) / CUBIC_C);
}

/*
 * Updates the Reno-friendly estimate (section 4.3) for all ACKs since the last step, using the mean
 * of the window over that time.
 */
static void follow_reno(struct cubic *cubic, const struct flow *flow, double window)
{
	double acked = (double)(flow->snd_una - cubic->counted_to) / flow->mss;
	double mean = (cubic->w_counted + window) / 2;

	/*
	 * ACKs that came while the flow did not fill its window must not raise the estimate, so cap
	 * it at the window.
	 */
	cubic->w_reno = fmin(cubic->w_reno + ALPHA * acked / mean, window);
	cubic->counted_to = flow->snd_una;
	cubic->w_counted = window;
}

static void plan(union cc_state *state, struct flow *flow, uint64_t now)
{
	struct cubic *cubic = &state->cubic;
	uint64_t rtt = max_of(flow->srtt, 1u), step = max_of(rtt, SHORTEST_STEP);
	double window = (double)flow->cwnd / flow->mss, rounds = (double)step / (double)rtt;
	double t, goal, per_round;

	if (!cubic->epoch)
		begin_epoch(cubic, flow, now);
	follow_reno(cubic, flow, window);

	t = (double)(now + step - cubic->epoch) / SECOND - cubic->k;
	goal = fmax(CUBIC_C * t * t * t + cubic->w_max, cubic->w_reno + ALPHA * rounds);
	/*
	 * The minimum growth makes the plan run out, and so brings another step, even on the
	 * curve's plateau.
	 */
	per_round = fmin(fmax((goal - window) / rounds, ALPHA / 8), fmin(window / 2, MOST_GAIN));

	flow->cwnd_gain = (uint32_t)ceil(per_round * GAIN_ONE);
	flow->cwnd_target =
		(uint32_t)fmin((window + fmax(per_round * rounds, 1)) * flow->mss, STREAM_MAX);
}

static void remember_peak(struct cubic *cubic, const struct flow *flow, uint32_t cwnd)
{
	double window = (double)cwnd / flow->mss;

	/* Fast convergence: a flow that is losing ground makes room sooner. */
	cubic->w_max = window < cubic->w_max ? window * (1 + BETA) / 2 : window;
	cubic->epoch = 0;
}

static void on_loss(union cc_state *state, struct flow *flow, uint64_t now)
{
	remember_peak(&state->cubic, flow, flow->loss_cwnd);
	/*
	 * Normally the next epoch begins when the recovery has ended and the fast path asks for a
	 * plan. With a very short RTT, plan at once instead.
	 */
	if (!flow_has(flow, FLOW_RECOVERING) || flow->srtt < SHORTEST_STEP / 4)
		plan(state, flow, now);
}

static void on_timeout(union cc_state *state, struct flow *flow, bool first)
{
	if (first)
		flow->ssthresh = (uint32_t)fmax(flow->cwnd * BETA, 2 * flow->mss);
	/* The next epoch starts on a fresh curve (section 4.8). */
	state->cubic = (struct cubic){ 0 };
	flow->cwnd = flow->mss;
	flow->cwnd_target = flow->cwnd_gain = 0;
}

const struct cc_algorithm cc_cubic = { CONGESTION_CUBIC, false, start, plan, on_loss, on_timeout };
