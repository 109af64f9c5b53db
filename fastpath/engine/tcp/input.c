/* A segment for an established flow, in the order of RFC 9293, section 3.10.7.4. */
#include "fastpath/engine/tcp/flow_ctx.h"

/* A payload of at least this many bytes is probably a full segment of a longer write. */
#define LONG_SEGMENT 1200u

static bool is_acceptable(const struct flow *flow, const struct segment *segment)
{
	uint32_t end = segment->seq + segment->length + (segment->flags & SEG_FIN);
	uint32_t fin = flow_has(flow, FLOW_FIN_RECEIVED);

	/*
	 * The left edge is rcv_acked, the last ACK that we sent, so that the ACK field of a
	 * retransmitted segment still counts. The peer's FIN needs no window, so a segment may
	 * start one beyond the right edge, even if we never saw that FIN.
	 */
	return !seq_before(end, flow->rcv_acked + fin) &&
	       !seq_after(segment->seq, flow->rcv_edge + 1);
}

/*
 * Whether to process the ACK field of a segment that is otherwise too old. A peer that sees our
 * window as shrunk sends its ACKs with a sequence number below rcv_acked. If both ends did so and
 * refused those ACKs, each would answer the other for ever, and neither would advance.
 */
static bool is_old_with_new_ack(const struct flow *flow, const struct segment *segment)
{
	return flow->rcv_acked - segment->seq <= flow->rcv_buffer &&
	       seq_after(segment->ack, flow->snd_una);
}

/* The PAWS test. As on Linux, a timestamp one tick old passes: its segment was merely reordered. */
static bool is_from_the_past(const struct flow_ctx *ctx, const struct segment *segment)
{
	const struct flow *flow = ctx->flow;

	return paws_rejects(segment->ts_value + 1, flow->ts_recent, &flow->ts_recent_at,
			    ctx->engine->now);
}

NOINLINE static void tcp_fin_acked(struct flow_ctx *ctx)
{
	ctx->flow->flags |= FLOW_FIN_ACKED;
	atomic_fetch_or(&ctx->endpoint->status, STATUS_FIN_ACKED);
	ctx->notify = true;
	flow_ctx_alert(ctx, flow_has(ctx->flow, FLOW_CLOSED) ? SOON : URGENT);
}

/* After an RTO the timed segment has been resent, so only a timestamp can give an RTT sample. */
NOINLINE static void on_new_ack_after_timeout(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;
	uint32_t sample = flow_echoed_rtt(flow, segment, ctx->engine->now);

	if (sample && flow_has(flow, FLOW_BACKED_OFF))
		flow_sample_rtt(flow, sample);
	if (flow_has(flow, FLOW_IN_DOUBT))
		undo_on_progress(ctx, segment);
}

static void on_new_ack(struct flow_ctx *ctx, const struct segment *segment, uint32_t ack)
{
	struct flow *flow = ctx->flow;
	uint32_t acked = ack - flow->snd_una;

	sendq_release(ctx, ack);
	if (unlikely(segment->flags & SEG_ECE) && flow_has(flow, FLOW_ECN))
		window_on_marks(ctx, acked);
	if (flow_has(flow, FLOW_TIMING) && !seq_before(ack, flow->rtt_seq)) {
		/* Take no sample after a loss: the ACK has waited for the retransmission. */
		if (likely(!flow_has(flow, FLOW_SCOREBOARD)))
			window_on_timed_segment(ctx, ack);
		flow->flags &= ~FLOW_TIMING;
	}
	if (unlikely(flow_has(flow, FLOW_BACKED_OFF | FLOW_IN_DOUBT)))
		on_new_ack_after_timeout(ctx, segment);
	if ((flow->flags & (FLOW_CWND_LIMITED | FLOW_RECOVERING)) == FLOW_CWND_LIMITED)
		window_grow(ctx, acked);
	flow->flags &= ~(FLOW_PROBED | (ack == flow->snd_nxt ? FLOW_CWND_LIMITED : 0));
}

static void update_send_window(struct flow_ctx *ctx, const struct segment *segment, uint32_t window)
{
	struct flow *flow = ctx->flow;

	/*
	 * Restart the RTO when a zero window opens, so that the wait does not count against the
	 * next segment.
	 */
	if (unlikely(!flow->snd_wnd) && window)
		flow->timer_start = (uint32_t)ctx->engine->now;
	flow->snd_wnd = window;
	flow->snd_wl1 = segment->seq;
}

