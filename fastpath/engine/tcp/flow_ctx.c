#include "fastpath/engine/tcp/flow_ctx.h"

#define MOST_HELD_SEGMENTS 32u

bool visit_begin(struct visit *visit, struct engine *engine, struct flow *flow)
{
	struct tenant *tenant = &engine->tenants[flow->program];

	if (unlikely(!flow_has(flow, FLOW_ACTIVE)))
		goto unlock;
	/* acceld sends the arena before it makes the first flow, but we may not have read it. */
	if (unlikely(!tenant->arena))
		engine->io->catch_up(engine);
	if (unlikely(!tenant->arena))
		goto unlock;

	visit->engine = engine;
	visit->flow = flow;
	visit->arena = tenant->arena;
	visit->endpoint = &tenant->arena->endpoints[flow->endpoint];
	visit->ledger = &engine->core->ledgers[flow->program];
	visit->accepted = NULL;
	visit->notify = false;
	/* Pairs with the shim's release once it has copied the bytes out. */
	visit->rx_consumed = load_acquire(&visit->endpoint->rx_consumed);
	if (likely(flow->rcv_nxt - visit->rx_consumed <= STREAM_MAX))
		return true;
	visit_fail(visit, FLOW_FAULT);
unlock:
	spin_unlock(&flow->lock);
	return false;
}

/* The shim kicks the flow after asking, so a request that this misses is seen next time. */
static void grant_space(struct visit *visit)
{
	struct endpoint *endpoint = visit->endpoint;
	uint32_t requests = load_acquire(&endpoint->requests);

	if (likely(!(requests & (REQUEST_SPACE | REQUEST_TRACK_SENT))))
		return;
	if (requests & REQUEST_TRACK_SENT) {
		store_release(&endpoint->tx_sent, visit->flow->snd_nxt);
		if (!(requests & REQUEST_SPACE) ||
		    seq_before(visit->flow->snd_nxt, load_relaxed(&endpoint->sent_at)))
			return;
	}
	if (seq_before(visit->flow->snd_una, load_relaxed(&endpoint->space_at)))
		return;
	atomic_fetch_and(&endpoint->requests, ~REQUEST_SPACE);
	atomic_fetch_add(&endpoint->space_grants, 1);
	visit->notify = true;
}

void visit_end(struct visit *visit)
{
	struct flow *flow = visit->flow;

	grant_space(visit);
	if (visit->notify) {
		flow->flags &= ~FLOW_UNANNOUNCED;
		if (unlikely(flow_has(flow, FLOW_AWAITED))) {
			flow->flags &= ~FLOW_AWAITED;
			visit_alert(visit, URGENT);
		}
		/* It will probably answer, and then need not ring. */
		engine_poll_program(visit->engine, flow->program);
		/* On Linux's loopback the event is there as soon as the bytes are. */
		if (flow_has(flow, FLOW_LOCAL))
			engine_notify_now(visit->engine, flow->program, flow->endpoint);
		else
			engine_notify(visit->engine, flow->program, flow->endpoint);
	}
	spin_unlock(&flow->lock);
}

void visit_alert(struct visit *visit, enum urgency urgency)
{
	struct engine *engine = visit->engine;

	bitset_add(&engine->core->attention, flow_id(engine->core, visit->flow));
	engine->slow_path_needed = max_of(engine->slow_path_needed, urgency);
}

void visit_fail(struct visit *visit, enum flow_flag why)
{
	visit->flow->flags = (visit->flow->flags & ~FLOW_ACTIVE) | why;
	visit_alert(visit, URGENT);
}

void visit_again(struct visit *visit)
{
	struct engine *engine = visit->engine;

	bitset_add(&engine->kicks, flow_id(engine->core, visit->flow));
}

bool visit_hold(struct visit *visit)
{
	struct engine *engine = visit->engine;
	const struct flow *flow = visit->flow;

	/* ECN's echoes, and the acknowledgement of a long run of data, must not wait. */
	if (engine->held_count == MAX_HELD || flow_has(flow, FLOW_ECN) ||
	    flow->rcv_nxt - flow->rcv_acked >= MOST_HELD_SEGMENTS * flow->mss)
		return false;
	engine->held[engine->held_count++] = flow_id(engine->core, flow);
	return true;
}

bool visit_at_tick(struct visit *visit)
{
	struct engine *engine = visit->engine;

	if (flow_has(visit->flow, FLOW_ACK_LISTED))
		return true;
	if (engine->delayed_count == MAX_FLOWS)
		return false;
	visit->flow->flags |= FLOW_ACK_LISTED;
	if (!engine->delayed_count)
		engine->next_ack_tick = engine->now + ACK_TICK;
	engine->delayed[engine->delayed_count++] = flow_id(engine->core, visit->flow);
	return true;
}

void visit_in_turn(struct visit *visit)
{
	struct engine *engine = visit->engine;
	uint32_t id = flow_id(engine->core, visit->flow);

	if (engine->next_waiting[id])
		return;
	if (engine->first_waiting)
		engine->next_waiting[engine->last_waiting] = id;
	else
		engine->first_waiting = id;
	engine->next_waiting[id] = engine->last_waiting = id;
}

uint32_t engine_next_turn(struct engine *engine)
{
	uint32_t id = engine->first_waiting;

	engine->first_waiting = id == engine->last_waiting ? 0 : engine->next_waiting[id];
	engine->next_waiting[id] = 0;
	return id;
}

void visit_later(struct visit *visit, uint32_t delay)
{
	struct engine *engine = visit->engine;

	wheel_add(&engine->wheel, flow_id(engine->core, visit->flow), engine->now,
		  engine->now + delay);
}
