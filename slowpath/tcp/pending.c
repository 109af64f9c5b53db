/*
 * A pending connection has finished its handshake, but has no arena yet: its listener is served
 * from several (siblings.c), and only accept() shows which of them may see the connection.
 *
 * Until then it stays in SYN_RECEIVED, with no flow. acceld acknowledges and keeps what the peer
 * sends in order, up to the window that the handshake offered. Any other data is dropped, and the
 * peer sends it again.
 */
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

/* The most payload that acceld keeps for all pending connections together. */
#define MAX_PENDING_BYTES (64 * MIB)

struct pending {
	uint32_t length;
	uint32_t rtt; /* of the handshake, or 0 */
	/* The peer's FIN has come. conn->rcv_nxt counts it. */
	bool fin;
	/* As on Linux, accept() still returns a connection that the peer has reset. */
	bool reset;
	bool had_flow; /* it was counted as opened then */
	uint8_t bytes[];
};

/* Makes room for @more bytes after those that are kept. Returns that room, or NULL. */
static uint8_t *extend(struct stack *stack, struct conn *conn, uint32_t more)
{
	struct pending *pending;

	if (stack->pending_bytes + more > MAX_PENDING_BYTES)
		return NULL;
	pending = realloc(conn->pending, sizeof(*pending) + conn->pending->length + more);
	if (!pending)
		return NULL;
	conn->pending = pending;
	pending->length += more;
	stack->pending_bytes += more;
	return pending->bytes + pending->length - more;
}

/* Puts @conn, which is on no list, at the end of the queue of its listener's siblings. */
static void enqueue(struct stack *stack, struct listener *leader, struct conn *conn,
		    struct pending *pending)
{
	timer_set(&stack->timers, &conn->timer, NEVER);
	conn->state = CONN_SYN_RECEIVED;
	conn->pending = pending;
	conn->listener = leader;
	list_append(&leader->pending, &conn->link);
	leader->pending_count++;
}

void pending_free(struct stack *stack, struct conn *conn)
{
	stack->pending_bytes -= conn->pending->length;
	free(conn->pending);
	conn->pending = NULL;
	conn->listener->pending_count--;
	siblings_publish(stack, conn->listener, false);
}

void pending_begin(struct stack *stack, struct conn *conn, const struct segment *ack)
{
	struct listener *leader = conn->listener;
	struct pending *pending = calloc(1, sizeof(*pending));

	if (!pending)
		return;
	pending->rtt = handshake_round_trip(stack, conn);
	conn->first_window = (uint16_t)first_window_of(conn);
	listener_forget(stack, conn);
	enqueue(stack, leader, conn, pending);
	pending_input(stack, conn, ack);
	siblings_publish(stack, leader, true);
}

static void take_payload(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	uint32_t known = conn->rcv_nxt - segment->seq, fresh;
	uint8_t *room;

	/* Only the kernel implements urgent data. It gets the retransmission, after accept(). */
	if (known > segment->length || conn->pending->fin || segment->flags & SEG_URG ||
	    !admission_allows_syn(stack, conn->listener, &conn->tuple))
		return;
	fresh = min_of(segment->length - known, (uint32_t)conn->first_window);
	room = extend(stack, conn, fresh);
	if (!room)
		return;
	memcpy(room, segment->payload + known, fresh);
	program_count(stack, conn_program(conn), rx_bytes, (int)fresh);
	conn->first_window -= (uint16_t)fresh;
	conn->pending->fin = segment->flags & SEG_FIN && known + fresh == segment->length;
	conn->rcv_nxt += fresh + conn->pending->fin;
	if (segment->options & OPTION_TIMESTAMP)
		conn->ts_recent = segment->ts_value;
}

/* For the peer the connection is gone, and its next one may have the same tuple. */
static void input_after_reset(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	if ((segment->flags & (SEG_SYN | SEG_ACK | SEG_RST)) == SEG_SYN) {
		conn_end(stack, conn, 0);
		passive_on_syn(stack, segment);
	} else if ((segment->flags & (SEG_ACK | SEG_RST)) == SEG_ACK) {
		send_reset_for(stack, segment);
	}
}

