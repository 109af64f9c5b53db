/*
 * Moves a connection to the kernel. The flow is frozen, rebuilt in a kernel socket, and forgotten.
 */
#include <errno.h>

#include "slowpath/tcp/conn.h"

/* The size to which Linux grows a send buffer at the end of the handshake: twice ten segments. */
#define FIRST_SEND_BUFFER (85 * KIB)

#define BOTH_FINS (FLOW_FIN_ACKED | FLOW_FIN_RECEIVED)

/* Undoes freeze() after a hand-back that has failed, so that the connection goes on in accel. */
static void thaw(struct stack *stack, struct conn *conn)
{
	if (conn_is_synchronized(conn)) {
		flow_lock(conn->flow, LOCK_SLOW);
		conn->flow->flags &= ~FLOW_ACK_LISTED;
		if (!flow_has(conn->flow, FLOW_FAULT | FLOW_WANTS_RESET))
			conn->flow->flags |= FLOW_ACTIVE;
		flow_unlock(conn->flow);
		flow_kick(stack, conn->flow);
	}
	atomic_fetch_and(&owner_endpoint(&conn->owner)->status, ~STATUS_MOVING);
	owner_report(stack, &conn->owner, 0, 0);
}

/*
 * Stops the fast path and the shim from changing the connection. Returns false if the fast path has
 * just deactivated the flow itself, for a fault or a reset.
 */
static bool freeze(struct conn *conn)
{
	bool was_active = true;

	/*
	 * Set STATUS_MOVING before reading the endpoint. Pairs with the fence in the shim's
	 * sock_unlock().
	 */
	atomic_fetch_or(&owner_endpoint(&conn->owner)->status, STATUS_MOVING);
	full_fence();
	if (conn_is_synchronized(conn)) {
		flow_lock(conn->flow, LOCK_SLOW);
		was_active = flow_has(conn->flow, FLOW_ACTIVE);
		conn->flow->flags &= ~FLOW_ACTIVE;
		flow_unlock(conn->flow);
	}
	return was_active;
}

static bool still_owns(const struct owner *was, const struct conn *conn)
{
	return id_owner(&was->program->endpoints, was->endpoint) == conn;
}

/*
 * Reviews and freezes @conn. Returns false if the program had closed @conn and it has turned out to
 * be finished, in which case it may have been freed.
 */
static bool review_and_freeze(struct stack *stack, struct conn *conn)
{
	const struct owner owner = conn->owner;

	for (;;) {
		if (conn_is_synchronized(conn))
			conn_review(stack, conn);
		if (!still_owns(&owner, conn))
			return false;
		if (freeze(conn))
			return true;
		/* The flow has just failed. The review at the top of the loop ends it. */
		thaw(stack, conn);
	}
}

/*
 * Fills in the send side of @end, including what the program has queued since the fast path last
 * looked. Returns false if the endpoint's positions are impossible.
 */
static bool describe_sending(const struct conn *conn, struct snapshot *end)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	const struct flow *flow = conn->flow;
	/* Read the requests before tx.written, which is final once they show a shutdown. */
	uint32_t requests = load_acquire(&endpoint->requests);
	uint32_t written = load_acquire(&endpoint->tx.written), cursor = flow->una_chunk;
	uint32_t last = flow_has(flow, FLOW_FIN_QUEUED) ? flow->snd_end : written;

	endpoint->moved_tx = written;
	end->fin_sent = flow_has(flow, FLOW_FIN_SENT);
	if (!conn_is_synchronized(conn)) {
		end->fin_queued = flow_has(flow, FLOW_FIN_SENT);
		end->unacknowledged = end->unsent =
			(struct span){ 0, flow->snd_nxt, flow->snd_nxt };
		return true;
	}
	if (last != flow->snd_end && (uint16_t)load_relaxed(&endpoint->tx.epoch) != flow->tx_epoch)
		cursor = load_relaxed(&endpoint->tx.first);
	end->unacknowledged = (struct span){ cursor, flow->snd_una, flow->snd_nxt };
	end->unsent = (struct span){ cursor, flow->snd_nxt, last };
	end->fin_queued =
		!flow_has(flow, FLOW_ABORTING) &&
		(flow_has(flow, FLOW_FIN_QUEUED | FLOW_CLOSED) || requests & REQUEST_SHUT_WRITE);
	return !seq_before(last, flow->snd_end) && last - flow->snd_una <= STREAM_MAX;
}

