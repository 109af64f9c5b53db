/*
 * Loss detection: by time with SACK (RACK-TLP, RFC 8985), and by counting duplicate ACKs without
 * (NewReno, RFC 6582).
 *
 * RACK wants the time at which each segment was sent, but there is no record per segment here.
 * First transmissions leave in sequence order, and each retransmission records snd_nxt. That is
 * enough to know which bytes have been overtaken by bytes sent later. The reordering window starts
 * when an ACK shows that.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

/* The reordering window is this many quarters of the least round trip, at most. */
#define MOST_REORDER_STEPS 16u
#define RECOVERIES_TO_FORGET 16

/* Added to the probe's time-out, to cover accel's own delayed ACKs and short pauses of the peer. */
#define PROBE_MARGIN (2 * MILLISECOND)

#define IN_EPISODE (FLOW_RECOVERING | FLOW_TIMED_OUT)

static void begin_episode(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;

	if (flow_has(flow, IN_EPISODE))
		return;
	window_on_loss(ctx);
	flow->flags = (flow->flags & ~FLOW_TAIL_RESENT) | FLOW_RECOVERING | FLOW_RESEND_NOW;
	flow->recover = flow->snd_nxt;
	if (flow->recoveries % RECOVERIES_TO_FORGET == 0)
		flow->reorder_steps = min_of(flow->reorder_steps, 1u);
}

static uint32_t reordering_window(const struct flow *flow)
{
	if (!flow->reorder_steps &&
	    (flow_has(flow, IN_EPISODE) ||
	     flow->departed >= (uint32_t)flow->tuning.dupack_threshold * flow->mss))
		return 0;
	return min_of(max_of(flow->reorder_steps, 1u) * (flow->min_rtt / 4), flow->srtt);
}

static bool is_overtaken(const struct scoreboard *board, const struct sent_range *range)
{
	const struct sent_range *newest = &board->newest;

	return seq_after(scoreboard_top(board), range->sent_to) ||
	       (newest->kind == RANGE_RESENT &&
		(range->time == newest->time ? seq_before(range->end, newest->end)
					     : seq_before(range->time, newest->time)));
}

static void detect_losses(struct flow_ctx *ctx, struct scoreboard *board)
{
	struct flow *flow = ctx->flow;
	uint32_t window = reordering_window(flow), wait = UINT32_MAX;
	bool any = false;

	for (struct sent_range *range = board->ranges; range < board->ranges + flow->range_count;
	     range++) {
		if (range->kind == RANGE_RESENT && is_overtaken(board, range)) {
			range->kind = RANGE_OVERTAKEN;
			range->time = board->now;
		}
		if (range->kind != RANGE_OVERTAKEN)
			continue;
		if (board->now - range->time >= window) {
			range->kind = RANGE_LOST;
			any = true;
		} else {
			wait = min_of(wait, range->time + window - board->now);
		}
	}
	if (any) {
		scoreboard_tidy(board);
		begin_episode(ctx);
	}
	if (wait != UINT32_MAX)
		flow_ctx_later(ctx, wait);
}

/* RFC 2883: the first block reports a duplicate if it lies below the ACK or inside the second. */
static bool reports_duplicate(const struct segment *ack)
{
	const struct interval *first = &ack->sacks[0], *second = &ack->sacks[1];

	return ack->sack_count &&
	       (!seq_after(first->end, ack->ack) ||
		(ack->sack_count > 1 && !seq_before(first->start, second->start) &&
		 !seq_after(first->end, second->end)));
}

static void apply_block(struct flow_ctx *ctx, struct scoreboard *board, struct interval block)
{
	struct flow *flow = ctx->flow;
	uint32_t flight = flow->snd_nxt - flow->snd_una;
	uint32_t start = block.start - flow->snd_una, end = block.end - flow->snd_una;

	/* Ignore invalid blocks. One that starts at snd_una would contradict the cumulative ACK. */
	if (!start || start >= end || end > flight + flow_has(flow, FLOW_FIN_SENT))
		return;
	block.end = flow->snd_una + min_of(end, flight);
	scoreboard_sack(board, block);
	if (flow_has(flow, FLOW_TIMING) && flow->rtt_seq - block.start - 1 < end - start)
		window_on_timed_segment(ctx, block.end);
}

