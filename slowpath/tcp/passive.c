/* Opening a connection for a listener (RFC 9293, sections 3.10.7.2 and 3.10.7.4). */
#include "slowpath/tcp/conn.h"

/* The value of tcp_syncookies that has every SYN answered with a cookie. */
#define COOKIES_ALWAYS 2

/*
 * A listener keeps state for as many handshakes as its backlog allows, but for at least this many.
 */
#define LEAST_HALF_OPEN 128u

/*
 * Finds the route for the reply, and returns whether accel can serve the connection. The lookup
 * also rejects a SYN for an address that is not this host's, or for a loopback address.
 */
static bool find_way_back(struct stack *stack, struct listener *listener, const struct tuple *tuple,
			  struct route *route)
{
	if (address_is_any(&tuple->local) || address_is_any(&tuple->remote))
		return false;
	stack_refresh_sysctls(stack, SYSCTLS_AGE_FOR_OPENING);
	path_find_route(stack, tuple, &listener->key.origin, &listener->owner.settings, route);
	program_count(stack, listener->owner.program, kernel_no_route, route->kind != ROUTE_NETDEV);
	return route->kind == ROUTE_NETDEV &&
	       tuning_allows(stack, listener->owner.program, route, &tuple->remote, listener);
}

static struct conn *open_passive(struct stack *stack, struct listener *listener,
				 const struct route *route, const struct segment *syn)
{
	struct conn *conn = conn_create(stack, &syn->tuple, route, &listener->owner.settings,
					CONN_SYN_RECEIVED);

	if (!conn) {
		program_count(stack, listener->owner.program, kernel_at_limit, 1);
		return NULL;
	}
	account_add_conn(conn, listener->owner.program);
	conn->listener = listener;
	list_append(&listener->half_open, &conn->link);
	listener->half_open_count++;
	stack_count(stack, connections_half_open, 1);
	/*
	 * Until the kernel has resolved the next hop, reply to the MAC address that the SYN came
	 * from.
	 */
	if (!stack->io->neighbour(stack, conn->interface, &conn->next_hop, &conn->peer_mac))
		conn->peer_mac = syn->peer_mac;
	handshake_learn(conn, syn);
	handshake_arm_timer(stack, conn);
	return conn;
}

static void answer_with_cookie(struct stack *stack, struct listener *listener,
			       const struct route *route, const struct segment *syn)
{
	struct conn conn;

	listener->cookie_sent_at = stack->now;
	conn_init(stack, &conn, &syn->tuple, route, &listener->owner.settings);
	conn.listener = listener;
	conn.peer_mac = syn->peer_mac;
	handshake_learn(&conn, syn);
	cookie_make(stack, &conn);
	send_segment(stack, &conn, SEG_SYN | SEG_ACK);
	stat_add(stack->stats, syn_cookies_sent, 1);
}

static bool has_room_for_handshake(const struct stack *stack, const struct listener *listener)
{
	uint32_t most = max_of(listener->backlog, LEAST_HALF_OPEN);
	uint32_t backlog = stack->sysctls.tcp_max_syn_backlog;

	/* Without cookies, Linux keeps the last quarter for peers that it has met before. */
	if (!stack->sysctls.tcp_syncookies)
		most = min_of(most, backlog - backlog / 4 + 1);
	return listener->half_open_count < most &&
	       stack->counts.connections_half_open < MAX_HALF_OPEN;
}

bool passive_on_syn(struct stack *stack, const struct segment *segment)
{
	struct listener *listener = listener_find(stack, &segment->tuple);
	struct route route;
	struct conn *conn;
	bool needs_cookie;

	if (!listener || !find_way_back(stack, listener, &segment->tuple, &route))
		return false;
	if (!admission_allows_syn(stack, listener, &segment->tuple))
		return false;
	needs_cookie = stack->sysctls.tcp_syncookies == COOKIES_ALWAYS ||
		       !has_room_for_handshake(stack, listener);
	if (listener_is_full(stack, listener) || (needs_cookie && !stack->sysctls.tcp_syncookies)) {
		stat_add(stack->stats, dropped_backlog, 1);
		return true;
	}
	if (!account_admits_syn(stack, listener->owner.program, segment, needs_cookie))
		return false;
	if (needs_cookie) {
		answer_with_cookie(stack, listener, &route, segment);
		return true;
	}
	conn = open_passive(stack, listener, &route, segment);
	if (conn)
		send_segment(stack, conn, SEG_SYN | SEG_ACK);
	return conn;
}

struct conn *passive_on_cookie(struct stack *stack, const struct segment *segment)
{
	struct listener *listener = listener_find(stack, &segment->tuple);
	struct segment syn;
	struct route route;
	struct conn *conn;