/* The send buffer to start with. Linux then grows it with the congestion window. */
static uint32_t first_send_buffer(const struct sysctls *sysctls)
{
	return max_of(sysctls->tcp_wmem[BUFFER_DEFAULT],
		      min_of(sysctls->tcp_wmem[BUFFER_MAX], FIRST_SEND_BUFFER));
}

/*
 * Takes the snapshot of a frozen connection. Returns false if the program has written impossible
 * values into the endpoint.
 */
static bool describe(const struct stack *stack, const struct conn *conn, struct snapshot *end)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	const struct flow *flow = conn->flow;
	/*
	 * Check the lock before reading the streams. A thread that takes it later sees
	 * STATUS_MOVING.
	 */
	bool locked = endpoint_is_locked(endpoint);
	uint32_t consumed = load_acquire(&endpoint->rx_consumed);

	*end = (struct snapshot){
		.socket = conn->way_back.socket ?: -1,
		.muted = conn->way_back.muted,
		.program = conn->owner.program,
		.settings = conn->owner.settings,
		.origin = conn->origin,
		.tuple = conn->tuple,
		.store = &conn->owner.program->arena->store,
		.unread = { flow->rx_head, consumed, flow->rcv_nxt },
		.snd_wnd = flow->snd_wnd,
		.snd_wl1 = seq_after(flow->snd_wl1, flow->rcv_nxt) ? flow->rcv_nxt : flow->snd_wl1,
		/* The window must leave room for the FIN that replay_ending() injects. */
		.rcv_wnd =
			max_of(flow->rcv_edge - flow->rcv_nxt, flow_has(flow, FLOW_FIN_RECEIVED)),
		.send_buffer = first_send_buffer(&stack->sysctls),
		.receive_buffer = flow->rcv_buffer,
		.timestamp = (uint32_t)(stack->now / MILLISECOND) + flow->ts_offset,
		.mss = min_of(conn->own_mss, conn->peer_mss),
		.options = conn->options,
		.snd_scale = flow->snd_scale,
		.rcv_scale = flow->rcv_scale,
		.ecn = conn->ecn,
		.fin_received = flow_has(flow, FLOW_FIN_RECEIVED),
		.writer_active = locked,
		.quiet = !conn_is_synchronized(conn),
		.reset_on_close = flow_has(flow, FLOW_ABORTING),
	};
	endpoint->moved_rx = consumed;
	return describe_sending(conn, end) && flow->rcv_nxt - consumed <= STREAM_MAX;
}

static bool was_reset(const struct conn *conn)
{
	return !conn_is_synchronized(conn) && (conn->flow->flags & BOTH_FINS) != BOTH_FINS;
}

/* Injects a segment into the kernel as if it came from the peer. */
static void replay(struct stack *stack, const struct conn *conn, const struct snapshot *end,
		   uint32_t seq, uint8_t flags)
{
	const struct flow *flow = conn->flow;
	const struct segment segment = {
		.tuple = tuple_reversed(&conn->tuple),
		.seq = seq,
		.ack = (conn_is_synchronized(conn) ? flow->snd_una : flow->snd_nxt) +
		       flow_has(flow, FLOW_FIN_ACKED),
		.window = (uint16_t)(flow->snd_wnd >> flow->snd_scale),
		.flags = flags,
		.options = flow->ts_recent ? conn->options & OPTION_TIMESTAMP : 0,
		.ts_value = flow->ts_recent,
		.ttl = (uint8_t)stack->sysctls.ip_default_ttl,
		.peer_mac = stack->shm->interfaces[conn->interface].mac,
	};
	uint8_t frame[FRAME_MAX];
	uint32_t length = wire_write_headers(frame, &conn->peer_mac, &segment);

	wire_finish_checksum(frame);
	if (!stack->io->replay || !stack->io->replay(stack, end, frame, length))
		stack->io->to_kernel(stack, conn->interface, frame, length);
}

/*
 * TCP_REPAIR restores only an established connection, so the peer's FIN, its ACK of our FIN, or its
 * reset is injected afterwards.
 */
