/*
 * What active and passive opens share: the retransmission timer, the first RTT sample, and reading
 * the options of a SYN.
 */
#include "slowpath/tcp/conn.h"

#define DEFAULT_MSS 536

/* The MSS that fits IPv6's minimum MTU (RFC 8200). */
#define DEFAULT_MSS_V6 1220

void handshake_arm_timer(struct stack *stack, struct conn *conn)
{
	uint32_t linear = conn->state == CONN_SYN_SENT ? stack->sysctls.tcp_syn_linear_timeouts : 0;
	uint64_t wait =
		backed_off(conn, INITIAL_RTO, conn->retries - min_of(conn->retries, linear));
	uint64_t limit = conn->owner.settings.user_timeout_ms * MILLISECOND;
	uint64_t at = stack->now + wait;

	if (limit && conn->state == CONN_SYN_SENT)
		at = min_of(at, conn->opened_at + limit);
	timer_set(&stack->timers, &conn->timer, at);
}

/* After a SYN cookie or TCP_DEFER_ACCEPT, the time until the last ACK says nothing of the RTT. */
static bool is_timed(const struct conn *conn)
{
	return !conn->deferred && !conn->untimed;
}

uint32_t handshake_round_trip(const struct stack *stack, const struct conn *conn)
{
	if (!is_timed(conn) || conn->syns_sent > 1 || conn->retries)
		return 0;
	return max_of((uint32_t)(stack->now - conn->opened_at), 1u);
}

void handshake_seed_rtt(struct conn *conn, uint32_t sample)
{
	struct flow *flow = conn->flow;

	if (!sample)
		return;
	flow_lock(flow, LOCK_SLOW);
	flow_sample_rtt(flow, sample);
	flow->min_rtt = flow->next_min_rtt = flow->srtt;
	flow_unlock(flow);
}

void handshake_measure(struct stack *stack, struct conn *conn, const struct segment *ack)
{
	uint32_t sample = handshake_round_trip(stack, conn);

	if (is_timed(conn) && conn->syns_sent > 1) {
		flow_lock(conn->flow, LOCK_SLOW);
		sample = flow_echoed_rtt(conn->flow, ack, stack->now);
		flow_unlock(conn->flow);
	}
	handshake_seed_rtt(conn, sample);
}

/* Takes the peer's numbers and options from @syn. An option is used only if both sides sent it. */
void handshake_learn(struct conn *conn, const struct segment *syn)
{
	conn->rcv_nxt = syn->seq + 1;
	conn->snd_wnd = syn->window;
	conn->options &= syn->options;
	/* RFC 3168, section 6.1.1. */
	conn->ecn &= (syn->flags & (SEG_ECE | SEG_CWR)) ==
		     (syn->flags & SEG_ACK ? SEG_ECE : SEG_ECE | SEG_CWR);
	conn->peer_mss = address_is_v4(&conn->tuple.remote) ? DEFAULT_MSS : DEFAULT_MSS_V6;
	if (syn->options & OPTION_MSS)
		conn->peer_mss = max_of(syn->mss, SMALLEST_PEER_MSS);
	conn->snd_scale = syn->options & OPTION_SCALE ? syn->scale : 0;
	conn->ts_recent = syn->options & OPTION_TIMESTAMP ? syn->ts_value : 0;
}
