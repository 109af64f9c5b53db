/* Begins and ends the work on a flow, and schedules a flow to be served again. */
#include "fastpath/engine/tcp/flow_ctx.h"

#define MOST_HELD_SEGMENTS 32u

bool flow_ctx_begin(struct flow_ctx *ctx, struct engine *engine, struct flow *flow)
{
	struct engine_program *state = &engine->programs[flow->program];

	assert_locked(&flow->lock);
	if (unlikely(!flow_has(flow, FLOW_ACTIVE)))
		goto unlock;
	/*
	 * acceld sends a program's arena before it makes the first flow, but this core may not have
	 * read that message yet.
	 */
	if (unlikely(!state->arena))
		engine->io->catch_up(engine);
	if (unlikely(!state->arena))
		goto unlock;

	ctx->engine = engine;
	ctx->flow = flow;
	ctx->arena = state->arena;
	ctx->endpoint = &state->arena->endpoints[flow->endpoint];
	ctx->rx_allocator = &engine->shm->rx_allocators[flow->program];
	ctx->accepted = NULL;
	ctx->notify = false;
	/* Pairs with the shim's release once it has copied the bytes out. */
	ctx->rx_consumed = load_acquire(&ctx->endpoint->rx_consumed);
	if (likely(flow->rcv_nxt - ctx->rx_consumed <= STREAM_MAX))
		return true;
	flow_ctx_fail(ctx, FLOW_FAULT);
unlock:
	flow_unlock(flow);
	return false;
}

/*
 * Tells a writer that waits for room in the send buffer that there is enough now. The shim kicks
 * the flow after it sets a request, so a request that this call misses is seen by the next.
 */
static void grant_space(struct flow_ctx *ctx)
{
	struct endpoint *endpoint = ctx->endpoint;
	uint32_t requests = load_acquire(&endpoint->requests);

	if (likely(!(requests & (REQUEST_SPACE | REQUEST_TRACK_SENT))))
		return;
	if (requests & REQUEST_TRACK_SENT) {
		store_release(&endpoint->tx_sent, ctx->flow->snd_nxt);
		if (!(requests & REQUEST_SPACE) ||
		    seq_before(ctx->flow->snd_nxt, load_relaxed(&endpoint->sent_at)))
			return;
	}
	if (seq_before(ctx->flow->snd_una, load_relaxed(&endpoint->space_at)))
		return;
	atomic_fetch_and(&endpoint->requests, ~REQUEST_SPACE);
	atomic_fetch_add(&endpoint->space_grants, 1);
	ctx->notify = true;
}

void flow_ctx_end(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;

	grant_space(ctx);
	if (ctx->notify) {
		flow->flags &= ~FLOW_NOTIFY_DELAYED;
		if (unlikely(flow_has(flow, FLOW_AWAITED))) {
			flow->flags &= ~FLOW_AWAITED;
			flow_ctx_alert(ctx, URGENT);
		}
		/*
		 * The program will probably reply. While it is polled it need not ring its
		 * doorbell.
		 */
		engine_poll_program(ctx->engine, flow->program);
		engine_notify(ctx->engine, flow->program, flow->endpoint);
	}
	flow_unlock(flow);
}

void flow_ctx_alert(struct flow_ctx *ctx, enum urgency urgency)
{
	struct engine *engine = ctx->engine;

	bitset_add(&engine->shm->attention, flow_id(engine->shm, ctx->flow));
	engine->slow_path_needed = max_of(engine->slow_path_needed, urgency);
}

void flow_ctx_fail(struct flow_ctx *ctx, enum flow_flag why)
{
	ctx->flow->flags = (ctx->flow->flags & ~FLOW_ACTIVE) | why;
	flow_ctx_alert(ctx, URGENT);
}

void flow_ctx_again(struct flow_ctx *ctx)
{
	struct engine *engine = ctx->engine;

	bitset_add(&engine->kicks, flow_id(engine->shm, ctx->flow));
}

bool flow_ctx_hold(struct flow_ctx *ctx)
{
	struct engine *engine = ctx->engine;
	const struct flow *flow = ctx->flow;

	/* ECN echoes must not wait, and nor must the ACK of many segments. */
	if (engine->held_count == MAX_HELD || flow_has(flow, FLOW_ECN) ||
	    flow->rcv_nxt - flow->rcv_acked >= MOST_HELD_SEGMENTS * flow->mss)
		return false;
	engine->held[engine->held_count++] = flow_id(engine->shm, flow);
	return true;
}

bool flow_ctx_at_tick(struct flow_ctx *ctx)
{
	struct engine *engine = ctx->engine;

	if (flow_has(ctx->flow, FLOW_ACK_LISTED))
		return true;
	if (engine->delayed_count == MAX_FLOWS)
		return false;
	ctx->flow->flags |= FLOW_ACK_LISTED;
	if (!engine->delayed_count)
		engine->next_ack_tick = engine->now + ACK_TICK;
	engine->delayed[engine->delayed_count++] = flow_id(engine->shm, ctx->flow);
	return true;
}

void flow_ctx_join_tx_backlog(struct flow_ctx *ctx)
{
	struct engine *engine = ctx->engine;
	uint32_t id = flow_id(engine->shm, ctx->flow);

	if (engine->tx_backlog_next[id])
		return;
	if (engine->tx_backlog_head)
		engine->tx_backlog_next[engine->tx_backlog_tail] = id;
	else
		engine->tx_backlog_head = id;
	engine->tx_backlog_next[id] = engine->tx_backlog_tail = id;
}

uint32_t tx_backlog_pop(struct engine *engine)
{
	uint32_t id = engine->tx_backlog_head;

	engine->tx_backlog_head = id == engine->tx_backlog_tail ? 0 : engine->tx_backlog_next[id];
	engine->tx_backlog_next[id] = 0;
	return id;
}

void flow_ctx_later(struct flow_ctx *ctx, uint32_t delay)
{
	struct engine *engine = ctx->engine;

	wheel_add(&engine->wheel, flow_id(engine->shm, ctx->flow), engine->now,
		  engine->now + delay);
}
