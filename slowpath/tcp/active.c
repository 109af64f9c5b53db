/* Opening a connection for connect() (RFC 9293, section 3.10.7.3). */
#include <errno.h>

#include "slowpath/tcp/conn.h"

static void complete_active(struct stack *stack, struct conn *conn, const struct segment *ack)
{
	if (!flow_create(stack, conn)) {
		conn->state = CONN_SYN_RECEIVED;
		conn_abort(stack, conn, ENOBUFS);
		return;
	}
	handshake_measure(stack, conn, ack);
	flow_activate(stack, conn);
	/* The fast path sends the handshake's final ACK, so that data cannot overtake it. */
	flow_request(stack, conn->flow, FLOW_ACK_NOW);
	owner_report(stack, &conn->owner, STATUS_CONNECTED, 0);
}

/*
 * Simultaneous open (RFC 9293, section 3.5): both ends have sent a SYN, and each now acknowledges
 * the other's.
 */
static void on_crossing_syn(struct stack *stack, struct conn *conn, const struct segment *syn)
{
	if (conn->simultaneous && syn->seq + 1 != conn->rcv_nxt)
		return;
	list_remove(&conn->link);
	conn->simultaneous = true;
	conn->peer_mac = syn->peer_mac;
	handshake_learn(conn, syn);
	send_segment(stack, conn, SEG_SYN | SEG_ACK);
}

bool active_input(struct stack *stack, struct conn *conn, const struct segment *segment)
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
		handshake_learn(conn, segment);
		complete_active(stack, conn, segment);
	} else if (conn->simultaneous && segment->seq - conn->rcv_nxt <= 0xffff) {
		conn->snd_wnd = (uint32_t)segment->window << conn->snd_scale;
		complete_active(stack, conn, segment);
		return true;
	}
	return false;
}

void active_try(struct stack *stack, struct conn *conn)
{
	/* The firewall may have changed since a spare, or the first SYN, was admitted. */
	if (!admission_allows_connect(stack, conn))
		return;
	if (conn->simultaneous) {
		send_segment(stack, conn, SEG_SYN | SEG_ACK);
	} else {
		/* Some middleboxes drop a SYN that asks for ECN (RFC 3168, section 6.1.1.1). */
		conn->ecn &= conn->retries < 2;
		list_remove(&conn->link);
		if (stack->io->neighbour(stack, conn->interface, &conn->next_hop, &conn->peer_mac))
			send_segment(stack, conn, SEG_SYN);
		else
			list_append(&stack->unresolved, &conn->link);
	}
	handshake_arm_timer(stack, conn);
}

void active_on_timer(struct stack *stack, struct conn *conn)
{
	uint32_t retries = conn->owner.settings.syn_retries ?: stack->sysctls.tcp_syn_retries;
	uint64_t age = stack->now - conn->opened_at;
	uint64_t user_timeout = conn->owner.settings.user_timeout_ms * MILLISECOND;
	uint64_t limit = user_timeout ?: time_of_retries(conn, INITIAL_RTO, retries);

	if (conn->retries >= retries + stack->sysctls.tcp_syn_linear_timeouts || age >= limit) {
		stat_add(stack->stats, connections_timed_out, 1);
		conn_end(stack, conn, ETIMEDOUT);
	} else {
		conn->retries += age >= INITIAL_RTO;
		active_try(stack, conn);
	}
}

int stack_plan_connect(struct stack *stack, struct program *program, struct opening *opening)
{
	struct tuple *tuple = &opening->tuple;
	struct route *route = &opening->route;

	stack_refresh_sysctls(stack, SYSCTLS_AGE_FOR_OPENING);
	path_find_route(stack, tuple, &opening->origin, &opening->settings, route);
	if (route->kind == ROUTE_LOCAL)
		return CONTROL_ON_THIS_HOST;
	if (route->kind != ROUTE_NETDEV) {
		program_count(stack, program, kernel_no_route, 1);
		return CONTROL_USE_KERNEL;
	}
	if (address_is_any(&tuple->local))
		tuple->local = route->source;
	return tuning_allows(stack, program, route, &tuple->remote, NULL) ? 0 : CONTROL_USE_KERNEL;
}

/* Creates a connection in SYN_SENT, with its endpoint. @tuple is free, or in TIME_WAIT. */
static struct conn *open_active(struct stack *stack, struct program *program,
				const struct tuple *tuple, const struct route *route,
				const struct tcp_settings *settings)
{
	struct tcp_settings checked = settings_checked(settings);
	struct time_wait *waiting = time_wait_find(stack, tuple);
	struct conn *conn;

	if (waiting)
		time_wait_end(stack, waiting);
	conn = conn_create(stack, tuple, route, &checked, CONN_SYN_SENT);
	if (conn && owner_attach(&conn->owner, program, tuple)) {
		account_add_conn(conn, program);
		conn->origin.outgoing = true;
		return conn;
	}
	if (conn)
		conn_end(stack, conn, 0);
	return NULL;
}

struct conn *active_open_shared(struct stack *stack, struct program *program,
				const struct opening *opening, bool insist)
{
	struct tuple tuple = opening->tuple;
	struct shared_port *port = port_take(stack, &tuple, insist);
	struct conn *conn =
		port ? open_active(stack, program, &tuple, &opening->route, &opening->settings)
		     : NULL;

	if (conn) {
		conn->port = port;
		conn->origin = opening->origin;
	} else if (port) {
		port_put(stack, port);
		program_count(stack, program, kernel_at_limit, insist);
	} else {
		program_count(stack, program, kernel_no_ports, insist);
	}
	return conn;
}

static int begin(struct stack *stack, struct conn *conn)
{
	uint32_t endpoint = conn->owner.endpoint;

	active_try(stack, conn);
	return (int)endpoint;
}

int stack_connect(struct stack *stack, struct program *program, const struct tuple *tuple,
		  const struct route *route, const struct tcp_settings *settings, int reservation)
{
	struct conn *conn;

	if (!stack_tuple_is_free(stack, tuple))
		return -EADDRNOTAVAIL;
	conn = open_active(stack, program, tuple, route, settings);
	if (!conn) {
		program_count(stack, program, kernel_at_limit, 1);
		return CONTROL_USE_KERNEL;
	}
	conn->reservation = reservation;
	stack_count(stack, ports_reserved, reservation >= 0);
	return begin(stack, conn);
}

void stack_set_origin(struct program *program, uint32_t endpoint,
		      const struct socket_origin *origin)
{
	struct conn *conn = conn_of_endpoint(program, endpoint);

	if (conn)
		conn->origin = *origin;
}

int stack_connect_shared(struct stack *stack, struct program *program,
			 const struct opening *opening)
{
	struct conn *conn = active_open_shared(stack, program, opening, true);

	return conn ? begin(stack, conn) : CONTROL_USE_KERNEL;
}
