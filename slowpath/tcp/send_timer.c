/*
 * The timer of a connection that has something to send. It retransmits (RFC 6298), probes a zero
 * window, flushes TCP_CORK, and gives up on the peer when Linux would.
 *
 * No timer is touched for each packet. The fast path only records in flow->timer_start when the
 * retransmission timer would have been restarted. When the old deadline comes, the real one is
 * worked out from that.
 */
#include "slowpath/tcp/conn.h"

#define CORK_TIME (200 * MILLISECOND)

/* The RTO until the first RTT sample, if the handshake has timed out (RFC 6298, section 5.7). */
#define FALLBACK_RTO (3 * SECOND)

/* What a tcp_orphan_retries of 0 stands for. */
#define DEFAULT_ORPHAN_RETRIES 8u

/*
 * With tcp_thin_linear_timeouts, the first THIN_RETRIES time-outs are not backed off while fewer
 * than THIN_SEGMENTS segments are in flight.
 */
#define THIN_RETRIES 6u
#define THIN_SEGMENTS 4u

/* Enough doublings to take the shortest RTO to the longest. */
#define MOST_DOUBLINGS 20u

/* Linux's floor on the variance takes the place of RFC 6298's one-second minimum. */
uint64_t conn_rto(const struct conn *conn)
{
	const struct flow *flow = conn->flow;
	uint64_t rto = flow->srtt + max_of(4 * (uint64_t)flow->rttvar, flow->tuning.rto_min);

	assert_locked(&conn->flow->lock);
	if (!flow->srtt)
		rto = conn->syns_sent > 1 ? FALLBACK_RTO : INITIAL_RTO;
	return min_of(rto, conn->rto_max);
}

uint64_t backed_off(const struct conn *conn, uint64_t wait, uint32_t doublings)
{
	return min_of(wait << min_of(doublings, MOST_DOUBLINGS), conn->rto_max);
}

uint64_t time_of_retries(const struct conn *conn, uint64_t first_wait, uint32_t retries)
{
	uint32_t growing = min_of(retries, MOST_DOUBLINGS);
	uint64_t total = (uint64_t)(retries - growing) * conn->rto_max;

	for (uint32_t i = 0; i <= growing; i++)
		total += backed_off(conn, first_wait, i);
	return total;
}

/* flow->timer_start as a full time. The fast path's clock may be a little ahead of ours. */
static uint64_t timer_start(const struct stack *stack, const struct flow *flow)
{
	int32_t ago = (int32_t)((uint32_t)stack->now - flow->timer_start);

	return stack->now - (uint64_t)max_of(ago, 0);
}

static bool window_is_closed(const struct flow *flow)
{
	return !flow->snd_wnd && flow->snd_una != flow->snd_end;
}

void send_timer_note_progress(struct conn *conn, bool acknowledged)
{
	const struct flow *flow = conn->flow;

	assert_locked(&conn->flow->lock);
	if (acknowledged || !flow_is_sending(flow) || (conn->probing && !window_is_closed(flow))) {
		conn->retries = 0;
		conn->probing = false;
	}
	/*
	 * Only a new RTT sample ends the back-off (Karn's algorithm). Progress alone does not,
	 * since the RTO may be shorter than the RTT.
	 */
	if (!flow_has(flow, FLOW_BACKED_OFF))
		conn->backoff = 0;
}

uint32_t conn_doublings(const struct conn *conn)
{
	assert_locked(&conn->flow->lock);
	return conn->backoff + (conn->probing ? conn->retries : 0);
}

static uint64_t current_wait(const struct conn *conn)
{
	return backed_off(conn, conn_rto(conn), conn_doublings(conn));
}

static bool is_thin(const struct stack *stack, const struct conn *conn, const struct flow *flow)
{
	return stack->sysctls.tcp_thin_linear_timeouts && conn->state == CONN_ESTABLISHED &&
	       conn->retries < THIN_RETRIES &&
	       flow->snd_nxt - flow->snd_una <= (THIN_SEGMENTS - 1) * flow->mss;
}

/*
 * Whether the connection has been retransmitting for as long as @retries retries would take from
 * MIN_RTO. That is how Linux reads tcp_retries1 and tcp_retries2.
 */
static bool has_retried(const struct stack *stack, const struct conn *conn, uint32_t retries)
{
	return conn->retries &&
	       stack->now - conn->first_retry_at >= time_of_retries(conn, MIN_RTO, retries);
}

