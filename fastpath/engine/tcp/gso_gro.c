/*
 * Segmentation and coalescing in software. One segment takes the full path, and those behind it
 * that would change nothing but the stream's position follow as a train (common/wire/gso.h).
 */
#include "common/wire/gso.h"
#include "fastpath/engine/tcp/flow_ctx.h"

/* With any of these, each segment needs a decision of its own. */
#define NO_TRAIN_OUT                                                                             \
	(FLOW_SCOREBOARD | FLOW_PACED | FLOW_REPORTING | FLOW_ECN | FLOW_GAPS | FLOW_DUPLICATE | \
	 FLOW_RATIONED)
#define NO_TRAIN_IN (FLOW_GAPS | FLOW_FIN_SEEN | FLOW_FIN_RECEIVED)

uint32_t gso_send(struct flow_ctx *ctx, uint32_t most)
{
	struct engine *engine = ctx->engine;
	struct flow *flow = ctx->flow;
	struct tx_frame *frame = &engine->tx.frames[engine->tx.count - 1];
	struct gso_template train;
	uint32_t sent = 0;

	if (flow_has(flow, NO_TRAIN_OUT) ||
	    !gso_template_begin(&train, frame->bytes, frame->length) ||
	    train.seq != flow->snd_nxt || train.length != flow->mss)
		return 0;
	for (; sent < most; sent++) {
		uint32_t part = train.length, cursor = flow->nxt_chunk;
		const uint8_t *payload = stream_seek(&ctx->arena->store, &cursor, train.seq, &part);

		if (unlikely(!payload || part != train.length || !(frame = tx_reserve(engine))))
			break;
		/* The program wrote it a whole send buffer ago. */
		for (uint32_t at = 0; at < train.length; at += CACHE_LINE)
			__builtin_prefetch(payload + train.length + at);
		gso_template_write(&train, frame->bytes, payload, engine->checksum_offload);
		frame->length = train.payload_offset + train.length;
		frame->partial_checksum = engine->checksum_offload;
		frame->program = flow->program;
		engine->tx.count++;
		/* At once, since the frame may leave and this process die before the train ends. */
		flow->nxt_chunk = cursor;
		flow->snd_nxt = train.seq;
	}
	flow->quiet_since = (uint32_t)engine->now;
	flow_ctx_count(ctx, tx_bytes, (uint64_t)sent * train.length);
	return sent;
}

uint32_t gro_receive(struct flow_ctx *ctx, struct segment *lead, const struct rx_frame *frames,
		     uint32_t count)
{
	struct flow *flow = ctx->flow;
	struct gso_template train;
	uint32_t taken = 1, room;
	uint8_t *to;

	if (ctx->accepted != lead || count < 2 || frames[1].length != frames->length ||
	    flow_has(flow, NO_TRAIN_IN) ||
	    !gso_template_begin(&train, frames->bytes, frames->length) ||
	    train.seq != flow->rcv_nxt)
		return 0;
	to = recvq_end(ctx, &room);
	room = min_of(room, flow->rcv_edge - flow->rcv_nxt);
	for (; taken < count && room >= train.length; taken++) {
		if (!gso_template_read(&train, frames[taken].bytes, frames[taken].length,
				       frames[taken].checksum, to))
			break;
		to += train.length;
		room -= train.length;
		recvq_prefetch(ctx, to, train.length, room);
	}
	if (taken == 1 || (unlikely(flow->rx_tail >= FIRST_PERSISTENT) && !recvq_has_arrived(ctx)))
		return 0;
	lead->flags = train.pushed ? SEG_ACK | SEG_PSH : SEG_ACK;
	tcp_accept_in_order(ctx, lead, train.seq);
	stat_add(ctx->engine->stats, rx_coalesced, taken - 1);
	return taken - 1;
}
