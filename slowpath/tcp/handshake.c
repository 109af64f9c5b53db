/* Opening a connection, from either side (RFC 9293, sections 3.10.7.2 to 3.10.7.4). */
#include <errno.h>

#include "slowpath/tcp/conn.h"

#define SYN_RETRIES 6
#define SYN_ACK_RETRIES 5
#define DEFAULT_MSS 536
#define SMALLEST_PEER_MSS 64

/* A listener keeps state for as many handshakes as its backlog, but for this many at least. */
#define LEAST_HALF_OPEN 128u

/* What RFC 8200 guarantees. */
#define DEFAULT_MSS_V6 1220

/* A full accept queue on this host is tried again this often at first: no packet is wasted. */
#define LOCAL_RETRY (20 * MILLISECOND)

static void arm_timer(struct stack *stack, struct conn *conn)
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
static void learn_from_syn(struct conn *conn, const struct segment *syn)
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

/* The kernel finds no route from an address that is not ours, or from loopback to a wire. */
static bool find_way_back(struct stack *stack, const struct tuple *tuple, struct route *route)
{
	if (address_is_any(&tuple->local) || address_is_any(&tuple->remote))
		return false;
	stack->io->route(stack, &tuple->local, &tuple->remote, route);
	stat_add(stack->stats, kernel_no_route, route->kind != ROUTE_PORT);
	return route->kind == ROUTE_PORT;
}

static struct conn *open_passive(struct stack *stack, struct listener *listener,
				 const struct route *route, const struct segment *syn)
{
	struct conn *conn = conn_create(stack, &syn->tuple, route, &listener->owner.settings,
					CONN_SYN_RECEIVED);

	if (!conn) {
		stat_add(stack->stats, kernel_at_limit, 1);
		return NULL;
	}
	conn->listener = listener;
	list_append(&listener->half_open, &conn->link);
	listener->half_open_count++;
	stat_add(stack->stats, connections_half_open, 1);
	/* Until the kernel knows better, the way back is the way the SYN came. */
	if (!stack->io->neighbour(stack, &conn->next_hop, &conn->peer_mac))
		conn->peer_mac = syn->peer_mac;
	learn_from_syn(conn, syn);
	arm_timer(stack, conn);
	return conn;
}

static void answer_with_cookie(struct stack *stack, struct listener *listener,
			       const struct route *route, const struct segment *syn)
{
	struct conn conn;

	if (stack->now - listener->cookie_sent_at >= SECOND) {
		listener->cookie_sent_at = stack->now;
		stack->io->steer_cookies(stack, &listener->key, stack->now + 2 * COOKIE_PERIOD);
	}
	conn_init(stack, &conn, &syn->tuple, route, &listener->owner.settings);
	conn.peer_mac = syn->peer_mac;
	learn_from_syn(&conn, syn);
	cookie_make(stack, &conn);
	send_segment(stack, &conn, SEG_SYN | SEG_ACK);
	stat_add(stack->stats, syn_cookies_sent, 1);
}

bool handshake_on_syn(struct stack *stack, const struct segment *segment)
{
	struct listener *listener = listener_find(stack, &segment->tuple, false);
	struct route route;
	struct conn *conn;

	if (!listener || !find_way_back(stack, &segment->tuple, &route))
		return false;
	if (listener_is_full(stack, listener)) {
		stat_add(stack->stats, dropped_backlog, 1);
		return true;
	}
	if (listener->half_open_count >= max_of(listener->backlog, LEAST_HALF_OPEN) ||
	    stat_get(stack->stats, connections_half_open) >= MAX_HALF_OPEN) {
		answer_with_cookie(stack, listener, &route, segment);
		return true;
	}
	conn = open_passive(stack, listener, &route, segment);
	if (conn)
		send_segment(stack, conn, SEG_SYN | SEG_ACK);
	return conn;
}

struct conn *handshake_on_cookie(struct stack *stack, const struct segment *segment)
{
	struct listener *listener = listener_find(stack, &segment->tuple, false);
	struct segment syn;
	struct route route;
	struct conn *conn;

