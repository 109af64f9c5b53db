/* Chooses what to send: lost bytes first, then new ones, as the windows and the pace allow. */
#include "fastpath/engine/tcp/flow_ctx.h"

/* The most segments that one flow sends before the other flows are served. */
#define SEGMENT_BUDGET 48

static uint8_t flags_up_to(const struct flow *flow, uint32_t end)
{
	if (end != flow->snd_end)
		return 0;
	return flow_has(flow, FLOW_FIN_QUEUED) ? SEG_PSH | SEG_FIN : SEG_PSH;
}

static bool resend(struct flow_ctx *ctx, uint32_t seq, uint32_t length)
{
	struct flow *flow = ctx->flow;
	uint32_t cursor = flow->una_chunk;

	if (!tcp_emit(ctx, seq, &cursor, length, flags_up_to(flow, seq + length)))
		return false;
	/*
	 * Karn's algorithm: stop timing a resent segment, since its ACK could be for either copy.
	 */
	if (flow->rtt_seq - seq - 1 < length)
		flow->flags &= ~FLOW_TIMING;
	flow->quiet_since = (uint32_t)ctx->engine->now;
	flow->retransmits++;
	if (flow_has(flow, FLOW_UNDOABLE))
		undo_on_resend(ctx, seq, length);
	return true;
}

/* Call it after each new segment. Starts an RTT measurement unless one is under way. */
static void time_segment(struct flow *flow, uint32_t now)
{
	if (!flow_has(flow, FLOW_TIMING)) {
		flow->flags |= FLOW_TIMING;
		flow->rtt_seq = flow->snd_nxt;
		flow->rtt_start = now;
	}
	if (unlikely(flow_has(flow, FLOW_REPORTING)) && flow->rtt_start == now)
		flow->timed_pair = flow->snd_nxt - flow->rtt_seq >= flow->mss;
}

static bool send_new(struct flow_ctx *ctx, uint32_t length, uint8_t flags)
{
	struct flow *flow = ctx->flow;
	uint32_t now = (uint32_t)ctx->engine->now;

	if (!tcp_emit(ctx, flow->snd_nxt, &flow->nxt_chunk, length,
		      flags | flags_up_to(flow, flow->snd_nxt + length)))
		return false;
	if (flow->snd_una == flow->snd_nxt)
		flow->timer_start = now;
	else
		flow->quiet_since = now;
	flow->snd_nxt += length;
	time_segment(flow, now);
	flow_ctx_count(ctx, tx_bytes, length);
	return true;
}

/* How much of @wanted bytes at @seq the peer's window allows. */
static uint32_t within_window(const struct flow *flow, uint32_t seq, uint32_t wanted)
{
	uint32_t ahead = seq - flow->snd_una;

	wanted = min_of(wanted, (uint32_t)flow->mss);
	if (likely(ahead + wanted <= flow->snd_wnd))
		return wanted;
	/* Send a short segment only if nothing is in flight, whose ACK could open the window. */
	return ahead ? 0 : flow->snd_wnd;
}

void tcp_send_probe(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint32_t length = within_window(flow, flow->snd_nxt, sendq_ready(flow));

	/* A probe cannot wait for the user's rate limit, so a rate-limited flow resends instead. */
	if (length && !flow_has(flow, FLOW_RATE_LIMITED)) {
		send_new(ctx, length, 0);
	} else if (resend(ctx, flow->snd_nxt - flow->mss, flow->mss) &&
		   !flow_has(flow, FLOW_RECOVERING)) {
		flow->flags |= FLOW_TAIL_RESENT;
		flow->recover = flow->snd_nxt;
	}
}

/* RFC 6675: the bytes that are still in the network. */
static uint32_t pipe_of(const struct flow *flow)
{
	uint32_t pipe = flow->snd_nxt - flow->snd_una;

	if (unlikely(flow_has(flow, FLOW_SCOREBOARD)))
		pipe -= min_of(pipe, flow->departed + flow->dupacks * flow->mss);
	return pipe;
}