/* Returns false for an acknowledgement of something never sent, or far too old (RFC 5961). */
static bool process_ack(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;
	uint32_t ack = segment->ack, window = (uint32_t)segment->window << flow->snd_scale;
	uint32_t before = flow->snd_una;
	bool duplicate;

	if (unlikely(ack - before > flow->snd_nxt - before)) {
		if (seq_before(ack, before))
			return before - ack <= min_of(0xffffu << flow->snd_scale, STREAM_MAX);
		if (ack != flow->snd_nxt + 1 || !flow_has(flow, FLOW_FIN_SENT))
			return false;
		ack = flow->snd_nxt;
		if (!flow_has(flow, FLOW_FIN_ACKED))
			tcp_fin_acked(ctx);
	}
	duplicate = ack == before && ack != flow->snd_nxt && !segment->length &&
		    !(segment->flags & SEG_FIN) && window == flow->snd_wnd && window;
	if (ack != before)
		on_new_ack(ctx, segment, ack);
	if (ack != before || !seq_before(segment->seq, flow->snd_wl1))
		update_send_window(ctx, segment, window);
	if (unlikely(duplicate || segment->sack_count ||
		     flow_has(flow, FLOW_SCOREBOARD | FLOW_RECOVERING | FLOW_TIMED_OUT |
					    FLOW_TAIL_RESENT)))
		recovery_on_ack(ctx, segment, before, duplicate);
	return true;
}

/* Reports the bytes from @start to @end as received twice, in a D-SACK (RFC 2883). */
static void note_duplicate(struct flow *flow, uint32_t start, uint32_t end)
{
	flow->duplicate = (struct interval){ start, end };
	flow->flags |= FLOW_DUPLICATE | FLOW_ACK_NOW;
}

static void accept_beyond_gap(struct flow_ctx *ctx, uint32_t start, uint32_t end)
{
	struct flow *flow = ctx->flow;
	enum gap_result result = gaps_add(flow, flow_ctx_losses(ctx)->beyond, start, end);

	stat_add(ctx->engine->stats, rx_out_of_order, 1);
	if (result == GAP_DUPLICATE)
		note_duplicate(flow, start, end);
	/*
	 * Without SACK the sender counts duplicate ACKs, so each segment needs one. With SACK, one
	 * ACK for each new interval is enough.
	 */
	if (result == GAP_NEW_INTERVAL || !flow_has(flow, FLOW_SACK))
		tcp_send_ack(ctx);
	else
		flow->flags |= FLOW_ACK_NOW;
}

/*
 * Tracks the ECN mark. When it changes, the bytes so far are acknowledged first, so that each ACK
 * covers only marked bytes or only unmarked ones (RFC 8257, section 3.2).
 */
static void follow_marks(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;

	if (((segment->tos & ECN_MASK) == ECN_MARKED) == flow_has(flow, FLOW_MARKED))
		return;
	if (flow->rcv_acked != flow->rcv_nxt)
		tcp_send_ack(ctx);
	flow->flags = (flow->flags ^ FLOW_MARKED) | FLOW_ACK_NOW;
}

/*
 * A long segment without PSH has more data behind it, and a reader that is woken for each burst
 * gets little done. So the event for such a segment is delayed, until the next ACK tick at most.
 * The bytes themselves can be read at once.
 */
void tcp_accept_in_order(struct flow_ctx *ctx, const struct segment *segment, uint32_t end)
{
	struct flow *flow = ctx->flow;
	bool notify = ctx->notify;

	recvq_advance(ctx, end);
	ctx->accepted = segment;
	flow->flags |= FLOW_ACK_PENDING;
	if (likely(segment->flags & SEG_PSH) || notify || segment->length < LONG_SEGMENT ||
	    flow_has(flow, FLOW_AWAITED) || end - ctx->rx_consumed >= flow->rcv_buffer / 2 ||
	    !flow_ctx_at_tick(ctx))
		return;
	flow->flags |= FLOW_NOTIFY_DELAYED;
	ctx->notify = false;
}

static void process_payload(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;
	uint32_t start = segment->seq, end = start + segment->length;

	if (unlikely(flow_has(flow, FLOW_NO_READER)) && seq_after(end, flow->rcv_nxt)) {
		flow_ctx_fail(ctx, FLOW_WANTS_RESET);
		return;
	}
	if (unlikely(flow_has(flow, FLOW_ECN)))
		follow_marks(ctx, segment);
	if (unlikely(seq_before(start, flow->rcv_nxt))) {
		note_duplicate(flow, start, seq_before(end, flow->rcv_nxt) ? end : flow->rcv_nxt);
		start = flow->rcv_nxt;
	}
	if (unlikely(seq_after(end, flow->rcv_edge)))
		end = flow->rcv_edge;
	if (unlikely(!seq_before(start, end))) {
		flow->flags |= FLOW_ACK_NOW;
	} else if (unlikely(!recvq_store(ctx, start, segment->payload + (start - segment->seq),
					 end - start))) {
		stat_add(ctx->engine->stats, dropped_no_buffer, 1);
	} else if (unlikely(start != flow->rcv_nxt)) {
		accept_beyond_gap(ctx, start, end);
	} else if (unlikely(flow_has(flow, FLOW_GAPS))) {
		recvq_advance(ctx, gaps_close(flow, flow_ctx_losses(ctx)->beyond, end));
		flow->flags |= FLOW_ACK_NOW;
	} else {
		tcp_accept_in_order(ctx, segment, end);
	}
}

