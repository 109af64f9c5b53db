/*
 * What active and passive opens share: the retransmission timer, the first RTT sample, and reading
 * the options of a SYN.
 */
#include "slowpath/tcp/conn.h"

#define DEFAULT_MSS 536
#define SMALLEST_PEER_MSS 64

/* The MSS that fits IPv6's minimum MTU (RFC 8200). */
#define DEFAULT_MSS_V6 1220

/*
 * A connect to a full accept queue on this host is retried this often during its first second. A
 * retry sends no packet, so it is cheap.
 */
#define LOCAL_RETRY (20 * MILLISECOND)

void handshake_arm_timer(struct stack *stack, struct conn *conn)
{
	uint32_t linear = conn->state == CONN_SYN_SENT ? stack->sysctls.tcp_syn_linear_timeouts : 0;
	uint64_t wait =
		backed_off(conn, INITIAL_RTO, conn->retries - min_of(conn->retries, linear));
	uint64_t limit = conn->owner.settings.user_timeout_ms * MILLISECOND;
	uint64_t at = stack->now + wait;

	if (conn->local && stack->now - conn->opened_at < INITIAL_RTO)
		at = stack->now + LOCAL_RETRY;
	if (limit && conn->state == CONN_SYN_SENT)
		at = min_of(at, conn->opened_at + limit);
	timer_set(&stack->timers, &conn->timer, at);
}

void handshake_measure(struct stack *stack, struct conn *conn, const struct segment *ack)
{
	struct flow *flow = conn->flow;
	uint32_t sample = 0;

	/*
	 * After a SYN cookie or TCP_DEFER_ACCEPT, the time until @ack says nothing about the RTT.
	 */
	if (conn->deferred || conn->untimed)
		return;
	flow_lock(flow, LOCK_SLOW);
	if (conn->syns_sent > 1)
		sample = flow_echoed_rtt(flow, ack, stack->now);
	else if (!conn->retries)
		sample = max_of((uint32_t)(stack->now - conn->opened_at), 1u);
	if (sample)
		flow_sample_rtt(flow, sample);
	flow->min_rtt = flow->next_min_rtt = flow->srtt;
	flow_unlock(flow);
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