/* Everything in flight counts as lost, and is sent again as the window reopens. */
static void retransmit(struct stack *stack, struct conn *conn, struct flow *flow)
{
	if (stack->sysctls.tcp_mtu_probing && has_retried(stack, conn, stack->sysctls.tcp_retries1))
		path_suspect_black_hole(stack, conn);
	if (!conn->retries) {
		conn->first_retry_at = stack->now;
		undo_prepare(&stack->shm->losses[flow_id(stack->shm, flow)].undo, flow, true);
	}
	conn->algorithm->on_timeout(&conn->cc, flow,
				    !flow_has(flow, FLOW_TIMED_OUT | FLOW_RECOVERING));
	conn->backoff = is_thin(stack, conn, flow) ? 0 : min_of(conn->backoff + 1, MOST_DOUBLINGS);
	flow->flags = (flow->flags & ~FLOW_WANTS_WINDOW) | FLOW_RESEND_ALL | FLOW_BACKED_OFF;
	stat_add(stack->stats, retransmit_timeouts, 1);
}

static void probe_window(struct stack *stack, struct conn *conn, struct flow *flow)
{
	/* A peer that shrank its window has dropped what was in flight. */
	flow->flags |= FLOW_RESEND_ALL;
	/* Time-outs before the window closed are in conn->backoff already. */
	if (!conn->probing)
		conn->retries = 0;
	conn->probes++;
	conn->probing = true;
	stat_add(stack->stats, zero_window_probes, 1);
}

/* Whether to give up on the peer, now that the timer has expired. */
static bool is_out_of_retries(const struct stack *stack, const struct conn *conn)
{
	bool still_backing_off = current_wait(conn) < conn->rto_max;
	/*
	 * TCP_USER_TIMEOUT replaces the limit on retries, except for an orphan, which it could
	 * otherwise keep for days.
	 */
	bool by_retries = conn->closed || !conn->owner.settings.user_timeout_ms;
	uint32_t limit = stack->sysctls.tcp_retries2;

	if (conn->closed)
		limit = stack->sysctls.tcp_orphan_retries
				?: still_backing_off ? DEFAULT_ORPHAN_RETRIES
						     : 0;
	if (!window_is_closed(conn->flow))
		return by_retries && has_retried(stack, conn, limit);
	/* A peer that answers may keep its window closed for ever (RFC 9293, section 3.8.6.1). */
	if (conn->closed && !still_backing_off && conn->retries >= limit)
		return true;
	return conn->probes && conn->probes >= limit;
}

/* Returns whether a cork holds back all that there is to send. */
static bool run_cork_timer(struct stack *stack, struct flow *flow, struct verdict *verdict)
{
	if (!flow_has(flow, FLOW_CORKED) || flow->snd_una != flow->snd_nxt ||
	    flow->snd_end - flow->snd_una >= flow->mss)
		return false;
	verdict->deadline = timer_start(stack, flow) + CORK_TIME;
	if (stack->now >= verdict->deadline) {
		flow->flags |= FLOW_PUSH;
		flow->timer_start = (uint32_t)stack->now;
		flow_kick(stack, flow);
		verdict->deadline = stack->now + CORK_TIME;
	}
	return true;
}

static void expire(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	struct flow *flow = conn->flow;

	if (window_is_closed(flow)) {
		probe_window(stack, conn, flow);
		verdict->probe = true;
	} else {
		retransmit(stack, conn, flow);
		verdict->doubt_next_hop = conn->retries > 0;
	}
	conn->retries++;
	flow->timer_start = (uint32_t)stack->now;
	flow_kick(stack, flow);
}

void send_timer_run(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	uint64_t user_timeout = conn->owner.settings.user_timeout_ms * MILLISECOND, give_up_at;
	struct flow *flow = conn->flow;
	bool expired;

	assert_locked(&conn->flow->lock);
	if (run_cork_timer(stack, flow, verdict))
		return;
	if (!conn->retries)
		conn->waiting_since = timer_start(stack, flow);
	give_up_at = user_timeout ? conn->waiting_since + user_timeout : NEVER;
	expired = stack->now >= timer_start(stack, flow) + current_wait(conn);
	verdict->timed_out =
		stack->now >= give_up_at || (expired && is_out_of_retries(stack, conn));
	if (verdict->timed_out)
		return;
	if (expired)
		expire(stack, conn, verdict);
	verdict->deadline = min_of(timer_start(stack, flow) + current_wait(conn), give_up_at);
	/*
	 * The fast path does not alert us when an RTT sample ends the back-off, so look again
	 * before the backed-off deadline.
	 */
	verdict->deadline =
		min_of(verdict->deadline,
		       stack->now + conn_rto(conn) * (conn_doublings(conn) > 4 ? 8 : 1));
}