NOINLINE static void tcp_accept_fin(struct flow_ctx *ctx)
{
	ctx->flow->flags |= FLOW_FIN_RECEIVED;
	atomic_fetch_or(&ctx->endpoint->status, STATUS_PEER_FIN);
	ctx->notify = true;
	if (flow_has(ctx->flow, FLOW_FIN_QUEUED))
		flow_ctx_alert(ctx, flow_has(ctx->flow, FLOW_CLOSED) ? SOON : URGENT);
}

/* A FIN beyond a gap is kept until the gap is filled. */
static void process_fin(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;

	if (segment->flags & SEG_FIN) {
		flow->fin_at = segment->seq + segment->length;
		flow->flags |= FLOW_FIN_SEEN | FLOW_ACK_NOW;
	}
	if (flow->fin_at == flow->rcv_nxt) {
		tcp_accept_fin(ctx);
		flow->flags |= FLOW_ACK_NOW;
	} else if (seq_before(flow->fin_at, flow->rcv_nxt)) {
		flow->flags &= ~FLOW_FIN_SEEN;
	}
}

/*
 * Answers an unacceptable segment with an ACK. One with data or a FIN always gets an answer. The
 * others are rate-limited, or two confused ends would exchange ACKs for ever.
 */
static void refuse(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;
	uint32_t end = segment->seq + segment->length;

	if (segment->length && flow->rcv_nxt - end <= STREAM_MAX)
		note_duplicate(flow, segment->seq, end);
	else if (segment->length || segment->flags & SEG_FIN ||
		 may_challenge(&flow->challenged_at, ctx->engine->now))
		flow->flags |= FLOW_ACK_NOW;
	else
		stat_add(ctx->engine->stats, dropped_rate_limit, 1);
}

void tcp_input(struct flow_ctx *ctx, const struct segment *segment)
{
	struct flow *flow = ctx->flow;
	bool stamped = segment->options & OPTION_TIMESTAMP && flow_has(flow, FLOW_TIMESTAMPS);

	if (stamped && is_from_the_past(ctx, segment)) {
		stat_add(ctx->engine->stats, dropped_old_timestamp, 1);
		/* A pure ACK with an old timestamp was merely reordered, and needs no answer. */
		if (segment->length || segment->flags & SEG_FIN || segment->seq != flow->rcv_nxt)
			refuse(ctx, segment);
		return;
	}
	if (unlikely(!is_acceptable(flow, segment))) {
		if (is_old_with_new_ack(flow, segment))
			process_ack(ctx, segment);
		/*
		 * The peer is retransmitting because our ACK was lost. Take its new timestamp: an
		 * echo of the old one would look like a long RTT.
		 */
		if (stamped && segment->length &&
		    flow->rcv_acked - segment->seq <= flow->rcv_buffer)
			flow_set_ts_recent(flow, segment->ts_value, ctx->engine->now);
		refuse(ctx, segment);
		return;
	}
	if (unlikely(!process_ack(ctx, segment))) {
		if (may_challenge(&flow->challenged_at, ctx->engine->now))
			flow->flags |= FLOW_ACK_NOW;
		return;
	}
	flow->flags |= FLOW_HEARD;
	/* RFC 7323, section 4.3. */
	if (stamped && !seq_after(segment->seq, flow->rcv_acked) &&
	    segment->ts_value + 1 != flow->ts_recent)
		flow_set_ts_recent(flow, segment->ts_value, ctx->engine->now);

	if (unlikely(flow_has(flow, FLOW_FIN_RECEIVED))) {
		if (segment->length || segment->flags & SEG_FIN)
			flow->flags |= FLOW_ACK_NOW;
		return;
	}
	if (segment->length)
		process_payload(ctx, segment);
	if (unlikely(segment->flags & SEG_FIN || flow_has(flow, FLOW_FIN_SEEN)) &&
	    flow_has(flow, FLOW_ACTIVE))
		process_fin(ctx, segment);
}