static void read_sacks(struct flow_ctx *ctx, struct scoreboard *board, const struct segment *ack)
{
	struct flow *flow = ctx->flow;

	/* The peer has reneged: it has dropped bytes that it had SACKed. */
	if (flow->range_count && board->ranges[0].kind == RANGE_SACKED) {
		scoreboard_lose_up_to(board, scoreboard_top(board));
		begin_episode(ctx);
	}
	/*
	 * A D-SACK shows a needless retransmission. Widen the reordering window, once for each
	 * recovery, unless a probe or an RTO caused the retransmission.
	 */
	if (reports_duplicate(ack) && flow->retransmits) {
		if (!flow_has(flow, FLOW_TAIL_RESENT | FLOW_TIMED_OUT) &&
		    flow->reorder_raised_in != flow->recoveries) {
			flow->reorder_raised_in = flow->recoveries;
			flow->reorder_steps = min_of(flow->reorder_steps + 1, MOST_REORDER_STEPS);
		}
		flow->flags &= ~FLOW_TAIL_RESENT;
	}
	for (uint32_t i = 0; i < ack->sack_count; i++)
		apply_block(ctx, board, ack->sacks[i]);
	/*
	 * A retransmission that has arrived has overtaken all that was sent before it, including
	 * bytes above the highest SACK block.
	 */
	if (board->newest.kind == RANGE_RESENT &&
	    seq_after(board->newest.sent_to, scoreboard_top(board)))
		scoreboard_sack(board,
				(struct interval){ board->newest.sent_to, board->newest.sent_to });
	scoreboard_tidy(board);
	if (board->reordering)
		flow->reorder_steps = max_of(flow->reorder_steps, 1u);
	if (board->progress) {
		flow->flags &= ~FLOW_PROBED;
		flow->quiet_since = board->now;
	}
	detect_losses(ctx, board);
}

static void lose_first_segment(struct flow_ctx *ctx, struct scoreboard *board)
{
	struct flow *flow = ctx->flow;

	scoreboard_lose_up_to(
		board, flow->snd_una + min_of(flow->snd_nxt - flow->snd_una, (uint32_t)flow->mss));
	flow->flags |= FLOW_RESEND_NOW;
}

/* NewReno. Each duplicate ACK stands for one segment that has left the network. */
static void count_duplicates(struct flow_ctx *ctx, struct scoreboard *board, uint32_t acked,
			     bool duplicate)
{
	struct flow *flow = ctx->flow;
	uint32_t segments = (flow->snd_nxt - flow->snd_una + flow->mss - 1) / flow->mss;
	uint32_t threshold = flow->tuning.dupack_threshold;

	if (duplicate && !flow_has(flow, FLOW_TIMED_OUT)) {
		/*
		 * Allow at least the threshold: with short segments, more are in flight than the
		 * bytes suggest.
		 */
		flow->dupacks = min_of(flow->dupacks + 1, max_of(segments, threshold));
		if (flow->dupacks >= threshold && !flow_has(flow, FLOW_RECOVERING)) {
			lose_first_segment(ctx, board);
			begin_episode(ctx);
		}
	} else if (acked && flow_has(flow, FLOW_RECOVERING)) {
		/*
		 * A partial ACK. All the segments that it covers but the resent one were counted in
		 * dupacks.
		 */
		flow->dupacks -= min_of(flow->dupacks, (acked - 1) / flow->mss);
		lose_first_segment(ctx, board);
	} else if (acked) {
		flow->dupacks = 0;
	}
	scoreboard_tidy(board);
}

/*
 * Without SACK, needless retransmissions after a time-out cause duplicate acknowledgements of
 * `recover`, which must not start a fast recovery (RFC 6582, section 4).
 */
static bool episode_is_over(const struct flow *flow)
{
	if (flow->snd_una != flow->recover)
		return seq_after(flow->snd_una, flow->recover);
	return (flow->flags & (FLOW_SACK | FLOW_TIMED_OUT)) != FLOW_TIMED_OUT ||
	       flow->snd_una == flow->snd_end;
}

