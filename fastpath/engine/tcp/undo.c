/*
 * Undoes a reduction of the congestion window when the retransmissions turn out to have been
 * needless. There are three kinds of evidence:
 *  - Eifel (RFC 3522). The first acknowledgement after a time-out echoes a timestamp from before
 *    the retransmission, so the first copy has arrived.
 *  - F-RTO (RFC 5682), without timestamps. The peer has shown no gap, and acknowledges bytes that
 *    were not resent, or not long enough ago. To make that likely, new data goes out in place of
 *    further retransmissions for one step.
 *  - Duplicate SACK (RFC 3708). The peer has reported every resent byte as a duplicate. This comes
 *    too late to save retransmissions, but it also covers fast recovery.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

static void restore_window(struct flow_ctx *ctx)
{
	const struct undo *undo = &flow_ctx_losses(ctx)->undo;
	struct flow *flow = ctx->flow;

	flow->cwnd = max_of(flow->cwnd, undo->cwnd);
	flow->ssthresh = max_of(flow->ssthresh, undo->ssthresh);
	flow->flags = (flow->flags & ~(FLOW_UNDOABLE | FLOW_IN_DOUBT | FLOW_FRTO)) | FLOW_UNDONE;
	if (undo->timed_out) {
		stat_add(ctx->engine->stats, spurious_timeouts, 1);
		/* The path may have become longer. */
		window_forget_min_rtt(ctx);
	} else {
		stat_add(ctx->engine->stats, spurious_recoveries, 1);
	}
}

/* Undoes a spurious RTO. The bytes that it declared lost count as being in flight again. */
static void undo_timeout(struct flow_ctx *ctx)
{
	struct scoreboard board = flow_ctx_scoreboard(ctx);

	ctx->flow->flags &= ~(FLOW_TIMED_OUT | FLOW_RESEND_ALL | FLOW_RESEND_NOW);
	scoreboard_lose_up_to(&board, ctx->flow->snd_una);
	restore_window(ctx);
}

static bool can_send_new_data(const struct flow *flow)
{
	uint32_t length = min_of(sendq_ready(flow), (uint32_t)flow->mss);

	return length && flow->snd_nxt - flow->snd_una + length <= flow->snd_wnd;
}

/* The scoreboard has yet to advance, so its first range holds bytes that were just acknowledged. */
static bool first_copy_was_acked(struct flow_ctx *ctx)
{
	const struct scoreboard board = flow_ctx_scoreboard(ctx);
	const struct sent_range *range = &board.ranges[0];

	return board.flow->range_count &&
	       (range->kind == RANGE_LOST ||
		(range->kind == RANGE_RESENT && is_too_soon(&board, range)));
}

/* F-RTO, for each acknowledgement of new data until it has a verdict. */
static bool frto_proves_spurious(struct flow_ctx *ctx, struct undo *undo)
{
	struct flow *flow = ctx->flow;

	if (undo->any_acked)
		return first_copy_was_acked(ctx);
	undo->any_acked = true;
	/*
	 * The ACK covers bytes that were not resent. Had they arrived behind a gap, a SACK block
	 * would have reported them, so nothing was lost.
	 */
	if (flow_has(flow, FLOW_SACK) && seq_after(flow->snd_una, undo->resent_to))
		return true;
	if (!seq_before(flow->snd_una, undo->resent_to) &&
	    seq_before(flow->snd_una, undo->flight.end))
		flow->flags |= FLOW_IN_DOUBT | (can_send_new_data(flow) ? FLOW_FRTO : 0);
	return false;
}

void undo_on_progress(struct flow_ctx *ctx, const struct segment *ack)
{
	struct undo *undo = &flow_ctx_losses(ctx)->undo;
	struct flow *flow = ctx->flow;
	bool spurious;

	flow->flags &= ~(FLOW_IN_DOUBT | FLOW_FRTO);
	if (!undo->any_resent)
		spurious = true;
	else if (flow_has_echo(flow, ack))
		spurious = seq_before(ack->ts_echo, undo->first_timestamp);
	else
		spurious = undo->frto_allowed && frto_proves_spurious(ctx, undo);
	if (spurious)
		undo_timeout(ctx);
}

static bool is_in_flight_of_cut(const struct undo *undo, uint32_t seq)
{
	return seq - undo->flight.start < undo->flight.end - undo->flight.start;
}

void undo_on_resend(struct flow_ctx *ctx, uint32_t seq, uint32_t length)
{
	struct undo *undo = &flow_ctx_losses(ctx)->undo;

	/* Bytes that were sent after the reduction of cwnd are lost too, so it was needed. */
	if (!is_in_flight_of_cut(undo, seq)) {
		ctx->flow->flags &= ~(FLOW_UNDOABLE | FLOW_IN_DOUBT | FLOW_FRTO);
		return;
	}
	if (!undo->any_resent)
		undo->first_timestamp = flow_timestamp(ctx->flow, ctx->engine->now);
	undo->any_resent = true;
	undo->unreported += length;
	if (seq_after(seq + length, undo->resent_to))
		undo->resent_to = seq + length;
}

void undo_on_ack(struct flow_ctx *ctx, const struct interval *duplicate, bool shows_gap)
{
	struct undo *undo = &flow_ctx_losses(ctx)->undo;
	struct flow *flow = ctx->flow;

	if (shows_gap) {
		undo->frto_allowed = false;
		/* F-RTO's two new segments have filled cwnd. Make room for a retransmission. */
		if (flow_has(flow, FLOW_FRTO))
			flow->cwnd = max_of(flow->cwnd, 3u * flow->mss);
		flow->flags &= ~FLOW_FRTO;
	}
	if (duplicate && is_in_flight_of_cut(undo, duplicate->start))
		undo->unreported -= min_of(undo->unreported, duplicate->end - duplicate->start);
	if (undo->any_resent && !undo->unreported &&
	    !flow_has(flow, FLOW_RECOVERING | FLOW_TIMED_OUT))
		restore_window(ctx);
}
