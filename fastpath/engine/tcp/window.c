/*
 * Grows and reduces cwnd as the slow path's congestion control has planned, and gathers the samples
 * that it needs. Only reactions that cannot wait for the slow path are made here.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

/*
 * min_rtt is the least sample of the last one to two periods, so that it follows a path that grows.
 */
#define MIN_RTT_PERIOD (10 * SECOND)

/*
 * How far cwnd may grow beyond cwnd_target. A new target takes up to one tick of the slow path, and
 * a whole round trip's ACKs may come in that time.
 */
#define UNPLANNED_SEGMENTS 16u

/* An idle flow's cwnd halves once for each IDLE_TIME plus srtt. */
#define IDLE_TIME (200 * MILLISECOND)

void window_grow(struct flow_ctx *ctx, uint32_t acked)
{
	struct flow *flow = ctx->flow;
	uint64_t growth, limit;

	/*
	 * HyStart applies to the first slow start, the only one in which ssthresh is not yet set.
	 */
	if (flow->ssthresh == STREAM_MAX && !flow_has(flow, FLOW_REPORTING))
		acked = hystart_on_ack(ctx, acked);
	acked = min_of(acked, flow->cwnd);
	if (flow->cwnd < flow->ssthresh) {
		flow->cwnd = min_of(flow->cwnd + acked, flow->ssthresh);
		return;
	}
	limit = min_of(flow->cwnd_target + (uint64_t)UNPLANNED_SEGMENTS * flow->mss,
		       (uint64_t)STREAM_MAX);
	if (flow->cwnd < limit) {
		growth = (uint64_t)acked * flow->mss * flow->cwnd_gain / flow->cwnd +
			 flow->cwnd_fraction;
		flow->cwnd = (uint32_t)min_of(flow->cwnd + growth / GAIN_ONE, limit);
		flow->cwnd_fraction = growth % GAIN_ONE;
	}
	if (flow->cwnd >= flow->cwnd_target && !flow_has(flow, FLOW_WANTS_WINDOW)) {
		flow->flags |= FLOW_WANTS_WINDOW;
		flow_ctx_alert(ctx, SOON);
	}
}

void window_on_loss(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint64_t beta = flow->cwnd_beta;

	undo_prepare(&flow_ctx_losses(ctx)->undo, flow, false);
	flow->loss_cwnd = flow->cwnd;
	flow->cwnd = flow->ssthresh =
		max_of((uint32_t)(flow->cwnd * beta / GAIN_ONE), 2u * flow->mss);
	/* The growth that is fair to Reno for this reduction (RFC 9438, section 4.3). */
	flow->cwnd_gain = (uint32_t)(3 * (GAIN_ONE - beta) * GAIN_ONE / (GAIN_ONE + beta));
	flow->cwnd_target = flow->cwnd;
	flow->recoveries++;
	flow_ctx_alert(ctx, flow_has(flow, FLOW_PACED) ? URGENT : SOON);
}

/* Slow start after idle (RFC 5681, section 4.1): an unused cwnd says little about the path. */
void window_on_resuming(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint32_t idle = (uint32_t)ctx->engine->now - flow->timer_start, initial;

	if (likely(idle < IDLE_TIME + flow->srtt) || !flow->tuning.slow_start_after_idle)
		return;
	/* The state of HyStart and of undo from before the pause no longer applies. */
	flow->flags &= ~(FLOW_HYSTART | FLOW_HYSTART_TIMES | FLOW_UNDOABLE);
	initial = min_of(flow->cwnd, (uint32_t)flow->tuning.initial_window * flow->mss);
	flow->ssthresh = max_of(flow->ssthresh, flow->cwnd / 4 * 3);
	flow->cwnd = max_of(flow->cwnd >> min_of(idle / (IDLE_TIME + flow->srtt), 31u), initial);
}

void window_on_marks(struct flow_ctx *ctx, uint32_t acked)
{
	ctx->flow->marked += acked;
	/* An RFC 3168 receiver repeats ECE until it sees CWR. */
	ctx->flow->flags |= FLOW_SEND_CWR;
}

/*
 * Records an RTT sample, and returns whether the queueing delay exceeds delay_alarm. One late ACK
 * proves no queue, so the shorter of the last two samples is used.
 */
static bool note_round_trip(struct flow *flow, uint32_t sample)
{
	uint32_t last = flow->last_rtt ?: sample, shorter = min_of(sample, last);

	uint32_t earlier = flow->earlier_rtt ?: last;
	uint32_t median = clamp(last, min_of(earlier, sample), max_of(earlier, sample));

	/*
	 * A queue that grows or shrinks leaves each sample between its two neighbours. So only the
	 * distance from the median of the three counts as jitter.
	 */
	flow->jitter += min_of(max_of(last, median) - min_of(last, median), (uint32_t)SECOND) -
			flow->jitter / JITTER_SCALE;
	flow->earlier_rtt = last;
	flow->last_rtt = sample;
	if (!flow->least_rtt || shorter < flow->least_rtt || !flow_has(flow, FLOW_PACED))
		flow->least_rtt = shorter;
	return flow_queueing(flow, shorter) > flow->delay_alarm;
}

static void report(struct flow_ctx *ctx, uint32_t sample)
{
	struct flow *flow = ctx->flow;
	uint32_t now = (uint32_t)ctx->engine->now;
	bool delayed = flow->timed_pair && note_round_trip(flow, sample);

	/*
	 * Report at most once in report_interval, and not at all for a flow that meets no
	 * congestion.
	 */
	if ((!flow_has(flow, FLOW_PACED) && !flow->marked && !delayed) ||
	    now - flow->reported_at < flow->report_interval)
		return;
	flow->reported_at = now;
	flow->flags |= FLOW_REPORT;
	flow_ctx_alert(ctx, URGENT);
}

void window_forget_min_rtt(struct flow_ctx *ctx)
{
	ctx->flow->next_min_rtt = 0;
	ctx->flow->min_rtt_renewed_at = (uint32_t)(ctx->engine->now - MIN_RTT_PERIOD);
}

static void update_min_rtt(struct flow *flow, uint32_t now, uint32_t sample)
{
	flow->min_rtt = min_of(flow->min_rtt ?: sample, sample);
	flow->next_min_rtt = min_of(flow->next_min_rtt ?: sample, sample);
	/* TIMELY keeps a standing queue, and so renews the minimum in its own way. */
	if (now - flow->min_rtt_renewed_at < MIN_RTT_PERIOD || flow_has(flow, FLOW_REPORTING))
		return;
	flow->min_rtt = flow->next_min_rtt;
	flow->next_min_rtt = 0;
	flow->min_rtt_renewed_at = now;
}

void window_on_timed_segment(struct flow_ctx *ctx, uint32_t acked_to)
{
	struct flow *flow = ctx->flow;
	uint32_t sample = max_of((uint32_t)ctx->engine->now - flow->rtt_start, 1u);

	flow->flags &= ~FLOW_TIMING;
	flow_sample_rtt(flow, sample);
	/* Stop here for a request-reply flow, so that it touches only its two hot cache lines. */
	if (likely(!flow_has(flow, FLOW_REPORTING) && acked_to == flow->snd_nxt))
		return;
	flow->latest_rtt = sample;
	update_min_rtt(flow, (uint32_t)ctx->engine->now, sample);
	if (flow_has(flow, FLOW_REPORTING))
		report(ctx, sample);
}