void recovery_on_ack(struct flow_ctx *ctx, const struct segment *ack, uint32_t before,
		     bool duplicate)
{
	struct scoreboard board = flow_ctx_scoreboard(ctx);
	struct flow *flow = ctx->flow;
	bool dsack = reports_duplicate(ack);

	scoreboard_advance(&board, before);
	if (episode_is_over(flow))
		flow->flags &= ~(IN_EPISODE | FLOW_RESEND_NOW);
	if (flow_has(flow, FLOW_UNDOABLE))
		undo_on_ack(ctx, dsack ? &ack->sacks[0] : NULL,
			    flow_has(flow, FLOW_SACK) ? ack->sack_count > dsack : duplicate);
	if (flow_has(flow, FLOW_SACK))
		read_sacks(ctx, &board, ack);
	else
		count_duplicates(ctx, &board, flow->snd_una - before, duplicate);
	/* A peer without D-SACK answers a needless probe with a plain duplicate ACK. */
	if (duplicate && !ack->sack_count && flow->snd_una == flow->recover)
		flow->flags &= ~FLOW_TAIL_RESENT;
	/*
	 * No duplicate was reported, so the probe has repaired a real loss (RFC 8985, section
	 * 7.4.2).
	 */
	if (flow_has(flow, FLOW_TAIL_RESENT) && seq_after(flow->snd_una, flow->recover)) {
		flow->flags &= ~FLOW_TAIL_RESENT;
		window_on_loss(ctx);
	}
}

void recovery_restart(struct flow_ctx *ctx)
{
	struct scoreboard board = flow_ctx_scoreboard(ctx);
	struct flow *flow = ctx->flow;

	flow->dupacks = 0;
	flow->recover = flow->snd_nxt;
	flow->flags &= ~(FLOW_RESEND_ALL | FLOW_RECOVERING | FLOW_TIMING | FLOW_TAIL_RESENT |
			 FLOW_FIN_IN_FLIGHT | FLOW_FRTO);
	flow->flags |= flow->snd_una != flow->snd_nxt ? FLOW_TIMED_OUT : 0;
	scoreboard_lose_up_to(&board, flow->snd_nxt);
}

/*
 * Returns the time until a tail loss probe is due, or UINT32_MAX. A lone segment is left to the
 * RTO.
 */
static uint32_t time_to_probe(const struct flow_ctx *ctx)
{
	const struct flow *flow = ctx->flow;
	uint32_t now = (uint32_t)ctx->engine->now, wait = 2 * flow->srtt + (uint32_t)PROBE_MARGIN;

	if ((flow->flags & (FLOW_SACK | FLOW_PROBED | FLOW_TIMED_OUT)) != FLOW_SACK ||
	    !flow->srtt || !flow->snd_wnd ||
	    (flow->snd_nxt - flow->snd_una <= flow->mss && !flow->range_count) ||
	    !flow->tuning.tail_probe)
		return UINT32_MAX;
	return wait - min_of(wait, min_of(now - flow->timer_start, now - flow->quiet_since));
}

void recovery_watch(struct flow_ctx *ctx)
{
	uint32_t wait = time_to_probe(ctx);

	if (wait != UINT32_MAX)
		flow_ctx_later(ctx, max_of(wait, 1u));
}

/*
 * Sends a tail loss probe. Unlike RFC 8985 this also probes during recovery, where it saves an RTO.
 */
static void probe(struct flow_ctx *ctx, struct scoreboard *board)
{
	struct flow *flow = ctx->flow;

	flow->flags |= FLOW_PROBED;
	stat_add(ctx->engine->stats, tail_probes, 1);
	if (!flow->range_count) {
		tcp_send_probe(ctx);
		return;
	}
	board->ranges[0].kind = RANGE_LOST;
	scoreboard_tidy(board);
	begin_episode(ctx);
	flow->flags |= FLOW_RESEND_NOW;
}

void recovery_on_time(struct flow_ctx *ctx)
{
	struct scoreboard board = flow_ctx_scoreboard(ctx);

	if (flow_has(ctx->flow, FLOW_RESEND_ALL))
		return;
	if (ctx->flow->range_count && flow_has(ctx->flow, FLOW_SACK))
		detect_losses(ctx, &board);
	if (!time_to_probe(ctx))
		probe(ctx, &board);
}
