/*
 * Handles the frames that the fast path passes on because they belong to no active flow, or need
 * the slow path. Whatever is not accel's goes to the kernel.
 */
#include "slowpath/tcp/conn.h"

/* Gives a frame back to the fast path, now that its flow is active. */
static void replay(struct stack *stack, const uint8_t *frame, uint32_t length)
{
	if (!ring_push(&stack->shm->replays, frame, length))
		stat_add(stack->stats, dropped_queue_full, 1);
	stack->fast_path_needed = true;
}

/*
 * RFC 5961: only a reset with exactly the expected sequence number counts. One that is merely in
 * the window gets a challenge ACK.
 */
static void input_reset(struct stack *stack, struct conn *conn, const struct segment *segment)
{
	struct flow *flow = conn->flow;
	bool exact, in_window;

	flow_lock(flow, LOCK_SLOW);
	/*
	 * Some stacks leave their FIN out of the number, and a peer whose socket is gone takes the
	 * number from our last ACK.
	 */
	exact = segment->seq == flow_wire_ack(flow) || segment->seq == flow->rcv_nxt ||
		segment->seq == flow->rcv_acked;
	in_window = segment->seq - flow->rcv_acked <= flow->rcv_edge - flow->rcv_acked;
	flow_unlock(flow);
	if (exact)
		conn_on_reset(stack, conn);
	else if (in_window)
		send_challenge(stack, conn);
}

/*
 * Hands @conn back, since only the kernel implements urgent data. The segment must be in the
 * window, so that an off-path sender cannot cause this.
 */
static bool hand_back_for(struct stack *stack, struct conn *conn, const struct segment *urgent)
{
	struct flow *flow = conn->flow;
	bool in_window;

	flow_lock(flow, LOCK_SLOW);
	in_window = urgent->seq + urgent->length - flow->rcv_nxt <= flow->rcv_edge - flow->rcv_nxt;
	flow_unlock(flow);
	return in_window && !conn->closed && !conn_hand_back(stack, conn, REASON_urgent_data);
}

/* Returns false to leave the segment to the kernel. */
static bool input_segment(struct stack *stack, const struct segment *segment, const uint8_t *frame,
			  uint32_t length)
{
	struct conn *conn = conn_find(stack, &segment->tuple);
	struct time_wait *waiting;

	/*
	 * The connection may have ended, with the fast path's alert still unread. That changes what
	 * the segment means, so review it first.
	 */
	if (conn && conn_is_synchronized(conn)) {
		conn_review(stack, conn);
		conn = conn_find(stack, &segment->tuple);
	}
	if ((!conn || conn->state == CONN_TIME_WAIT) &&
	    (waiting = time_wait_find(stack, &segment->tuple))) {
		if (!time_wait_input(stack, waiting, segment))
			return true;
		conn = NULL;
	}
	if (!conn && (segment->flags & (SEG_SYN | SEG_ACK | SEG_RST)) == SEG_ACK)
		conn = passive_on_cookie(stack, segment);
	if (conn && conn->spare_for)
		return false;
	if (conn && conn->state == CONN_SYN_RECEIVED && passive_yields(stack, conn, segment))
		return false;
	if (!conn)
		return (segment->flags & (SEG_SYN | SEG_ACK | SEG_RST | SEG_FIN)) == SEG_SYN &&
		       passive_on_syn(stack, segment);

	if (conn->state == CONN_SYN_SENT || conn->state == CONN_SYN_RECEIVED) {
		if ((conn->state == CONN_SYN_SENT ? active_input : passive_input)(stack, conn,
										  segment))
			replay(stack, frame, length);
	} else if (segment->flags & SEG_RST) {
		input_reset(stack, conn, segment);
	} else if (segment->flags & SEG_SYN) {
		send_challenge(stack, conn);
	} else if (segment->flags & SEG_URG && hand_back_for(stack, conn, segment)) {
		return false;
	} else if (segment->flags & SEG_ACK) {
		/* The segment arrived just before the flow became active. */
		replay(stack, frame, length);
	}
	return true;
}

void stack_input(struct stack *stack, uint32_t interface, uint8_t *frame, uint32_t length)
{
	const struct mac *own_mac = shm_receiving_mac(stack->shm);
	struct segment segment = { .interface = (uint8_t)interface };
	struct path_error error;

	if (stack->captures.active)
		stack_capture(stack, frame, length);
	if (wire_parse(frame, length, own_mac, CHECKSUM_VERIFIED, &segment) == WIRE_TCP) {
		if (input_segment(stack, &segment, frame, length))
			return;
		/*
		 * The fast path has accepted the checksum, but the kernel would reject one that is
		 * only partial.
		 */
		if (stack->shm->partial_checksums)
			wire_finish_checksum(frame);
	} else {
		if (wire_parse_error(frame, length, own_mac, &error))
			path_on_error(stack, &error);
		/* On a shared interface this is an ICMP error, which could be steered to us again.
		 */
		if (stack->shm->shares_interfaces)
			return;
	}
	stat_add(stack->stats, frames_to_kernel, 1);
	stack->io->to_kernel(stack, interface, frame, length);
}