void pending_input(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	bool fits =
		(segment->flags & (SEG_SYN | SEG_ACK)) == SEG_ACK && segment->ack == conn->snd_nxt;
	struct pending *pending = conn->pending;

	if (pending->reset) {
		input_after_reset(stack, conn, segment);
	} else if (segment->flags & SEG_RST) {
		/* RFC 5961, as in input.c. Some stacks leave their FIN out of the number. */
		pending->reset = conn->rcv_nxt - segment->seq <= pending->fin;
		if (!pending->reset && segment->seq - conn->rcv_nxt <= conn->first_window)
			send_challenge(stack, conn);
	} else if (fits && (segment->length || segment->flags & SEG_FIN)) {
		take_payload(stack, conn, segment);
		send_segment(stack, conn, SEG_ACK);
	} else if (!fits || seq_before(segment->seq, conn->rcv_nxt)) {
		/* This also answers a keep-alive probe, or one of a closed window. */
		send_challenge(stack, conn);
	}
}

static bool give_flow(struct stack *stack, struct conn *conn, struct program *program)
{
	bool filled;

	if (!owner_attach(&conn->owner, program, &conn->tuple) || !flow_create(stack, conn))
		return false;
	flow_lock(conn->flow, LOCK_SLOW);
	filled = flow_put_unread(stack, conn, conn->pending->bytes, conn->pending->length);
	conn->flow->flags |= conn->pending->fin ? FLOW_FIN_RECEIVED : 0;
	conn->bytes_received = conn->pending->length;
	flow_unlock(conn->flow);
	return filled;
}

bool pending_assign(struct stack *stack, struct conn *conn, struct listener *listener)
{
	const struct pending was = *conn->pending;
	struct program *program = listener->owner.program;

	conn->owner.settings = listener->owner.settings;
	conn->origin = listener->key.origin;
	conn->rcv_nxt -= was.fin;
	if (!give_flow(stack, conn, program)) {
		conn->closed = true;
		conn_abort(stack, conn, 0);
		return false;
	}
	listener_forget(stack, conn);
	owner_report(stack, &conn->owner, STATUS_CONNECTED | (was.fin ? STATUS_PEER_FIN : 0), 0);
	handshake_seed_rtt(conn, was.rtt);
	program_count(stack, program, connections_opened, -(int)was.had_flow);
	flow_activate(stack, conn);
	/* A peer that has used up most of its window is waiting to hear of the flow's. */
	if (was.reset)
		conn_on_reset(stack, conn);
	else if (was.length > conn->first_window)
		flow_request(stack, conn->flow, FLOW_ACK_NOW);
	return true;
}

bool pending_from_queued(struct stack *stack, struct conn *conn)
{
	struct listener *leader = conn->listener;
	struct flow *flow = conn->flow;
	struct pending *pending;
	uint32_t length, cursor;
	uint8_t *room;

	if (conn_is_synchronized(conn))
		conn_review(stack, conn);
	if (!conn_is_synchronized(conn) || conn->bytes_acked || flow_is_sending(flow))
		return false;
	pending = calloc(1, sizeof(*pending));
	if (!pending)
		return false;
	flow_deactivate(stack, conn);
	length = (uint32_t)conn->bytes_received + flow->rcv_nxt - conn->rcv_seen;
	cursor = flow->rx_head;
	*pending = (struct pending){ .rtt = flow->min_rtt,
				     .fin = flow_has(flow, FLOW_FIN_RECEIVED),
				     .had_flow = true };
	conn->first_window = (uint16_t)min_of(flow->rcv_edge - flow->rcv_nxt, (uint32_t)UINT16_MAX);
	listener_forget(stack, conn);
	enqueue(stack, leader, conn, pending);
	room = extend(stack, conn, length);
	if (!room || !stream_read(&conn->owner.program->arena->store, &cursor,
				  flow->rcv_nxt - length, room, length))
		conn->closed = true;
	flow_destroy(stack, conn);
	owner_detach(stack, &conn->owner);
	if (conn->closed)
		conn_abort(stack, conn, 0);
	else
		send_segment(stack, conn, SEG_ACK);
	return true;
}