/* Whether the congestion window and the pace let @length more bytes out. */
static bool congestion_allows(struct flow_ctx *ctx, uint32_t length)
{
	struct flow *flow = ctx->flow;
	uint32_t pipe = pipe_of(flow);

	if (pipe && pipe + length > flow->cwnd) {
		flow->flags |= FLOW_CWND_LIMITED;
		return false;
	}
	if (unlikely(flow_has(flow, FLOW_PACED)))
		return pacing_allows(ctx);
	return likely(pipe < pacing_free_window(flow)) || pacing_spread(ctx, length);
}

enum progress {
	SENT,
	NOTHING_TO_SEND,
	HELD_BACK, /* by a window or the pace */
	NETDEV_FULL,
};

static enum progress resend_next(struct flow_ctx *ctx)
{
	struct scoreboard board = flow_ctx_scoreboard(ctx);
	struct interval lost = scoreboard_first_lost(&board);
	struct flow *flow = ctx->flow;
	uint32_t length = within_window(flow, lost.start, lost.end - lost.start);

	if (lost.start == lost.end)
		return NOTHING_TO_SEND;
	if (!length || !(flow_has(flow, FLOW_RESEND_NOW) || congestion_allows(ctx, length)))
		return HELD_BACK;
	if (!resend(ctx, lost.start, length))
		return NETDEV_FULL;
	scoreboard_resent(&board, length);
	flow->flags &= ~FLOW_RESEND_NOW;
	stat_add(ctx->engine->stats, fast_retransmits, !flow_has(flow, FLOW_TIMED_OUT));
	return SENT;
}

/*
 * Sets PSH on the segment that fills cwnd. Linux ends each burst of two or more segments with PSH,
 * and acknowledges such a segment as soon as it is read. Without PSH, the ACK of an odd last
 * segment waits for the next burst. Other flows then take our place in the bottleneck's queue, and
 * it is our segments that overflow it.
 */
static uint8_t flags_in_burst(const struct flow *flow, uint32_t length)
{
	return pipe_of(flow) + length + flow->mss > flow->cwnd ? SEG_PSH : 0;
}

ALWAYS_INLINE enum progress send_fresh(struct flow_ctx *ctx, bool in_burst, bool rate_limited)
{
	struct flow *flow = ctx->flow;
	uint32_t ready = sendq_ready(flow), length;

	if (!ready)
		return NOTHING_TO_SEND;
	length = within_window(flow, flow->snd_nxt, ready);
	if (!length)
		flow->flags &= ~FLOW_CWND_LIMITED;
	if (!length || (rate_limited && !quota_allows(ctx, length)) ||
	    !congestion_allows(ctx, length))
		return HELD_BACK;
	if (!send_new(ctx, length, in_burst ? flags_in_burst(flow, length) : 0))
		return NETDEV_FULL;
	if (rate_limited)
		flow->tx_booked -= length;
	return SENT;
}

NOINLINE static enum progress send_unusual(struct flow_ctx *ctx, bool in_burst)
{
	bool may_resend = (ctx->flow->flags & (FLOW_SCOREBOARD | FLOW_FRTO)) == FLOW_SCOREBOARD;
	enum progress progress = may_resend ? resend_next(ctx) : NOTHING_TO_SEND;

	if (progress != NOTHING_TO_SEND)
		return progress;
	return send_fresh(ctx, in_burst, flow_has(ctx->flow, FLOW_RATE_LIMITED));
}

static enum progress send_next(struct flow_ctx *ctx, bool in_burst)
{
	if (unlikely(flow_has(ctx->flow, FLOW_SCOREBOARD | FLOW_RATE_LIMITED)))
		return send_unusual(ctx, in_burst);
	return send_fresh(ctx, in_burst, false);
}

/*
 * Sends the transmit batch now if the flow's segments would not fit in the rest of it. TSO can join
 * only segments of one batch.
 */