	if (!listener || !listener->cookie_sent_at ||
	    stack->now - listener->cookie_sent_at > 2 * COOKIE_PERIOD ||
	    !cookie_open(stack, segment, &syn) || !find_way_back(stack, &segment->tuple, &route))
		return NULL;
	conn = open_passive(stack, listener, &route, &syn);
	if (conn) {
		conn->snd_nxt = segment->ack;
		/* When the SYN came is not known, so there is no round trip to measure. */
		conn->retries = 1;
		stat_add(stack->stats, syn_cookies_accepted, 1);
	}
	return conn;
}

/* It has been shown to be real, but for now it has to stay in the handshake. */
static bool hold_back(struct stack *stack, struct conn *conn)
{
	/* Only one that came by cookie can be beyond the limit. It can come that way again. */
	if (stat_get(stack->stats, connections_half_open) > MAX_HALF_OPEN)
		conn_end(stack, conn, 0);
	return false;
}

/* TCP_DEFER_ACCEPT: the handshake's last ACK does not count until data comes, or time is up. */
static bool should_defer(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	uint64_t until = conn->opened_at + conn->owner.settings.defer_accept_s * SECOND;

	if (segment->length || segment->flags & SEG_FIN || stack->now >= until)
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
	/* The peer believes itself connected, and will try again. */
	if (listener_is_full(stack, listener)) {
		stat_add(stack->stats, dropped_backlog, 1);
		return hold_back(stack, conn);
	}
	conn->owner.settings = listener->owner.settings;
	conn->snd_wnd = (uint32_t)segment->window << conn->snd_scale;
	if (!owner_attach(&conn->owner, listener->owner.program, &conn->tuple) ||
	    !flow_create(stack, conn)) {
		conn->closed = true;
		conn_abort(stack, conn, 0);
		return false;
	}
	listener_forget(stack, conn);
	owner_report(stack, &conn->owner, STATUS_CONNECTED, 0);
	/* What has ended the deferral must be there to read when accept() returns. */
	if (has_more && conn->owner.settings.defer_accept_s)
		listener_defer(listener, conn);
	flow_activate(stack, conn);
	if (!conn->listener)
		listener_enqueue(stack, listener, conn);
	return has_more;
}

static void complete_active(struct stack *stack, struct conn *conn)
{
	if (!flow_create(stack, conn)) {
		conn->state = CONN_SYN_RECEIVED;
		conn_abort(stack, conn, ENOBUFS);
		return;
	}
	flow_activate(stack, conn);
	/* From the fast path, so that it cannot be overtaken by data. */
	flow_request(stack, conn->flow, FLOW_ACK_NOW);
	owner_report(stack, &conn->owner, STATUS_CONNECTED, 0);
}

/* RFC 9293, section 3.5: both ends have sent a SYN, and each now acknowledges the other's. */
static void on_crossing_syn(struct stack *stack, struct conn *conn, const struct segment *syn)
{
	if (conn->simultaneous && syn->seq + 1 != conn->rcv_nxt)
		return;
	list_remove(&conn->link);
	conn->simultaneous = true;
	conn->peer_mac = syn->peer_mac;
	learn_from_syn(conn, syn);
	send_segment(stack, conn, SEG_SYN | SEG_ACK);
}

/* Returns true when the segment has more for the fast path. */
static bool input_syn_sent(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	if (!(segment->flags & SEG_ACK)) {
		if ((segment->flags & (SEG_SYN | SEG_RST)) == SEG_SYN)
			on_crossing_syn(stack, conn, segment);
		else if (segment->flags & SEG_RST && conn->simultaneous &&
			 segment->seq == conn->rcv_nxt)
			conn_on_reset(stack, conn);
	} else if (segment->ack != conn->snd_nxt) {
		if (!(segment->flags & SEG_RST))
			send_reset_for(stack, segment);
	} else if (segment->flags & SEG_RST) {
		conn_on_reset(stack, conn);
	} else if (segment->flags & SEG_SYN) {
		list_remove(&conn->link);
		learn_from_syn(conn, segment);
		complete_active(stack, conn);
	} else if (conn->simultaneous && segment->seq - conn->rcv_nxt <= 0xffff) {
		conn->snd_wnd = (uint32_t)segment->window << conn->snd_scale;
		complete_active(stack, conn);
		return true;
	}
	return false;
}

