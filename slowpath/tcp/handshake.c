/* What the two ways to open a connection share: the timer, the round trip, and what a SYN says. */
#include "slowpath/tcp/conn.h"

#define DEFAULT_MSS 536
#define SMALLEST_PEER_MSS 64

/* What RFC 8200 guarantees. */
#define DEFAULT_MSS_V6 1220

/* A full accept queue on this host is tried again this often at first: no packet is wasted. */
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

	/* After a cookie or a deferral, @ack may have waited for any time. */
	if (conn->deferred || conn->untimed)
		return;
	spin_lock(&flow->lock, LOCK_SLOW);
	if (conn->syns_sent > 1)
		sample = flow_echoed_rtt(flow, ack, stack->now);
	else if (!conn->retries)
		sample = max_of((uint32_t)(stack->now - conn->opened_at), 1u);
	if (sample)
		flow_sample_rtt(flow, sample);
	flow->min_rtt = flow->next_min_rtt = flow->srtt;
	spin_unlock(&flow->lock);
}

/* An option is used only if both sides named it. */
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
