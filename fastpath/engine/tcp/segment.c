/* Builds segments, with the window and the acknowledgement that each carries. */
#include "fastpath/engine/tcp/flow_ctx.h"

struct tx_frame *tx_reserve(struct engine *engine, uint32_t length)
{
	struct tx_batch *tx = &engine->tx;

	if (unlikely(tx->count == tx->room))
		engine_send(engine);
	if (unlikely(tx->count >= tx->room))
		return NULL;
	if (length > tx->capacity)
		tx->frames[tx->count].bytes = engine->tx_buffers[tx->count];
	return &tx->frames[tx->count];
}

/* The most bytes in a frame with a payload of @length. Only pure ACKs have further options. */
static uint32_t frame_length(const struct flow *flow, uint32_t length)
{
	return ETHERNET_BYTES + (flow_has(flow, FLOW_V6) ? IPV6_BYTES : IPV4_BYTES) + TCP_BYTES +
	       TIMESTAMP_BYTES + length;
}

/* The right edge that the free space would allow. */
static uint32_t possible_edge(struct flow_ctx *ctx)
{
	const struct flow *flow = ctx->flow;
	uint32_t space = min_of(recvq_space(ctx), 0xffffu << flow->rcv_scale);

	if (unlikely(flow_has(flow, FLOW_RATE_LIMITED | FLOW_CAPPED)))
		space = quota_window(ctx, space);
	/*
	 * Offer no window smaller than a segment, to avoid silly window syndrome (RFC 9293,
	 * 3.8.6.2).
	 */
	if (space < min_of((uint32_t)flow->mss, flow->rcv_buffer / 2))
		return flow->rcv_nxt;
	/* A scale that comes from the kernel can be so large that it would round this to zero. */
	return flow->rcv_nxt + (space ? max_of(space, 1u << flow->rcv_scale) : 0);
}

/*
 * Whether the next ACK must repeat the window. Without SACK, the peer counts an ACK as a duplicate
 * only if its window is unchanged. But a window that scaling rounds down to zero must move, or the
 * peer could never fill the gap.
 */
static bool window_must_stay(const struct flow *flow)
{
	return (flow->flags & (FLOW_GAPS | FLOW_SACK)) == FLOW_GAPS &&
	       flow->rcv_acked == flow->rcv_nxt &&
	       (flow->rcv_edge - flow->rcv_nxt) >> flow->rcv_scale;
}

void tcp_consider_window_update(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint32_t offered = flow->rcv_edge - flow->rcv_nxt, possible;

	/*
	 * The threshold is below half, because the handshake offers half of the default buffer, and
	 * that needs no update.
	 */
	if (likely(offered > flow->rcv_buffer / 3) || flow_has(flow, FLOW_FIN_RECEIVED) ||
	    window_must_stay(flow))
		return;
	possible = possible_edge(ctx) - flow->rcv_nxt;
	if (possible && possible >> flow->rcv_scale >= 2 * (offered >> flow->rcv_scale))
		flow->flags |= FLOW_ACK_NOW;
}

static bool has_sacks_to_send(const struct flow *flow)
{
	return flow_has(flow, FLOW_SACK) && flow_has(flow, FLOW_GAPS | FLOW_DUPLICATE);
}

/*
 * Adds SACK blocks and ECN bits. SACK blocks go only on pure ACKs, where they take no room from the
 * payload.
 */
static void add_signals(struct flow_ctx *ctx, struct segment *segment)
{
	struct flow *flow = ctx->flow;

	if (!segment->length && has_sacks_to_send(flow))
		gaps_describe(flow, flow_ctx_losses(ctx)->beyond, segment);
	if (!segment->length || !flow_has(flow, FLOW_SACK))
		flow->flags &= ~FLOW_DUPLICATE;
	/* Retransmissions are not ECN-capable (RFC 3168, section 6.1.5). */
	if (flow_has(flow, FLOW_ECT) && segment->length && segment->seq == flow->snd_nxt) {
		segment->tos |= ECN_CAPABLE;
		segment->flags |= flow_has(flow, FLOW_SEND_CWR) ? SEG_CWR : 0;
		flow->flags &= ~FLOW_SEND_CWR;
	}
}

