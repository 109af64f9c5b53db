/*
 * A connection between its handshake and its end. The fast path sends and receives FINs along with
 * the data, and records them in the flow's flags. This file derives the TCP state from those flags,
 * calls congestion control, and runs the timers.
 */
#include <errno.h>

#include "slowpath/tcp/conn.h"

enum conn_state state_of_flags(uint64_t flags)
{
	if (!(flags & FLOW_FIN_QUEUED))
		return flags & FLOW_FIN_RECEIVED ? CONN_CLOSE_WAIT : CONN_ESTABLISHED;
	if (!(flags & FLOW_FIN_RECEIVED))
		return flags & FLOW_FIN_ACKED ? CONN_FIN_WAIT_2 : CONN_FIN_WAIT_1;
	return flags & FLOW_FIN_FIRST ? CONN_CLOSING : CONN_LAST_ACK;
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
	send_timer_note_progress(conn, flow->snd_una != conn->una_seen);
	conn->una_seen = flow->snd_una;
}

/* Calls the congestion control algorithm if there has been a loss, or the flow asks for it. */
static void run_congestion_control(struct stack *stack, struct conn *conn, struct flow *flow)
{
	bool lost;

	/*
	 * The retransmissions turned out to be spurious, so the algorithm restarts from the
	 * restored window.
	 */
	if (flow_has(flow, FLOW_UNDONE) && !flow_has(flow, FLOW_PACED)) {
		conn->recoveries_seen = flow->recoveries;
		conn->algorithm->start(&conn->cc, flow, stack->now);
	}
	flow->flags &= ~FLOW_UNDONE;
	lost = flow->recoveries != conn->recoveries_seen;
	if (!lost && !flow_has(flow, FLOW_WANTS_WINDOW | FLOW_REPORT))
		return;
	conn->recoveries_seen = flow->recoveries;
	(lost ? conn->algorithm->on_loss : conn->algorithm->step)(&conn->cc, flow, stack->now);
	stat_add(stack->stats, congestion_reports, flow_has(flow, FLOW_REPORT));
	flow->flags &= ~(FLOW_REPORT | (flow->cwnd < STREAM_MAX ? FLOW_WANTS_WINDOW : 0));
}

/* A keep-alive time: the socket's own option, or else the present value of the sysctl. */
static uint64_t keepalive_time(uint32_t own_seconds, uint32_t sysctl_seconds)
{
	return max_of(own_seconds ?: sysctl_seconds, 1u) * SECOND;
}

static void run_keepalive(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	const struct tcp_settings *settings = &conn->owner.settings;
	const struct sysctls *sysctls = &stack->sysctls;
	uint64_t idle = keepalive_time(settings->keep_idle_s, sysctls->tcp_keepalive_time);
	uint64_t interval = keepalive_time(settings->keep_interval_s, sysctls->tcp_keepalive_intvl);
	uint64_t limit = settings->user_timeout_ms * MILLISECOND;
	uint64_t due = conn->probes ? conn->probed_at + interval : conn->heard_at + idle;

	if (stack->now >= due) {
		verdict->timed_out =
			limit ? conn->probes && stack->now - conn->heard_at >= limit
			      : conn->probes >=
					(settings->keep_count ?: sysctls->tcp_keepalive_probes);
		verdict->probe = !verdict->timed_out;
		stat_add(stack->stats, keepalive_probes, verdict->probe);
		conn->probes++;
		conn->probed_at = stack->now;
		due = stack->now + interval;
	}
	/*
	 * heard_at is the time of the review that noticed a segment, not of the segment. Review
	 * often enough to keep the error small.
	 */
	verdict->deadline = min_of(due, stack->now + idle / 8);
}

static void run_timers(struct stack *stack, struct conn *conn, struct verdict *verdict)
{
	struct flow *flow = conn->flow;

	if (flow_has(flow, FLOW_WATCHED) && !flow_is_sending(flow) && !rto_scan_add(stack, conn))
		flow->flags &= ~FLOW_WATCHED;
	if (flow_is_sending(flow)) {
		flow->flags |= FLOW_WATCHED;
		send_timer_run(stack, conn, verdict);
	} else if (conn->closed) {
		verdict->deadline = max_of(conn->waiting_since, conn->heard_at) +
				    stack->sysctls.tcp_fin_timeout * SECOND;
		verdict->timed_out = stack->now >= verdict->deadline;
	} else if (conn->owner.settings.keepalive) {
		run_keepalive(stack, conn, verdict);
	}
}

static void time_out(struct stack *stack, struct conn *conn)
{
	/* When FIN_WAIT_2 times out, no reset is sent. The peer gets one only if it sends again. */
	if (conn->state == CONN_FIN_WAIT_2 && conn->closed) {
		conn_end(stack, conn, 0);
		return;
	}
	stat_add(stack->stats, connections_timed_out, 1);
	conn_abort(stack, conn, conn->soft_error ?: ETIMEDOUT);
}

/*
 * Copies tcp_notsent_lowat into the arena, where the shim applies it. A value of 0, which would
 * stop every write on Linux, is treated as 1.
 */
static void publish_notsent_lowat(const struct stack *stack, struct arena *arena)
{
	uint32_t sysctl = stack->sysctls.tcp_notsent_lowat;
	uint32_t lowat = sysctl / 2 > STREAM_MAX ? 0 : max_of(sysctl, 1u);

	if (load_relaxed(&arena->advice.notsent_lowat) != lowat)
		store_relaxed(&arena->advice.notsent_lowat, lowat);
}

void conn_review(struct stack *stack, struct conn *conn)
{
	const uint32_t finished = FLOW_FIN_ACKED | FLOW_FIN_RECEIVED;
	struct verdict verdict = { .deadline = NEVER };
	struct flow *flow = conn->flow;
	struct mac ignored;
	uint64_t flags;

	path_review(stack, conn);
	publish_notsent_lowat(stack, conn->owner.program->arena);
	flow_lock(flow, LOCK_SLOW);
	conn->state = state_of_flags(flow->flags);
	flow->tuning = tuning_of(stack, conn);
	flow->ttl = ttl_of(stack, conn);
	note_progress(stack, conn, flow);
	run_congestion_control(stack, conn, flow);
	run_timers(stack, conn, &verdict);
	flags = flow->flags;
	flow_unlock(flow);

	if (conn->awaiting_data) {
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
		if (flags & FLOW_FIN_FIRST)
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
		/* Looking the neighbour up makes the kernel probe it if its entry is stale. */
		if (verdict.doubt_next_hop)
			stack->io->neighbour(stack, conn->interface, &conn->next_hop, &ignored);
		timer_set(&stack->timers, &conn->timer, verdict.deadline);
	}
}
