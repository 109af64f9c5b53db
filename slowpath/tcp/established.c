/*
 * A connection between its handshake and its end. The fast path carries the FINs along with the
 * data and notes them in the flow. Here they become states, and the timers run.
 *
 * No timer is touched per packet. The fast path only notes when the retransmission timer would have
 * been restarted, and the deadline is worked out afresh each time the old one comes.
 */
#include <errno.h>

#include "slowpath/tcp/conn.h"

/* Linux's defaults: tcp_retries2 as a time, tcp_orphan_retries likewise, tcp_fin_timeout. */
#define GIVE_UP (924 * SECOND)
#define ORPHAN_GIVE_UP (102 * SECOND)
#define FIN_WAIT_2_TIME (60 * SECOND)
#define MAX_UNANSWERED_PROBES 15
#define CORK_TIME (200 * MILLISECOND)

/* Decided with the flow locked, and carried out afterwards. */
struct verdict {
	uint64_t deadline;
	bool probe, doubt_next_hop, timed_out;
};

enum conn_state state_of_flags(uint64_t flags)
{
	if (!(flags & FLOW_FIN_QUEUED))
		return flags & FLOW_FIN_RECEIVED ? CONN_CLOSE_WAIT : CONN_ESTABLISHED;
	if (!(flags & FLOW_FIN_RECEIVED))
		return flags & FLOW_FIN_ACKED ? CONN_FIN_WAIT_2 : CONN_FIN_WAIT_1;
	return flags & FLOW_FIN_FIRST ? CONN_CLOSING : CONN_LAST_ACK;
}

/* RFC 6298, with Linux's floor on the variance in place of the one-second minimum. */
uint64_t flow_rto(const struct flow *flow)
{
	if (!flow->srtt)
		return INITIAL_RTO;
	return min_of(flow->srtt + max_of(4 * (uint64_t)flow->rttvar, MIN_RTO), MAX_RTO);
}

/* The fast path's clock may be a little ahead of ours. */
static uint64_t timer_start(const struct stack *stack, const struct flow *flow)
{
	int32_t ago = (int32_t)((uint32_t)stack->now - flow->timer_start);

	return stack->now - (uint64_t)max_of(ago, 0);
}

static bool window_is_closed(const struct flow *flow)
{
	return !flow->snd_wnd && flow->snd_una != flow->snd_end;
}

static void note_progress(struct stack *stack, struct conn *conn, struct flow *flow)
{
	if (flow_has(flow, FLOW_HEARD)) {
		flow->flags &= ~FLOW_HEARD;
		conn->heard_at = stack->now;
		conn->probes = 0;
		conn->soft_error = 0;
	}
	conn->bytes_acked += flow->snd_una - conn->una_seen;
	conn->bytes_received += flow->rcv_nxt - conn->rcv_seen;
	conn->rcv_seen = flow->rcv_nxt;
	if (flow->snd_una != conn->una_seen || !flow_is_sending(flow) ||
	    (conn->probing && !window_is_closed(flow))) {
		conn->una_seen = flow->snd_una;
		conn->retries = 0;
		conn->probing = false;
	}
}

static void steer_window(struct stack *stack, struct conn *conn, struct flow *flow)
{
	bool lost = flow->recoveries != conn->recoveries_seen;

	if (!lost && !flow_has(flow, FLOW_WANTS_WINDOW | FLOW_REPORT))
		return;
	conn->recoveries_seen = flow->recoveries;
	(lost ? conn->algorithm->on_loss : conn->algorithm->step)(&conn->cc, flow, stack->now);
	stat_add(stack->stats, congestion_reports, flow_has(flow, FLOW_REPORT));
	flow->flags &= ~(FLOW_REPORT | (flow->cwnd < STREAM_MAX ? FLOW_WANTS_WINDOW : 0));
}

/* Everything in flight counts as lost, and is sent again as the window reopens. */
static void retransmit(struct stack *stack, struct conn *conn, struct flow *flow)
{
	conn->algorithm->on_timeout(&conn->cc, flow,
				    !flow_has(flow, FLOW_TIMED_OUT | FLOW_RECOVERING));
	flow->flags = (flow->flags & ~FLOW_WANTS_WINDOW) | FLOW_RESEND_ALL;
	stat_add(stack->stats, retransmit_timeouts, 1);
}

static uint64_t give_up_time(const struct conn *conn, const struct flow *flow)
{
	uint64_t limit = conn->owner.settings.user_timeout_ms * MILLISECOND;

	if (conn->closed)
		limit = limit ? min_of(limit, ORPHAN_GIVE_UP) : ORPHAN_GIVE_UP;
	/* A peer that answers may keep its window closed for ever (RFC 9293, section 3.8.6.1). */
	if (!limit && (conn->local || window_is_closed(flow)))
		return NEVER;
	return conn->waiting_since + (limit ?: GIVE_UP);
}

static uint64_t retry_time(const struct stack *stack, const struct conn *conn,
			   const struct flow *flow)
{
	uint64_t wait = min_of(flow_rto(flow) << min_of(conn->retries, 10u), MAX_RTO);

	return timer_start(stack, flow) + wait;
}