	if (!listener || !listener->cookie_sent_at ||
	    stack->now - listener->cookie_sent_at > 2 * COOKIE_PERIOD ||
	    !cookie_open(stack, segment, &syn) ||
	    !find_way_back(stack, listener, &segment->tuple, &route))
		return NULL;
	/* A cookie is valid for minutes, and the firewall may have changed since the SYN. */
	if (!admission_allows_syn(stack, listener, &segment->tuple))
		return NULL;
	conn = open_passive(stack, listener, &route, &syn);
	if (conn) {
		conn->snd_nxt = segment->ack;
		conn->first_window = UINT16_MAX;
		/* When the SYN came is not known, so there is no round trip to measure. */
		conn->untimed = true;
		stat_add(stack->stats, syn_cookies_accepted, 1);
	}
	return conn;
}

/*
 * The final ACK is valid, but the backlog is full or accept is deferred, so the connection stays in
 * SYN_RECEIVED. Always returns false.
 */
static bool hold_back(struct stack *stack, struct conn *conn)
{
	/*
	 * Only a connection made from a SYN cookie can exceed this limit. Drop it: the peer's next
	 * ACK recreates it.
	 */
	if (stack->counts.connections_half_open > MAX_HALF_OPEN)
		conn_end(stack, conn, 0);
	return false;
}

/* TCP_DEFER_ACCEPT: the handshake's last ACK does not count until data comes, or time is up. */
static bool should_defer(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	uint64_t until = conn->opened_at + conn->owner.settings.defer_accept_s * SECOND;

	if (segment->length || segment->flags & SEG_FIN || stack->now >= until || stack->draining)
		return false;
	conn->deferred = true;
	timer_set(&stack->timers, &conn->timer, until);
	return true;
}

static bool complete_passive(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	struct listener *listener = conn->listener;
	bool has_more = segment->length || segment->flags & SEG_FIN;

	if (should_defer(stack, conn, segment))
		return hold_back(stack, conn);
	/* The accept queue is full. The peer believes itself connected, and will retransmit. */
	if (listener_is_full(stack, listener)) {
		stat_add(stack->stats, dropped_backlog, 1);
		conn->untimed = true;
		if (!stack->sysctls.tcp_abort_on_overflow)
			return hold_back(stack, conn);
		send_reset_for(stack, segment);
		conn_end(stack, conn, 0);
		return false;
	}
	conn->owner.settings = listener->owner.settings;
	conn->snd_wnd = (uint32_t)segment->window << conn->snd_scale;
	if (listener_is_shared(listener)) {
		pending_begin(stack, conn, segment);
		return false;
	}
	if (!owner_attach(&conn->owner, listener->owner.program, &conn->tuple) ||
	    !flow_create(stack, conn)) {
		conn->closed = true;
		conn_abort(stack, conn, 0);
		return false;
	}
	listener_forget(stack, conn);
	owner_report(stack, &conn->owner, STATUS_CONNECTED, 0);
	/*
	 * Under TCP_DEFER_ACCEPT the segment's data must be readable when accept() returns, so wait
	 * until the fast path has taken it in.
	 */
	if (has_more && conn->owner.settings.defer_accept_s)
		listener_defer(listener, conn);
	handshake_measure(stack, conn, segment);
	flow_activate(stack, conn);
	if (!conn->listener)
		listener_enqueue(stack, listener, conn);
	/*
	 * If firewall rules have appeared since the SYN, the connection is handed back, and the
	 * peer retransmits its data to the kernel.
	 */
	return admission_keeps(stack, conn) && has_more;
}

/*
 * A stray or forged SYN may have had the tuple of an open kernel connection. That connection's
 * segments are then steered here, and would be answered with a reset. Only a segment that does not
 * fit the handshake makes us ask the kernel.
 */
bool passive_yields(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	bool fits = segment->flags & SEG_RST
			    ? segment->seq == conn->rcv_nxt
			    : !(segment->flags & SEG_ACK) || segment->ack == conn->snd_nxt;

	if (fits || !stack->io->kernel_has || !stack->io->kernel_has(stack, &conn->tuple))
		return false;
	conn_end(stack, conn, 0);
	return true;
}

bool passive_input(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	if (conn->pending) {
		pending_input(stack, conn, segment);
	} else if (segment->flags & SEG_RST) {
		if (segment->seq == conn->rcv_nxt)
			conn_end(stack, conn, 0);
	} else if (segment->flags & SEG_SYN) {
		if (segment->seq + 1 == conn->rcv_nxt)
			send_segment(stack, conn, SEG_SYN | SEG_ACK);
		else
			send_challenge(stack, conn);
	} else if (segment->flags & SEG_ACK) {
		if (segment->ack != conn->snd_nxt)
			send_reset_for(stack, segment);
		else if (segment->seq - conn->rcv_nxt <= 0xffff)
			return complete_passive(stack, conn, segment);
	}
	return false;
}

void passive_on_timer(struct stack *stack, struct conn *conn)
{
	uint32_t retries = conn->owner.settings.syn_retries ?: stack->sysctls.tcp_synack_retries;

	/* A deferral ends with one more SYN-ACK, whose answer opens the connection. */
	if (conn->retries++ >= retries + conn->deferred) {
		conn_end(stack, conn, 0);
		return;
	}
	send_segment(stack, conn, SEG_SYN | SEG_ACK);
	handshake_arm_timer(stack, conn);
}