static void replay_ending(struct stack *stack, struct conn *conn, const struct snapshot *end)
{
	const struct flow *flow = conn->flow;

	if (conn_is_synchronized(conn) && flow->rcv_acked != flow->rcv_nxt)
		send_segment(stack, conn, SEG_ACK);
	if (flow_has(flow, BOTH_FINS))
		replay(stack, conn, end, flow->rcv_nxt,
		       SEG_ACK | (flow_has(flow, FLOW_FIN_RECEIVED) ? SEG_FIN : 0));
	if (was_reset(conn))
		replay(stack, conn, end, flow_wire_ack(flow), SEG_RST);
}

/*
 * Counts the hand-back, and tells the program that the connection is the kernel's. This may free
 * @conn.
 */
static void let_go(struct stack *stack, struct conn *conn, int new_socket, enum reason reason)
{
	if (!conn->closed) {
		program_count(stack, conn->owner.program, connections_handed_back, 1);
		program_count_reason(stack, conn->owner.program, STAT_handed_back_stdio, reason);
	}
	if (conn->port)
		port_retire(conn->port);
	listener_admit(stack, conn);
	takeover_release_socket(stack, conn, true);
	conn->way_back.socket = 0;
	conn->replacement = new_socket;
	conn_finish(stack, conn,
		    STATUS_MOVING | STATUS_KERNEL | (new_socket >= 0 ? STATUS_REPLACED : 0), 0);
}

/*
 * Rebuilds a frozen connection in the kernel. @asked means that a thread of the program requested
 * this. That thread holds the endpoint's lock, so the lock does not indicate a writer.
 */
static int move(struct stack *stack, struct conn *conn, enum reason reason, bool asked)
{
	struct snapshot end;
	bool sound = describe(stack, conn, &end);
	bool error_was_taken = !load_relaxed(&owner_endpoint(&conn->owner)->error);

	end.writer_active &= !asked;
	if (!sound || !stack->io->rebuild(stack, &end)) {
		stat_add(stack->stats, hand_back_failures, 1);
		thaw(stack, conn);
		return end.lacked_memory ? -ENOBUFS : -EIO;
	}
	replay_ending(stack, conn, &end);
	if (was_reset(conn) && error_was_taken)
		stack->io->clear_error(end.socket);
	let_go(stack, conn, end.socket, reason);
	return 0;
}

static int hand_back(struct stack *stack, struct conn *conn, enum reason reason, bool asked)
{
	if (conn->flow)
		return review_and_freeze(stack, conn) ? move(stack, conn, reason, asked) : 0;
	/*
	 * The handshake is unfinished, so there is nothing to rebuild. The shim repeats connect()
	 * in the kernel.
	 */
	let_go(stack, conn, -1, reason);
	return 0;
}

int conn_hand_back(struct stack *stack, struct conn *conn, enum reason reason)
{
	return hand_back(stack, conn, reason, false);
}

/* The program may still have bytes to read, which stay in the arena. */
void conn_hand_back_time_wait(struct stack *stack, struct conn *conn)
{
	const uint32_t sent = conn->flow->snd_nxt;
	struct snapshot end;

	describe(stack, conn, &end);
	end.unread.start = end.unread.end;
	end.unacknowledged = end.unsent = (struct span){ 0, sent, sent };
	end.quiet = end.is_over = true;
	end.reset_on_close = false;
	if (!stack->io->rebuild(stack, &end))
		return;
	conn->way_back.socket = 0;
	replay(stack, conn, &end, conn->flow->rcv_nxt, SEG_ACK | SEG_FIN);
	stack->io->release_port(stack, end.socket);
}

int stack_hand_back(struct stack *stack, struct program *program, uint32_t endpoint,
		    enum reason reason)
{
	struct conn *conn = conn_of_endpoint(program, endpoint);

	if (!conn || reason >= REASON_COUNT)
		return -EINVAL;
	return conn->handed_back ? 0 : hand_back(stack, conn, reason, true);
}

int stack_collect(struct program *program, uint32_t endpoint)
{
	struct conn *conn = conn_of_endpoint(program, endpoint);

	if (!conn || conn->replacement < 0)
		return -EINVAL;
	conn->collected = true;
	return conn->replacement;
}
