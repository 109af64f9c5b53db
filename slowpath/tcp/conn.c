/* The table of connections, and how a connection begins and ends. */
#include "slowpath/tcp/conn.h"

#include <errno.h>
#include <sodium/crypto_shorthash.h>
#include <stdlib.h>

static struct conn **bucket_of(struct stack *stack, const struct tuple *tuple)
{
	return &stack->conns[tuple_hash(stack->shm, tuple) % FLOW_BUCKETS];
}

struct conn *conn_find(struct stack *stack, const struct tuple *tuple)
{
	struct conn *conn = *bucket_of(stack, tuple);

	while (conn && memcmp(&conn->tuple, tuple, sizeof(*tuple)) != 0)
		conn = conn->hash_next;
	return conn;
}

/*
 * RFC 6528: a clock plus a secret function of the tuple. Both numbers keep rising from one
 * connection to the next on the same tuple, which lets a peer in TIME_WAIT accept the next SYN.
 */
static void choose_numbers(struct stack *stack, struct conn *conn)
{
	uint32_t hash[2];

	_Static_assert(sizeof(hash) == crypto_shorthash_BYTES, "one hash gives both");
	_Static_assert(sizeof(stack->secret) == crypto_shorthash_KEYBYTES, "the secret is its key");
	crypto_shorthash((uint8_t *)hash, (const uint8_t *)&conn->tuple, sizeof(conn->tuple),
			 stack->secret);
	conn->snd_nxt = hash[0] + (uint32_t)(stack->now * 16);
	conn->ts_offset = hash[1];
}

void conn_init(struct stack *stack, struct conn *conn, const struct tuple *tuple,
	       const struct route *route, const struct tcp_settings *settings)
{
	uint16_t mtu = path_checked_mtu(&tuple->remote, route->mtu);
	uint32_t mss = mtu - header_bytes_to(&tuple->remote);

	*conn = (struct conn){
		.owner.settings = *settings,
		.tuple = *tuple,
		.reservation = -1,
		.replacement = -1,
		.interface = route->interface,
		.next_hop = route->next_hop,
		.route_mtu = mtu,
		.own_mss = (uint16_t)min_of(mss, settings->max_segment ?: mss),
		.default_receive_buffer = stack->sysctls.tcp_rmem[BUFFER_DEFAULT],
		.first_window = UINT16_MAX,
		.rcv_scale = RECEIVE_SCALE,
		.opened_at = stack->now,
		.heard_at = stack->now,
	};
	choose_numbers(stack, conn);
	tuning_begin(stack, conn, route);
	/*
	 * Negotiate ECN only for an algorithm that needs it. TCP_REPAIR cannot restore ECN, so
	 * after a hand-back the kernel would ignore the marks.
	 */
	conn->ecn = algorithm_of(stack, conn)->needs_ecn;
	path_recall(stack, conn);
}

struct conn *conn_create(struct stack *stack, const struct tuple *tuple, const struct route *route,
			 const struct tcp_settings *settings, enum conn_state state)
{
	struct conn *conn;

	if (stack->counts.connections >= MAX_CONNECTIONS)
		return NULL;
	conn = malloc(sizeof(*conn));
	if (!conn)
		return NULL;
	conn_init(stack, conn, tuple, route, settings);
	if (!stack->io->steer_flow(stack, tuple, conn->interface, true)) {
		free(conn);
		return NULL;
	}
	conn->state = state;
	conn->hash_next = *bucket_of(stack, tuple);
	*bucket_of(stack, tuple) = conn;
	stack_count(stack, connections, 1);
	return conn;
}

static void leave_table(struct stack *stack, struct conn *conn)
{
	struct conn **link = bucket_of(stack, &conn->tuple);

	while (*link != conn)
		link = &(*link)->hash_next;
	*link = conn->hash_next;
	conn->state = CONN_CLOSED;
}

void release_local_port(struct stack *stack, int reservation, struct shared_port *port)
{
	if (reservation >= 0) {
		stack->io->release_port(stack, reservation);
		stack_count(stack, ports_reserved, -1);
	}
	if (port)
		port_put(stack, port);
}

static void leave_network(struct stack *stack, struct conn *conn)
{
	stack->io->steer_flow(stack, &conn->tuple, conn->interface, false);
	takeover_release_socket(stack, conn, false);
	release_local_port(stack, conn->reservation, conn->port);
	conn->reservation = -1;
	conn->port = NULL;
	conn->spare_for = 0;
	if (conn->state == CONN_TIME_WAIT)
		time_wait_remove(stack, conn);
	if (conn->state == CONN_SYN_RECEIVED)
		listener_forget(stack, conn);
	if (!conn->listener)
		list_remove(&conn->link);
	timer_set(&stack->timers, &conn->timer, NEVER);
	stack_count(stack, connections, -1);
	leave_table(stack, conn);
}

/*
 * Makes a later read of unread bytes fail with ECONNRESET. A process whose control connection has
 * ended may still be running, and must not read the chunks that are about to be freed.
 */
static void withdraw_unread(struct conn *conn)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);

	if (!conn->flow || conn->handed_back ||
	    load_relaxed(&endpoint->rx_consumed) == conn->flow->rcv_nxt)
		return;
	atomic_store(&endpoint->error, ECONNRESET);
	atomic_fetch_and(&endpoint->status, ~(STATUS_CONNECTED | STATUS_PEER_FIN));
}

/*
 * Frees the parts of @conn that neither the network nor the program still needs, and @conn itself
 * once both are done with it.
 */
