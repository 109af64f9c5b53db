/* Turns the send stream into segments, and acknowledges. */
#include "fastpath/tcp/visit.h"

/* After this many segments the other flows get their turn. */
#define SEGMENTS_PER_VISIT 48

struct tx_frame *tx_reserve(struct engine *engine)
{
	struct tx_batch *tx = &engine->tx;

	if (unlikely(tx->count == tx->room))
		engine->io->flush(engine);
	return tx->count < tx->room ? &tx->frames[tx->count] : NULL;
}

/* The right edge that the free space would allow. */
static uint32_t possible_edge(const struct visit *visit)
{
	const struct flow *flow = visit->flow;
	uint32_t space = min_of(recvq_space(visit), 0xffffu << flow->rcv_scale);

	/* Offering less than a segment would make the peer send silly ones (RFC 9293, 3.8.6.2). */
	if (space < min_of((uint32_t)flow->mss, flow->rcv_buffer / 2))
		space = 0;
	return flow->rcv_nxt + space;
}

/*
 * An acknowledgement that moves the window is not taken for a duplicate. But a window that scaling
 * rounds down to zero must move, or the peer could never fill the gap.
 */
static bool window_must_stay(const struct flow *flow)
{
	return flow_has(flow, FLOW_GAPS) && flow->rcv_acked == flow->rcv_nxt &&
	       (flow->rcv_edge - flow->rcv_nxt) >> flow->rcv_scale;
}

void tcp_consider_window_update(struct visit *visit)
{
	struct flow *flow = visit->flow;
	uint32_t offered = flow->rcv_edge - flow->rcv_nxt, possible;

	/* Less than half: the handshake offers half of the default buffer, and that is enough. */
	if (likely(offered > flow->rcv_buffer / 3) || flow_has(flow, FLOW_FIN_RECEIVED) ||
	    window_must_stay(flow))
		return;
	possible = possible_edge(visit) - flow->rcv_nxt;
	if (possible && possible >= 2 * offered)
		flow->flags |= FLOW_ACK_NOW;
}

/* Sends @length bytes from @seq on, read through *@cursor. Returns false if nothing left. */
static bool emit(struct visit *visit, uint32_t seq, uint32_t *cursor, uint32_t length,
		 uint8_t flags)
{
	struct engine *engine = visit->engine;
	struct flow *flow = visit->flow;
	struct tx_frame *frame = tx_reserve(engine);
	struct segment segment;
	uint32_t edge = possible_edge(visit), headers;

	if (unlikely(!frame)) {
		visit_again(visit);
		return false;
	}
	if (seq_after(edge, flow->rcv_edge) && !window_must_stay(flow))
		flow->rcv_edge = edge;
	flow_header(flow, engine->now, &segment);
	segment.seq = seq;
	segment.flags |= flags;
	segment.length = length;
	headers = wire_write_headers(frame->bytes, &engine->core->mac, &segment);
	if (unlikely(!stream_read(&visit->arena->store, cursor, seq, frame->bytes + headers,
				  length))) {
		visit_fail(visit, FLOW_FAULT);
		return false;
	}
	frame->length = headers + length;
	frame->partial_checksum = engine->checksum_offload;
	if (!engine->checksum_offload)
		wire_finish_checksum(frame->bytes);
	engine->tx.count++;

	flow->rcv_acked = flow->rcv_nxt;
	flow->flags &= ~(FLOW_ACK_OWED | FLOW_ACK_NOW | FLOW_ACK_AGED);
	if (flags & SEG_FIN)
		flow->flags |= FLOW_FIN_SENT | FLOW_FIN_IN_FLIGHT;
	return true;
}

void tcp_send_ack(struct visit *visit)
{
	visit->flow->flags |= FLOW_ACK_NOW;
	emit(visit, flow_wire_seq(visit->flow), NULL, 0, 0);
}

static uint8_t flags_up_to(const struct flow *flow, uint32_t end)
{
	if (end != flow->snd_end)
		return 0;
	return flow_has(flow, FLOW_FIN_QUEUED) ? SEG_PSH | SEG_FIN : SEG_PSH;
}

static void resend_first(struct visit *visit)
{
	struct flow *flow = visit->flow;
	uint32_t length = min_of(flow->snd_max - flow->snd_una, (uint32_t)flow->mss);
	uint32_t cursor = flow->una_chunk;

	if (!emit(visit, flow->snd_una, &cursor, length, flags_up_to(flow, flow->snd_una + length)))
		return;
	/* Karn: an acknowledgement could now be for either copy. */
	flow->flags &= ~(FLOW_RESEND | FLOW_TIMING);
	flow->retransmits++;
	stat_add(visit->engine->stats, fast_retransmits, 1);
}

