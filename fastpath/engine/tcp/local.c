/*
 * Connections inside this host. Bytes go straight from one end's send stream to the other's receive
 * stream, and count as acknowledged at once. Only flow control is left of TCP.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

/* The most bytes that one flow copies before the other flows are served. */
#define BYTE_BUDGET (256 * KIB)

static void copy_across(struct flow_ctx *from, struct flow_ctx *to, uint32_t length)
{
	struct flow *flow = from->flow;

	while (length && flow_has(flow, FLOW_ACTIVE)) {
		uint32_t part = length, cursor = flow->nxt_chunk;
		const uint8_t *bytes =
			stream_seek(&from->arena->store, &cursor, flow->snd_nxt, &part);

		if (unlikely(!bytes)) {
			flow_ctx_fail(from, FLOW_FAULT);
			return;
		}
		/* The slow path's timer will kick the flow to try again. */
		if (unlikely(!recvq_store(to, to->flow->rcv_nxt, bytes, part))) {
			stat_add(from->engine->stats, dropped_no_buffer, 1);
			return;
		}
		recvq_advance(to, to->flow->rcv_nxt + part);
		flow_ctx_count(from, tx_bytes, part);
		flow->nxt_chunk = cursor;
		flow->snd_nxt += part;
		sendq_release(from, flow->snd_nxt);
		length -= part;
	}
}

/* @to is NULL when the other end is gone. */
static void transfer(struct flow_ctx *from, struct flow_ctx *to)
{
	struct flow *flow = from->flow;
	uint32_t length = sendq_ready(flow);

	if (!flow_has(flow, FLOW_ACTIVE) || (to && !flow_has(to->flow, FLOW_ACTIVE)))
		return;
	if (length && (!to || flow_has(to->flow, FLOW_NO_READER))) {
		flow_ctx_fail(to ? to : from, FLOW_WANTS_RESET);
		return;
	}
	if (length) {
		length = min_of(length, recvq_space(to));
		if (length > BYTE_BUDGET) {
			length = BYTE_BUDGET;
			flow_ctx_again(from);
		}
		if (unlikely((flow->flags | to->flow->flags) & (FLOW_RATE_LIMITED | FLOW_CAPPED)))
			length = quota_take_local(from, to, length);
		copy_across(from, to, length);
	}
	if (unlikely((flow->flags & (FLOW_FIN_QUEUED | FLOW_FIN_SENT)) == FLOW_FIN_QUEUED) &&
	    flow->snd_nxt == flow->snd_end) {
		flow->flags |= FLOW_FIN_SENT;
		if (to)
			tcp_accept_fin(to);
		tcp_fin_acked(from);
	}
	sendq_watch(from);
}

void local_exchange(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow, *other = &ctx->engine->shm->flows[flow->peer];
	struct flow_ctx peer;

	if (!flow->peer) {
		transfer(ctx, NULL);
	} else if (!flow_trylock(other, LOCK_FAST)) {
		/*
		 * Try again in the next round. Waiting could deadlock with a thread that locked the
		 * other end first.
		 */
		flow_ctx_again(ctx);
		return;
	} else if (flow_ctx_begin(&peer, ctx->engine, other)) {
		recvq_reclaim(&peer);
		/*
		 * The other end no longer reads, so our bytes will cause a reset. Deliver its last
		 * bytes and its FIN first.
		 */
		if (unlikely(flow_has(other, FLOW_NO_READER) ||
			     load_relaxed(&peer.endpoint->requests) & REQUEST_SHUT_READ)) {
			sendq_refresh(&peer);
			transfer(&peer, ctx);
		}
		transfer(ctx, &peer);
		transfer(&peer, ctx);
		flow_ctx_end(&peer);
	}
	if (unlikely(flow_has(flow, FLOW_ABORTING)))
		flow_ctx_fail(ctx, FLOW_WANTS_RESET);
}