bool handshake_input(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	if (conn->state == CONN_SYN_SENT)
		return input_syn_sent(stack, conn, segment);
	if (segment->flags & SEG_RST) {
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

static void try_connect(struct stack *stack, struct conn *conn)
{
	if (conn->local) {
		if (local_connect(stack, conn))
			return;
	} else if (conn->simultaneous) {
		send_segment(stack, conn, SEG_SYN | SEG_ACK);
	} else {
		/* Some middleboxes drop a SYN that asks for ECN (RFC 3168, section 6.1.1.1). */
		conn->ecn &= conn->retries < 2;
		list_remove(&conn->link);
		if (stack->io->neighbour(stack, &conn->next_hop, &conn->peer_mac))
			send_segment(stack, conn, SEG_SYN);
		else
			list_append(&stack->unresolved, &conn->link);
	}
	arm_timer(stack, conn);
}

void handshake_on_timer(struct stack *stack, struct conn *conn)
{
	const struct tcp_settings *settings = &conn->owner.settings;
	uint64_t age = stack->now - conn->opened_at;

	if (conn->state == CONN_SYN_RECEIVED) {
		if (conn->retries++ >= SYN_ACK_RETRIES) {
			conn_end(stack, conn, 0);
			return;
		}
		send_segment(stack, conn, SEG_SYN | SEG_ACK);
		arm_timer(stack, conn);
	} else if (conn->retries >= (settings->syn_retries ?: SYN_RETRIES) ||
		   (settings->user_timeout_ms && age >= settings->user_timeout_ms * MILLISECOND)) {
		stat_add(stack->stats, connections_timed_out, 1);
		conn_end(stack, conn, ETIMEDOUT);
	} else {
		conn->retries += age >= INITIAL_RTO;
		try_connect(stack, conn);
	}
}

int stack_plan_connect(struct stack *stack, struct tuple *tuple, struct route *route)
{
	struct tuple far_end;

	stack->io->route(stack, &tuple->local, &tuple->remote, route);
	if (route->kind != ROUTE_PORT && route->kind != ROUTE_LOCAL) {
		stat_add(stack->stats, kernel_no_route, 1);
		return CONTROL_USE_KERNEL;
	}
	if (address_is_any(&tuple->local))
		tuple->local = route->source;
	far_end = tuple_reversed(tuple);
	if (route->kind == ROUTE_LOCAL && !listener_find(stack, &far_end, true)) {
		stat_add(stack->stats, kernel_no_listener, 1);
		return CONTROL_USE_KERNEL;
	}
	return 0;
}

int stack_connect(struct stack *stack, struct program *program, const struct tuple *tuple,
		  const struct route *route, const struct tcp_settings *settings, int reservation)
{
	struct tcp_settings checked = settings_checked(settings);
	struct conn *conn = conn_find(stack, tuple);
	uint32_t endpoint;

	if (conn && conn->state != CONN_TIME_WAIT)
		return -EADDRNOTAVAIL;
	if (conn)
		conn_end(stack, conn, 0);
	conn = conn_create(stack, tuple, route, &checked, CONN_SYN_SENT);
	if (!conn || !owner_attach(&conn->owner, program, tuple)) {
		if (conn)
			conn_end(stack, conn, 0);
		stat_add(stack->stats, kernel_at_limit, 1);
		return CONTROL_USE_KERNEL;
	}
	conn->reservation = reservation;
	stat_add(stack->stats, ports_reserved, reservation >= 0);
	endpoint = conn->owner.endpoint;
	try_connect(stack, conn);
	return (int)endpoint;
}
