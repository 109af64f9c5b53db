/* What the two ways to open a connection share: the timer, and what a SYN says. */
#include "slowpath/tcp/conn.h"

#define DEFAULT_MSS 536
#define SMALLEST_PEER_MSS 64

/* What RFC 8200 guarantees. */
#define DEFAULT_MSS_V6 1220

/* A full accept queue on this host is tried again this often at first: no packet is wasted. */
#define LOCAL_RETRY (20 * MILLISECOND)

void handshake_arm_timer(struct stack *stack, struct conn *conn)
{
	uint64_t wait = min_of(INITIAL_RTO << min_of(conn->retries, 7u), MAX_RTO);
	uint64_t limit = conn->owner.settings.user_timeout_ms * MILLISECOND;
	uint64_t at = stack->now + wait;

	if (conn->local && stack->now - conn->opened_at < INITIAL_RTO)
		at = stack->now + LOCAL_RETRY;
	if (limit && conn->state == CONN_SYN_SENT)
		at = min_of(at, conn->opened_at + limit);
	timer_set(&stack->timers, &conn->timer, at);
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
