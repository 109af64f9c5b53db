/* The segments that the slow path sends itself. None has a payload. */
#include "slowpath/tcp/conn.h"

/* Resets for stray segments: a thousand a second, in bursts of fifty. */
#define RESET_INTERVAL MILLISECOND
#define RESET_BURST 50

void transmit_segment(struct stack *stack, const struct program *program,
		      const struct segment *segment)
{
	struct ring *ring = &stack->shm->outgoing;
	struct ring_slot *slot = ring_reserve(ring, FRAME_MAX);

	if (!slot) {
		stat_add(stack->stats, dropped_queue_full, 1);
		return;
	}
	slot->length = wire_write_headers(slot->frame,
					  &stack->shm->interfaces[segment->interface].mac, segment);
	slot->interface = segment->interface;
	slot->program = program ? (uint16_t)program->index : 0;
	wire_finish_checksum(slot->frame);
	ring_commit_many(ring, 1);
	stack->fast_path_needed = true;
}

void header_without_flow(const struct stack *stack, const struct conn *conn, uint8_t flags,
			 struct segment *segment)
{
	bool syn = flags & SEG_SYN, scaled = !syn && conn->options & OPTION_SCALE;

	*segment = (struct segment){
		.tuple = conn->tuple,
		.seq = conn->snd_nxt - syn,
		.ack = flags & SEG_ACK ? conn->rcv_nxt : 0,
		.ts_value = (uint32_t)(stack->now / MILLISECOND) + conn->ts_offset,
		.ts_echo = conn->ts_recent,
		.window = (uint16_t)(first_window_of(conn) >> (scaled ? conn->rcv_scale : 0)),
		.mss = advertised_mss_of(conn),
		.options = syn ? conn->options | OPTION_MSS : conn->options & OPTION_TIMESTAMP,
		.scale = RECEIVE_SCALE,
		.ttl = ttl_of(stack, conn),
		.tos = tos_of(conn),
		.peer_mac = conn->peer_mac,
		.interface = conn->interface,
	};
}

static void send_with(struct stack *stack, struct conn *conn, uint8_t flags, bool probe)
{
	struct segment segment;

	if (conn_is_synchronized(conn)) {
		flow_lock(conn->flow, LOCK_SLOW);
		flow_header(conn->flow, stack->now, &segment);
		if (probe)
			segment.seq = conn->flow->snd_una - 1;
		flow_unlock(conn->flow);
	} else {
		header_without_flow(stack, conn, flags, &segment);
	}
	segment.flags = flags;
	conn->syns_sent += flags & SEG_SYN && conn->syns_sent < UINT8_MAX;
	if (flags & SEG_SYN && conn->ecn)
		segment.flags |= flags & SEG_ACK ? SEG_ECE : SEG_ECE | SEG_CWR;
	transmit_segment(stack, conn_program(conn), &segment);
}

void send_segment(struct stack *stack, struct conn *conn, uint8_t flags)
{
	send_with(stack, conn, flags, false);
}

void send_probe(struct stack *stack, struct conn *conn)
{
	send_with(stack, conn, SEG_ACK, true);
}

void send_challenge(struct stack *stack, struct conn *conn)
{
	if (may_challenge(&conn->challenged_at, stack->now))
		send_segment(stack, conn, SEG_ACK);
	else
		stat_add(stack->stats, dropped_rate_limit, 1);
}

void send_reset_for(struct stack *stack, const struct segment *offender)
{
	const struct segment reset = { .tuple = offender->tuple,
				       .seq = offender->ack,
				       .flags = SEG_RST,
				       .ttl = default_ttl(stack, offender->interface,
							  &offender->tuple.remote),
				       .peer_mac = offender->peer_mac,
				       .interface = offender->interface };

	if (stack->resets_allowed_at > stack->now) {
		stat_add(stack->stats, dropped_rate_limit, 1);
		return;
	}
	stack->resets_allowed_at = max_of(stack->resets_allowed_at + RESET_INTERVAL,
					  stack->now - (RESET_BURST - 2) * RESET_INTERVAL);
	transmit_segment(stack, NULL, &reset);
}
