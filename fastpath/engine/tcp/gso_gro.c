/*
 * GSO and GRO in software. One segment takes the full path. The segments after it that would change
 * nothing but the stream's position are written from, or matched against, a template of its headers
 * (common/wire/gso.h).
 */
#include "common/wire/gso.h"
#include "fastpath/engine/tcp/flow_ctx.h"

/* With any of these flags, each segment needs a decision of its own. */
#define NO_GSO                                                                                   \
	(FLOW_SCOREBOARD | FLOW_PACED | FLOW_REPORTING | FLOW_ECN | FLOW_GAPS | FLOW_DUPLICATE | \
	 FLOW_RATE_LIMITED)
#define NO_GRO (FLOW_GAPS | FLOW_FIN_SEEN | FLOW_FIN_RECEIVED)

uint32_t gso_send(struct flow_ctx *ctx, uint32_t most)
{
	struct engine *engine = ctx->engine;
	struct flow *flow = ctx->flow;
	struct tx_frame *frame = &engine->tx.frames[engine->tx.count - 1];
	struct gso_template template;
	uint32_t sent = 0;

	if (flow_has(flow, NO_GSO) || !gso_template_begin(&template, frame->bytes, frame->length) ||
	    template.seq != flow->snd_nxt || template.length != flow->mss)
		return 0;
	for (; sent < most; sent++) {
		uint32_t part = template.length, cursor = flow->nxt_chunk;
		const uint8_t *payload =
			stream_seek(&ctx->arena->store, &cursor, template.seq, &part);

		if (unlikely(!payload || part != template.length ||
			     !(frame = tx_reserve(engine, template.payload_offset + part))))
			break;
		/*
		 * Prefetch the next payload. The program wrote it a whole send buffer ago, so it
		 * has left the cache.
		 */
		for (uint32_t at = 0; at < template.length; at += CACHE_LINE)
			__builtin_prefetch(payload + template.length + at);
		gso_template_write(&template, frame->bytes, payload, engine->checksum_offload);
		frame->length = template.payload_offset + template.length;
		frame->partial_checksum = engine->checksum_offload;
		frame->interface = flow->interface;
		frame->program = flow->program;
		engine->tx.count++;
		/*
		 * Update the flow for each frame: the frame may leave, and this process die, before
		 * the loop ends.
		 */
		flow->nxt_chunk = cursor;
		flow->snd_nxt = template.seq;
	}
	flow->quiet_since = (uint32_t)engine->now;
	flow_ctx_count(ctx, tx_bytes, (uint64_t)sent * template.length);
	return sent;
}

uint32_t gro_receive(struct flow_ctx *ctx, struct segment *lead, const struct rx_frame *frames,
		     uint32_t count)
{
	struct flow *flow = ctx->flow;
	struct gso_template template;
	uint32_t taken = 1, room;
	uint8_t *to;

	if (ctx->accepted != lead || count < 2 || frames[1].length != frames->length ||
	    flow_has(flow, NO_GRO) ||
	    !gso_template_begin(&template, frames->bytes, frames->length) ||
	    template.seq != flow->rcv_nxt)
		return 0;
	to = recvq_end(ctx, &room);
	room = min_of(room, flow->rcv_edge - flow->rcv_nxt);
	for (; taken < count && room >= template.length; taken++) {
		if (!gso_template_read(&template, frames[taken].bytes, frames[taken].length,
				       frames[taken].checksum, to))
			break;
		to += template.length;
		room -= template.length;
		recvq_prefetch(ctx, to, template.length, room);
	}
	if (taken == 1 || (unlikely(flow->rx_tail >= FIRST_PERSISTENT) && !recvq_has_arrived(ctx)))
		return 0;
	lead->flags = template.pushed ? SEG_ACK | SEG_PSH : SEG_ACK;
	tcp_accept_in_order(ctx, lead, template.seq);
	stat_add(ctx->engine->stats, rx_coalesced, taken - 1);
	return taken - 1;
}