/* The length of the next segment, or 0 if the windows allow none. */
static uint32_t next_length(struct flow *flow)
{
	uint32_t wanted = min_of(sendq_ready(flow), (uint32_t)flow->mss);
	uint32_t sent = flow->snd_nxt - flow->snd_una, cwnd = flow->cwnd;

	if (!wanted)
		return 0;
	if (unlikely(flow_has(flow, FLOW_DUPACKS)))
		cwnd += flow->dupacks * flow->mss;
	if (sent + wanted > flow->snd_wnd) {
		flow->flags &= ~FLOW_CWND_LIMITED;
		/* A short segment only if no acknowledgement is coming to open the window. */
		return sent ? 0 : flow->snd_wnd;
	}
	if (sent && sent + wanted > cwnd) {
		flow->flags |= FLOW_CWND_LIMITED;
		return 0;
	}
	return wanted;
}

static void note_sent(struct visit *visit, uint32_t length)
{
	struct flow *flow = visit->flow;
	bool all_new = flow->snd_nxt == flow->snd_max;

	if (flow->snd_una == flow->snd_max)
		flow->timer_start = (uint32_t)visit->engine->now;
	flow->snd_nxt += length;
	if (unlikely(!all_new)) {
		flow->retransmits++;
	} else if (!flow_has(flow, FLOW_TIMING | FLOW_RECOVERING)) {
		flow->flags |= FLOW_TIMING;
		flow->rtt_seq = flow->snd_nxt;
		flow->rtt_start = (uint32_t)visit->engine->now;
	}
	if (seq_after(flow->snd_nxt, flow->snd_max)) {
		stat_add(visit->engine->stats, tx_bytes, flow->snd_nxt - flow->snd_max);
		flow->snd_max = flow->snd_nxt;
	}
}

/* Returns false if it stopped before the windows or the data ran out. */
static bool send_data(struct visit *visit)
{
	struct flow *flow = visit->flow;
	uint32_t length, sent = 0;

	while ((length = next_length(flow))) {
		if (sent++ == SEGMENTS_PER_VISIT) {
			visit_again(visit);
			return false;
		}
		if (!emit(visit, flow->snd_nxt, &flow->nxt_chunk, length,
			  flags_up_to(flow, flow->snd_nxt + length)))
			return false;
		note_sent(visit, length);
	}
	if (unlikely((flow->flags & (FLOW_FIN_QUEUED | FLOW_FIN_IN_FLIGHT | FLOW_FIN_ACKED)) ==
		     FLOW_FIN_QUEUED) &&
	    flow->snd_nxt == flow->snd_end)
		return emit(visit, flow->snd_nxt, NULL, 0, SEG_FIN);
	return true;
}

static void acknowledge(struct visit *visit)
{
	struct engine *engine = visit->engine;
	struct flow *flow = visit->flow;

	/* RFC 5681, section 4.2; and at once when the peer is about to run out of window. */
	if (flow_has(flow, FLOW_ACK_NOW) || flow->rcv_nxt - flow->rcv_acked > flow->mss ||
	    flow->rcv_edge - flow->rcv_nxt < flow->mss || engine->delayed_count == MAX_FLOWS) {
		tcp_send_ack(visit);
	} else if (!flow_has(flow, FLOW_ACK_LISTED)) {
		flow->flags |= FLOW_ACK_LISTED;
		if (!engine->delayed_count)
			engine->next_ack_tick = engine->now + ACK_TICK;
		engine->delayed[engine->delayed_count++] = flow_id(engine->core, flow);
	}
}

void tcp_output(struct visit *visit)
{
	struct flow *flow = visit->flow;
	bool finished;

	if (unlikely(flow_has(flow, FLOW_RESEND)) && flow_has(flow, FLOW_ACTIVE))
		resend_first(visit);
	if (unlikely(!flow_has(flow, FLOW_ACTIVE)))
		return;
	finished = send_data(visit);
	if (unlikely(flow_has(flow, FLOW_ABORTING)) && finished) {
		visit_fail(visit, FLOW_WANTS_RESET);
		return;
	}
	if (flow_has(flow, FLOW_ACK_NOW | FLOW_ACK_OWED))
		acknowledge(visit);
	sendq_watch(visit);
}