static void run_send_timer(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	struct flow *flow = conn->flow;
	bool held = flow_has(flow, FLOW_CORKED) && flow->snd_una == flow->snd_nxt &&
		    flow->snd_end - flow->snd_una < flow->mss;

	if (held) {
		verdict->deadline = timer_start(stack, flow) + CORK_TIME;
		if (stack->now >= verdict->deadline) {
			flow->flags |= FLOW_PUSH;
			flow->timer_start = (uint32_t)stack->now;
			flow_kick(stack, flow);
			verdict->deadline = stack->now + CORK_TIME;
		}
		return;
	}
	if (!conn->retries)
		conn->waiting_since = timer_start(stack, flow);
	if (stack->now >= give_up_time(conn, flow) || conn->probes > MAX_UNANSWERED_PROBES) {
		verdict->timed_out = true;
		return;
	}
	if (stack->now >= retry_time(stack, conn, flow)) {
		if (conn->local) {
			/* Either the reader is slow, or its pool was empty. */
		} else if (window_is_closed(flow)) {
			stat_add(stack->stats, zero_window_probes, 1);
			/* A peer that shrank its window has dropped what was in flight. */
			flow->flags |= FLOW_RESEND_ALL;
			conn->probes++;
			verdict->probe = conn->probing = true;
		} else {
			retransmit(stack, conn, flow);
			verdict->doubt_next_hop = conn->retries > 0;
		}
		conn->retries++;
		flow->timer_start = (uint32_t)stack->now;
		flow_kick(stack, flow);
	}
	verdict->deadline = min_of(retry_time(stack, conn, flow), give_up_time(conn, flow));
	/* Progress ends the back-off, and nothing tells us of it. So look again before long. */
	verdict->deadline = min_of(verdict->deadline,
				   stack->now + flow_rto(flow) * (conn->retries > 4 ? 8 : 1));
}

static void run_keepalive(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	const struct tcp_settings *settings = &conn->owner.settings;
	uint64_t limit = settings->user_timeout_ms * MILLISECOND;

	verdict->deadline =
		conn->heard_at +
		(settings->keep_idle_s + conn->probes * settings->keep_interval_s) * SECOND;
	if (stack->now < verdict->deadline)
		return;
	verdict->timed_out = limit ? conn->probes && stack->now - conn->heard_at >= limit
				   : conn->probes >= settings->keep_count;
	verdict->probe = !verdict->timed_out;
	stat_add(stack->stats, keepalive_probes, verdict->probe);
	conn->probes++;
	verdict->deadline = stack->now + settings->keep_interval_s * SECOND;
}

static void run_timers(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	struct flow *flow = conn->flow;

	if (flow_has(flow, FLOW_WATCHED) && !flow_is_sending(flow) && !patrol_adopt(stack, conn))
		flow->flags &= ~FLOW_WATCHED;
	if (flow_is_sending(flow)) {
		flow->flags |= FLOW_WATCHED;
		run_send_timer(stack, conn, verdict);
	} else if (conn->closed) {
		verdict->deadline = max_of(conn->waiting_since, conn->heard_at) + FIN_WAIT_2_TIME;
		verdict->timed_out = stack->now >= verdict->deadline;
	} else if (conn->owner.settings.keepalive && !conn->local) {
		run_keepalive(stack, conn, verdict);
		/* heard_at is when we noticed a segment, so look often enough to keep it close. */
		verdict->deadline =
			min_of(verdict->deadline,
			       stack->now + conn->owner.settings.keep_idle_s * SECOND / 8);
	}
}

static void time_out(struct stack *stack, struct conn *conn)
{
	/* A peer that never closes its side is not told, unless it sends again. */
	if (conn->state == CONN_FIN_WAIT_2 && conn->closed) {
		conn_end(stack, conn, 0);
		return;
	}
	stat_add(stack->stats, connections_timed_out, 1);
	conn_abort(stack, conn, conn->soft_error ?: ETIMEDOUT);
}

void conn_review(struct stack *stack, struct conn *conn)
{
	const uint32_t finished = FLOW_FIN_ACKED | FLOW_FIN_RECEIVED;
	struct verdict verdict = { .deadline = NEVER };
	struct flow *flow = conn->flow;
	struct mac ignored;
	uint64_t flags;

	path_review(stack, conn);
	spin_lock(&flow->lock, LOCK_SLOW);
	conn->state = state_of_flags(flow->flags);
	note_progress(stack, conn, flow);
	steer_window(stack, conn, flow);
	run_timers(stack, conn, &verdict);
	flags = flow->flags;
	spin_unlock(&flow->lock);

	if (conn->silent) {
		uint64_t until = conn->opened_at + conn->owner.settings.defer_accept_s * SECOND;

		if (flags & FLOW_AWAITED && stack->now < until)
			verdict.deadline = min_of(verdict.deadline, until);
		else
			listener_admit(stack, conn);
	}
	if (flags & FLOW_FAULT) {
		stat_add(stack->stats, connections_faulted, 1);
		conn_abort(stack, conn, ECONNABORTED);
	} else if ((flags & finished) == finished) {
		/* No packet of a local connection can turn up later. */
		if (flags & FLOW_FIN_FIRST && !conn->local)
			conn_enter_time_wait(stack, conn);
		else
			conn_end(stack, conn, 0);
	} else if (flags & FLOW_WANTS_RESET) {
		conn_abort(stack, conn, conn->state == CONN_CLOSE_WAIT ? EPIPE : ECONNRESET);
	} else if (verdict.timed_out) {
		time_out(stack, conn);
	} else {
		if (verdict.probe)
			send_probe(stack, conn);
		/* Asking makes the kernel check an entry that has gone stale. */
		if (verdict.doubt_next_hop)
			stack->io->neighbour(stack, &conn->next_hop, &ignored);
		timer_set(&stack->timers, &conn->timer, verdict.deadline);
	}
}
