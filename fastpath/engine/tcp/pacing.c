/* Holds a flow to the rate that the slow path has set, or to the one that its window implies. */
#include "fastpath/engine/tcp/flow_ctx.h"

/*
 * If the fast path is late, a paced flow may catch up on this many microseconds, plus flow_noise().
 */
#define CATCH_UP_TIME 100u

/*
 * A flow with no rate is paced only on a path whose min_rtt is LONG_PATH or more. It then sends
 * bursts of up to BURST_TIME.
 */
#define BURST_SEGMENTS 64u /* so many may be in flight without pacing */
#define LONG_PATH (10 * MILLISECOND)
#define BURST_TIME MILLISECOND

static bool is_due(struct flow_ctx *ctx)
{
	uint64_t due = ctx->flow->send_at / NS_PER_US, now = ctx->engine->now;

	if (due > now)
		flow_ctx_later(ctx, (uint32_t)min_of(due - now, SECOND));
	return due <= now;
}

static void postpone(struct flow_ctx *ctx, uint64_t nanoseconds, uint64_t credit)
{
	uint64_t now = ctx->engine->now, earliest = (now - min_of(credit, now)) * NS_PER_US;

	ctx->flow->send_at = max_of(ctx->flow->send_at, earliest) + nanoseconds;
}

/* Segments leave in pairs, so that the peer does not delay its acknowledgement. */
bool pacing_allows(struct flow_ctx *ctx)
{
	return ctx->flow->pair_begun || is_due(ctx);
}

void pacing_charge(struct flow_ctx *ctx, uint32_t length)
{
	struct flow *flow = ctx->flow;

	flow->pair_begun = !flow->pair_begun;
	postpone(ctx, (uint64_t)length * MILLISECOND * NS_PER_US / max_of(flow->rate, 1u),
		 CATCH_UP_TIME + flow_noise(flow));
}

uint32_t pacing_free_window(const struct flow *flow)
{
	uint32_t burst = BURST_SEGMENTS * flow->mss;

	/*
	 * Test the queue's length first, so that a request-reply flow does not read min_rtt, which
	 * is outside its two hot cache lines.
	 */
	return flow->snd_end - flow->snd_una < burst || flow->min_rtt >= LONG_PATH ? burst
										   : UINT32_MAX;
}

/*
 * Spreads cwnd over one RTT. After a recovery, or a pause of the program, the whole of cwnd is free
 * at once. Sent at line rate, it would overflow any queue that is shorter than the path.
 */
bool pacing_spread(struct flow_ctx *ctx, uint32_t length)
{
	struct flow *flow = ctx->flow;
	uint64_t per_round =
		flow->cwnd + (flow->cwnd < flow->ssthresh ? flow->cwnd : flow->cwnd / 4);
	/* With one sample in each round, srtt is slow to follow a path that becomes shorter. */
	uint32_t rtt = min_of(flow->srtt, flow->latest_rtt ?: flow->srtt);

	if (!is_due(ctx)) {
		/* In slow start a window that is over half full would be filled within the round.
		 */
		if (flow->cwnd < flow->ssthresh && flow->snd_nxt - flow->snd_una > flow->cwnd / 2)
			flow->flags |= FLOW_CWND_LIMITED;
		return false;
	}
	postpone(ctx, (uint64_t)length * rtt * NS_PER_US / per_round, BURST_TIME);
	return true;
}