static void release(struct stack *stack, struct conn *conn)
{
	if (conn->owner.program) {
		if (!conn->closed)
			return;
		if (conn->replacement >= 0 && !conn->collected &&
		    conn->owner.settings.reset_on_close)
			stack->io->reset_on_close(conn->replacement);
		if (conn->replacement >= 0)
			stack->io->release_port(stack, conn->replacement);
		if (conn->way_back.socket)
			stack->io->release_port(stack, conn->way_back.socket);
		stack_count(stack, connections_orphaned, -(int)conn->orphan);
		withdraw_unread(conn);
		flow_destroy(stack, conn);
		if (conn->tombstone_chunks)
			rx_allocator_free(conn->owner.program->rx_allocator,
					  conn->owner.program->arena, conn->tombstone_chunks, 0,
					  LOCK_SLOW);
		owner_detach(stack, &conn->owner);
	}
	account_remove_conn(conn);
	if (conn->state == CONN_TIME_WAIT) {
		time_wait_take_over(stack, conn);
		leave_table(stack, conn);
	}
	if (conn->state == CONN_CLOSED)
		free(conn);
}

void conn_finish(struct stack *stack, struct conn *conn, uint32_t status, int error)
{
	flow_deactivate(stack, conn);
	/* TCP_DEFER_ACCEPT has kept it from the accept queue, so no program will ever close it. */
	if (conn->awaiting_data) {
		conn->closed = true;
		listener_forget(stack, conn);
	}
	if (conn->state != CONN_CLOSED)
		leave_network(stack, conn);
	conn->handed_back = status & STATUS_KERNEL;
	owner_report(stack, &conn->owner, status, error);
	release(stack, conn);
}

void conn_end(struct stack *stack, struct conn *conn, int error)
{
	conn_finish(stack, conn, STATUS_ENDED, error);
}

void conn_on_reset(struct stack *stack, struct conn *conn)
{
	int error = ECONNRESET;

	flow_deactivate(stack, conn);
	if (conn->state == CONN_SYN_SENT)
		error = ECONNREFUSED;
	else if (conn->flow && flow_has(conn->flow, FLOW_FIN_RECEIVED))
		error = flow_has(conn->flow, FLOW_FIN_ACKED)	? 0
			: flow_has(conn->flow, FLOW_FIN_QUEUED) ? ECONNRESET
								: EPIPE;
	stat_add(stack->stats, connections_reset, conn->flow && error);
	conn_end(stack, conn, error);
}

void conn_abort(struct stack *stack, struct conn *conn, int error)
{
	flow_deactivate(stack, conn);
	if (conn->state != CONN_SYN_SENT && conn->state != CONN_TIME_WAIT)
		send_segment(stack, conn, SEG_RST | SEG_ACK);
	stat_add(stack->stats, connections_reset, conn_is_synchronized(conn));
	conn_end(stack, conn, error);
}

void conn_enter_time_wait(struct stack *stack, struct conn *conn)
{
	flow_deactivate(stack, conn);
	/* The fast path may not have acknowledged the peer's FIN yet. */
	if (flow_has(conn->flow, FLOW_ACK_NOW))
		send_segment(stack, conn, SEG_ACK);
	/* The kernel opens the next connection on this tuple, so TIME_WAIT must be its own. */
	if (conn->way_back.muted)
		conn_hand_back_time_wait(stack, conn);
	if (conn->way_back.muted || !time_wait_make_room(stack)) {
		conn_end(stack, conn, 0);
		return;
	}
	/* We have sent a FIN, so the program has accepted the connection. */
	listener_forget(stack, conn);
	conn->state = CONN_TIME_WAIT;
	timer_set(&stack->timers, &conn->timer, NEVER);
	time_wait_add(stack, conn);
	owner_report(stack, &conn->owner, STATUS_ENDED, 0);
	release(stack, conn);
}

/*
 * Tells the fast path to send a FIN, or a reset if there are unread bytes. The choice is made under
 * the flow's lock, so a byte that arrives is either seen here or finds FLOW_NO_READER.
 */
static void close_flow(struct stack *stack, struct conn *conn)
{
	struct flow *flow = conn->flow;
	bool unread, reset = conn->owner.settings.reset_on_close;

	conn->orphan = true;
	stack_count(stack, connections_orphaned, 1);
	flow_lock(flow, LOCK_SLOW);
	unread = load_acquire(&owner_endpoint(&conn->owner)->rx_consumed) != flow->rcv_nxt;
	/* RFC 2525, section 2.17: the peer must learn that its data was lost. */
	flow->flags |= FLOW_NO_READER | (unread || reset ? FLOW_ABORTING | FLOW_PUSH : FLOW_CLOSED);
	flow_unlock(flow);
	flow_kick(stack, flow);
}

/*
 * With more than MAX_ORPHANS closed connections still sending, hands @conn to the kernel to finish.
 * A reset would lose what the program has written. Returns true if @conn has been freed.
 */
static bool shed_orphan(struct stack *stack, struct conn *conn)
{
	if (stack->counts.connections_orphaned <= MAX_ORPHANS ||
	    conn->owner.settings.reset_on_close)
		return false;
	if (!conn_hand_back(stack, conn, REASON_resources))
		return true;
	flow_request(stack, conn->flow, FLOW_ABORTING);
	return false;
}

void conn_close(struct stack *stack, struct conn *conn)
{
	if (conn->closed)
		return;
	conn->closed = true;
	listener_forget(stack, conn);
	if (conn->state == CONN_CLOSED || conn->state == CONN_TIME_WAIT) {
		release(stack, conn);
	} else if (!conn->flow) {
		conn_end(stack, conn, 0);
	} else {
		close_flow(stack, conn);
		conn->waiting_since = stack->now;
		if (!shed_orphan(stack, conn))
			conn_review(stack, conn);
	}
}