/*
 * Writes the frame, and its checksum unless the NIC will. Returns the frame's length, or 0 if the
 * send stream is corrupt.
 */
static uint32_t write_frame(struct flow_ctx *ctx, uint8_t *frame, struct segment *segment,
			    uint32_t *cursor)
{
	struct chunk_store *store = &ctx->arena->store;
	const struct mac *mac = &ctx->engine->shm->interfaces[segment->interface].mac;
	bool offload = ctx->engine->checksum_offload;
	uint32_t part = segment->length, headers;

	segment->payload = part ? stream_seek(store, cursor, segment->seq, &part) : frame;
	if (likely(!offload && segment->payload && part == segment->length))
		return wire_write_frame(frame, mac, segment);
	headers = wire_write_headers(frame, mac, segment);
	if (unlikely(!stream_read(store, cursor, segment->seq, frame + headers, segment->length)))
		return 0;
	if (!offload)
		wire_finish_checksum(frame);
	return headers + segment->length;
}

FLATTEN NOINLINE bool tcp_emit(struct flow_ctx *ctx, uint32_t seq, uint32_t *cursor,
			       uint32_t length, uint8_t flags)
{
	struct engine *engine = ctx->engine;
	struct flow *flow = ctx->flow;
	struct tx_frame *frame = tx_reserve(engine, frame_length(flow, length));
	struct segment segment;
	uint32_t edge = possible_edge(ctx);

	if (unlikely(!frame)) {
		flow_ctx_join_tx_backlog(ctx);
		return false;
	}
	if (seq_after(edge, flow->rcv_edge) && !window_must_stay(flow))
		flow->rcv_edge = edge;
	flow_header(flow, engine->now, &segment);
	segment.seq = seq;
	segment.flags |= flags;
	segment.length = length;
	if (unlikely(flow_has(flow, FLOW_GAPS | FLOW_DUPLICATE | FLOW_ECN)))
		add_signals(ctx, &segment);
	frame->length = write_frame(ctx, frame->bytes, &segment, cursor);
	if (unlikely(!frame->length)) {
		flow_ctx_fail(ctx, FLOW_FAULT);
		return false;
	}
	frame->partial_checksum = engine->checksum_offload;
	frame->interface = flow->interface;
	frame->program = flow->program;
	engine->tx.count++;

	flow->rcv_acked = flow->rcv_nxt;
	flow->flags &= ~(FLOW_ACK_PENDING | FLOW_ACK_AGED |
			 (length && has_sacks_to_send(flow) ? 0 : FLOW_ACK_NOW));
	if (unlikely(flow_has(flow, FLOW_PACED)) && length)
		pacing_charge(ctx, length);
	if (flags & SEG_FIN)
		flow->flags |= FLOW_FIN_SENT | FLOW_FIN_IN_FLIGHT;
	return true;
}

void tcp_send_ack(struct flow_ctx *ctx)
{
	ctx->flow->flags |= FLOW_ACK_NOW;
	tcp_emit(ctx, flow_wire_seq(ctx->flow), &ctx->flow->nxt_chunk, 0, 0);
}

void tcp_acknowledge(struct flow_ctx *ctx)
{
	struct engine *engine = ctx->engine;
	struct flow *flow = ctx->flow;

	/*
	 * Acknowledge at least every second segment (RFC 5681, section 4.2), and at once when the
	 * peer is about to run out of window.
	 */
	if (flow_has(flow, FLOW_ACK_NOW) || flow->rcv_nxt - flow->rcv_acked > flow->mss ||
	    flow->rcv_edge - flow->rcv_nxt < flow->mss || !flow_ctx_at_tick(ctx)) {
		if (engine->behind && flow_ctx_hold(ctx))
			flow->flags |= FLOW_ACK_NOW;
		else
			tcp_send_ack(ctx);
	}
}