static void make_room_for_tso(struct engine *engine, const struct flow *flow)
{
	const struct tx_batch *tx = &engine->tx;

	if (tx->count && min_of(sendq_ready(flow), flow->cwnd) > (tx->room - tx->count) * flow->mss)
		engine_send(engine);
}

/*
 * How many full segments GSO may send with no further check of the windows or the pace. The last
 * one that fits is left to the full path, since it may need PSH.
 */
static uint32_t room_for_gso(const struct flow *flow)
{
	uint32_t bytes = sendq_ready(flow), window;

	if (likely(bytes < 2u * flow->mss))
		return 0;
	window = min_of(min_of(flow->cwnd, flow->snd_wnd), pacing_free_window(flow));
	bytes = min_of(bytes, window - min_of(window, flow->snd_nxt - flow->snd_una));
	return max_of(bytes / flow->mss, 1u) - 1;
}

/* Sends what it can. Returns false if it stopped before the windows or the data ran out. */
static bool send_data(struct flow_ctx *ctx)
{
	struct engine *engine = ctx->engine;
	struct flow *flow = ctx->flow;
	enum progress progress;

	if (unlikely(engine->tx_backlog_head) &&
	    engine->tx_backlog_serving != flow_id(engine->shm, flow) && flow_is_sending(flow)) {
		flow_ctx_join_tx_backlog(ctx);
		return false;
	}
	if (engine->has_tso)
		make_room_for_tso(engine, flow);
	for (uint32_t sent = 1; (progress = send_next(ctx, sent > 1)) == SENT; sent++) {
		uint32_t more = min_of(room_for_gso(flow), SEGMENT_BUDGET - sent);

		if (more)
			sent += gso_send(ctx, more);
		if (sent == SEGMENT_BUDGET) {
			flow_ctx_again(ctx);
			return false;
		}
	}
	if (unlikely((flow->flags & (FLOW_FIN_QUEUED | FLOW_FIN_IN_FLIGHT | FLOW_FIN_ACKED)) ==
		     FLOW_FIN_QUEUED) &&
	    progress == NOTHING_TO_SEND)
		return tcp_emit(ctx, flow->snd_nxt, &flow->nxt_chunk, 0, SEG_FIN);
	return progress != NETDEV_FULL;
}

FLATTEN NOINLINE void tcp_output(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint32_t sent_before = flow->snd_nxt;
	bool finished;

	if (unlikely(!flow_has(flow, FLOW_ACTIVE)))
		return;
	if (unlikely(flow_has(flow, FLOW_RESEND_ALL)))
		recovery_restart(ctx);
	finished = send_data(ctx);
	if (unlikely(flow_has(flow, FLOW_HYSTART_TIMES)))
		hystart_on_sent(ctx, sent_before);
	if (unlikely(flow_has(flow, FLOW_ABORTING)) && finished) {
		flow_ctx_fail(ctx, FLOW_WANTS_RESET);
		return;
	}
	if (flow_has(flow, FLOW_ACK_NOW | FLOW_ACK_PENDING))
		tcp_acknowledge(ctx);
	if (flow->snd_nxt - flow->snd_una > flow->mss || unlikely(flow_has(flow, FLOW_SCOREBOARD)))
		recovery_watch(ctx);
	sendq_watch(ctx);
}

void tcp_answer(struct flow_ctx *ctx)
{
	const uint64_t unusual =
		FLOW_FIN_QUEUED | FLOW_RESEND_ALL | FLOW_ABORTING | FLOW_SCOREBOARD;
	const struct flow *flow = ctx->flow;

	/*
	 * The common case: a request has come, and there is nothing to send or resend but its ACK.
	 */
	if (likely((flow->flags & (FLOW_ACTIVE | FLOW_ACK_PENDING | unusual)) ==
			   (FLOW_ACTIVE | FLOW_ACK_PENDING) &&
		   flow->snd_una == flow->snd_end))
		tcp_acknowledge(ctx);
	else if (!ctx->engine->has_tso || sendq_ready(flow) <= flow->mss || !flow_ctx_hold(ctx))
		tcp_output(ctx);
}
