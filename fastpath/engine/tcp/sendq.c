/* The consumer's side of a send stream (common/abi/stream.h). */
#include "fastpath/engine/tcp/flow_ctx.h"

static bool refresh_end(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	struct stream *tx = &ctx->endpoint->tx;
	/* Pairs with the release in the shim's send. */
	uint32_t end = load_acquire(&tx->written);
	uint16_t epoch;

	if (end == flow->snd_end)
		return true;
	if (unlikely(seq_before(end, flow->snd_end) || end - flow->snd_una > STREAM_MAX))
		return false;
	epoch = (uint16_t)load_relaxed(&tx->epoch);
	if (epoch != flow->tx_epoch) {
		flow->una_chunk = flow->nxt_chunk = load_relaxed(&tx->first);
		flow->tx_epoch = epoch;
	}
	if (flow->snd_una == flow->snd_end) {
		window_on_resuming(ctx);
		flow->timer_start = (uint32_t)ctx->engine->now;
	}
	flow->snd_end = end;
	return true;
}

void sendq_refresh(struct flow_ctx *ctx)
{
	const uint32_t both = REQUEST_SHUT_READ | REQUEST_SHUT_WRITE;
	struct flow *flow = ctx->flow;
	/*
	 * Read the requests before the stream's end: once a shutdown shows here, that end is final.
	 */
	uint32_t requests = load_acquire(&ctx->endpoint->requests);

	if (unlikely((requests & both) == both))
		flow->flags |= FLOW_NO_READER;
	if (unlikely(flow_has(flow, FLOW_FIN_QUEUED)))
		return;
	if (unlikely(!refresh_end(ctx))) {
		flow_ctx_fail(ctx, FLOW_FAULT);
		return;
	}
	flow->flags &= ~FLOW_CORKED;
	if (unlikely(requests & REQUEST_SHUT_WRITE || flow_has(flow, FLOW_CLOSED))) {
		flow->flags |=
			FLOW_FIN_QUEUED | (flow_has(flow, FLOW_FIN_RECEIVED) ? 0 : FLOW_FIN_FIRST);
		if (flow->snd_una == flow->snd_end)
			flow->timer_start = (uint32_t)ctx->engine->now;
	} else if (unlikely(requests & REQUEST_CORK) && !flow_has(flow, FLOW_PUSH) &&
		   !endpoint_has_pushed(ctx->endpoint, flow->snd_nxt, flow->snd_end)) {
		flow->flags |= FLOW_CORKED;
	}
	flow->flags &= ~FLOW_PUSH;
}

uint32_t sendq_ready(const struct flow *flow)
{
	uint32_t unsent = flow->snd_end - flow->snd_nxt;

	if (unlikely(flow_has(flow, FLOW_CORKED)))
		return unsent - unsent % flow->mss;
	return unsent;
}

void sendq_release(struct flow_ctx *ctx, uint32_t position)
{
	struct flow *flow = ctx->flow;
	uint32_t one = 1;

	if (likely(position == flow->snd_nxt)) {
		flow->una_chunk = flow->nxt_chunk;
	} else if (!stream_seek(&ctx->arena->store, &flow->una_chunk, position - 1, &one)) {
		flow_ctx_fail(ctx, FLOW_FAULT);
		return;
	}
	flow->snd_una = position;
	flow->timer_start = (uint32_t)ctx->engine->now;
	store_relaxed(&ctx->endpoint->acked_at_ms, (uint32_t)(ctx->engine->now / MILLISECOND));
	/* We have finished reading these bytes. Pairs with the acquire in the shim's send. */
	store_release(&ctx->endpoint->tx_consumed, position);
}

void sendq_watch(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;

	if (likely(flow_has(flow, FLOW_WATCHED)) || !flow_is_sending(flow))
		return;
	flow->flags |= FLOW_WATCHED;
	flow_ctx_alert(ctx, SOON);
}
