/* The producer's side of a receive stream (common/abi/stream.h). */
#include "fastpath/engine/tcp/flow_ctx.h"

/* Any busy flow's buffer may grow to this size. A larger one needs a path that is long enough. */
#define USUAL_BUFFER_MAX (4 * MIB)
#define ROUND_TRIPS_PER_BUFFER 8

/* Up to this many flows keep their small chunk while idle. Beyond it they are asked for it. */
#define IDLE_CHUNKS 512u
#define SWEEP_STEPS 4

#define PREFETCH_DISTANCE (4 * KIB)

static bool is_drained(const struct flow *flow, uint32_t consumed)
{
	return consumed == flow->rcv_nxt && !flow_has(flow, FLOW_GAPS);
}

static uint32_t chunk_end(const struct ledger *ledger, uint32_t id)
{
	return ledger->chunks[id].start + chunk_capacity(id);
}

NOINLINE static void drop_chain(struct visit *visit, struct flow *flow)
{
	uint32_t head = flow->rx_head;

	flow->rx_head = flow->rx_tail = 0;
	ledger_free(visit->ledger, visit->arena, head, 0, LOCK_FAST);
}

/* Each of the next few steps of the sweep is one cache miss further from its chunk. */
static void prefetch_sweep(const struct visit *visit, uint32_t touched)
{
	const struct ledger *ledger = visit->ledger;
	const struct flow *flows = visit->engine->core->flows;
	uint32_t near = 1 + (ledger->sweep_hand + 2) % touched;
	uint32_t far = 1 + (ledger->sweep_hand + 5) % touched;
	const struct flow *owner = &flows[ledger->chunks[far].flow];

	__builtin_prefetch(owner, 1);
	__builtin_prefetch(&owner->rx_head, 1);
	owner = &flows[ledger->chunks[near].flow];
	__builtin_prefetch(&visit->arena->endpoints[owner->endpoint % MAX_ENDPOINTS].rx_consumed);
	__builtin_prefetch(visit->arena->store.bytes + chunk_offset(near), 1);
}

/* Looks for an idle flow's small chunk before the pool grows. */
static void sweep(struct visit *visit)
{
	struct ledger *ledger = visit->ledger;
	struct chunk_pool *small = &ledger->classes[false].pool;
	uint32_t end = load_relaxed(&small->end);

	/* Chunk 0 is never used. */
	for (int step = 0;
	     step < SWEEP_STEPS && end > IDLE_CHUNKS && load_relaxed(&small->used) >= end - 1;
	     step++) {
		uint32_t id = 1 + ledger->sweep_hand++ % (end - 1);
		struct flow *owner = &visit->engine->core->flows[ledger->chunks[id].flow];

		prefetch_sweep(visit, end - 1);
		if (!spin_trylock(&owner->lock, LOCK_FAST))
			continue;
		if (flow_has(owner, FLOW_ACTIVE) && owner->program == visit->flow->program &&
		    owner->rx_head == id &&
		    is_drained(owner,
			       load_acquire(&visit->arena->endpoints[owner->endpoint].rx_consumed)))
			drop_chain(visit, owner);
		spin_unlock(&owner->lock);
	}
}

static void place(struct visit *visit, uint32_t id, uint32_t start)
{
	visit->ledger->chunks[id].start = start;
	chunk_describe(&visit->arena->store, id, start);
}

NOINLINE static uint32_t new_chunk(struct visit *visit, bool large)
{
	if (!large)
		sweep(visit);
	if (unlikely(ledger_is_nearly_full(visit->ledger, large)) &&
	    !atomic_exchange(&visit->engine->core->pool_is_nearly_full, true))
		visit_alert(visit, URGENT);
	return ledger_take(visit->ledger, visit->arena, large,
			   flow_id(visit->engine->core, visit->flow), LOCK_FAST);
}

static bool holds_one_small_chunk(const struct visit *visit)
{
	uint32_t head = visit->flow->rx_head;

	return head && !chunk_is_large(head) && !visit->ledger->chunks[head].next;
}

/*
 * A chunk that the program has borrowed cannot be used again from its start, so the stream goes on
 * in it. An idle flow would keep it for good, and so only a few may.
 */
static bool goes_on_in_loan(struct visit *visit)
{
	const struct ledger *ledger = visit->ledger;

	return unlikely(chunk_is_large(visit->flow->rx_tail)) &&
	       ledger_large_in_flows(ledger) < LARGE_CHUNKS / 16 &&
	       chunk_is_lent(visit->arena, visit->flow->rx_tail);
}

/* Begins a new chain at rcv_nxt, in the same chunk as before if possible. */
static bool restart(struct visit *visit, uint32_t wanted)
{
	struct flow *flow = visit->flow;

	if (unlikely(wanted > SMALL_CHUNK || !holds_one_small_chunk(visit))) {
		if (flow->rx_head)
			drop_chain(visit, flow);
		flow->rx_head = flow->rx_tail = new_chunk(visit, wanted > SMALL_CHUNK);
		if (!flow->rx_head)
			return false;
	}
	place(visit, flow->rx_head, flow->rcv_nxt);
	stream_restart(&visit->endpoint->rx, flow->rx_head);
	return true;
}

static uint32_t next_chunk(struct visit *visit, uint32_t id)
{
	struct ledger *ledger = visit->ledger;
	uint32_t next = ledger->chunks[id].next;

	if (next)
		return next;
	next = new_chunk(visit, true);
	if (next) {
		place(visit, next, chunk_end(ledger, id));
		store_relaxed(&visit->arena->store.chunks[id].next, next);
		ledger->chunks[id].next = next;
	}
	return next;
}

/* Chunks come back from a loan cold. The processor's own prefetch stops at each page. */
void recvq_prefetch(const struct visit *visit, const uint8_t *end, uint32_t stored, uint32_t room)
{
	if (likely(!ledger_parked(visit->ledger)))
		return;
	for (uint32_t at = PREFETCH_DISTANCE - min_of(stored, PREFETCH_DISTANCE);
	     at < min_of(PREFETCH_DISTANCE, room); at += CACHE_LINE)
		__builtin_prefetch(end + at, 1);
}

uint8_t *recvq_end(const struct visit *visit, uint32_t *room)
{
	uint32_t id = visit->flow->rx_tail;

	*room = chunk_end(visit->ledger, id) - visit->flow->rcv_nxt;
	return visit->arena->store.bytes + chunk_offset(id) + chunk_capacity(id) - *room;
}

bool recvq_has_arrived(struct visit *visit)
{
	/* The signal handler of pool_guard.c may have run during the copy. */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(!load_relaxed(&visit->ledger->pool_file_lost)))
		return true;
	visit_fail(visit, FLOW_FAULT);
	return false;
}

bool recvq_store(struct visit *visit, uint32_t position, const uint8_t *bytes, uint32_t length)
{
	struct flow *flow = visit->flow;

	if (((is_drained(flow, visit->rx_consumed) && !goes_on_in_loan(visit)) ||
	     unlikely(!flow->rx_head)) &&
	    !restart(visit, position + length - flow->rcv_nxt))
		return false;
	for (uint32_t id = flow->rx_tail; id; id = next_chunk(visit, id)) {
		uint32_t skip = position - visit->ledger->chunks[id].start, part;
		uint8_t *to;

		if (skip >= chunk_capacity(id))
			continue;
		part = min_of(length, chunk_capacity(id) - skip);
		to = visit->arena->store.bytes + chunk_offset(id) + skip;
		memcpy(to, bytes, part);
		if (unlikely(chunk_is_large(id))) {
			if (id >= FIRST_PERSISTENT && !recvq_has_arrived(visit))
				return false;
			recvq_prefetch(visit, to + part, part, LARGE_CHUNK - skip - part);
		}
		if (part == length)
			return true;
		bytes += part;
		position += part;
		length -= part;
	}
	return false;
}

/* Only a flow whose reader keeps up earns more, so stalled ones cannot take the pool. */
static void grow_buffer(struct visit *visit)
{
	struct flow *flow = visit->flow;
	uint32_t now = (uint32_t)visit->engine->now, most;
	bool long_path = (now - flow->grown_time) / ROUND_TRIPS_PER_BUFFER < flow->srtt;

	if (flow_has(flow, FLOW_FIXED_BUFFER) ||
	    visit->rx_consumed - flow->grown_at < flow->rcv_buffer)
		return;
	flow->grown_at = visit->rx_consumed;
	flow->grown_time = now;
	most = load_relaxed(&visit->engine->core->receive_buffer_max);
	if (flow->rcv_buffer >= most ||
	    ledger_used(visit->ledger, CLASS_LARGE) >= LARGE_CHUNKS / 2 ||
	    (flow->rcv_buffer >= USUAL_BUFFER_MAX && !long_path))
		return;
	flow->rcv_buffer = min_of(2 * flow->rcv_buffer, most);
	store_relaxed(&visit->endpoint->receive_buffer, flow->rcv_buffer);
}

void recvq_advance(struct visit *visit, uint32_t position)
{
	struct flow *flow = visit->flow;

	visit_count(visit, rx_bytes, position - flow->rcv_nxt);
	/* The slow path keeps the totals, and must not miss a wrap. */
	if (unlikely((position ^ flow->rcv_nxt) >> 30))
		visit_alert(visit, SOON);
	/* recvq_reclaim() has no work for a flow whose reader takes each segment as it comes. */
	if (unlikely((position ^ flow->rcv_nxt) >= LARGE_CHUNK))
		grow_buffer(visit);
	flow->rcv_nxt = position;
	while (seq_after(position, chunk_end(visit->ledger, flow->rx_tail)))
		flow->rx_tail = visit->ledger->chunks[flow->rx_tail].next;
	store_relaxed(&visit->endpoint->received_at_ms,
		      (uint32_t)(visit->engine->now / MILLISECOND));
	/* Publishes the bytes and their chunks. Pairs with the acquire in the shim's receive. */
	store_release(&visit->endpoint->rx.written, position);
	visit->notify = true;
}

void recvq_reclaim(struct visit *visit)
{
	struct flow *flow = visit->flow;
	struct ledger *ledger = visit->ledger;
	uint32_t head = flow->rx_head;

	if (!head || holds_one_small_chunk(visit))
		return;
	grow_buffer(visit);
	if (is_drained(flow, visit->rx_consumed) && !goes_on_in_loan(visit)) {
		drop_chain(visit, flow);
		return;
	}
	while (flow->rx_head != flow->rx_tail &&
	       seq_after(visit->rx_consumed, chunk_end(ledger, flow->rx_head)))
		flow->rx_head = ledger->chunks[flow->rx_head].next;
	if (flow->rx_head != head)
		ledger_free(ledger, visit->arena, head, flow->rx_head, LOCK_FAST);
}

uint32_t recvq_space(const struct visit *visit)
{
	uint32_t unread = visit->flow->rcv_nxt - visit->rx_consumed;

	return visit->flow->rcv_buffer - min_of(unread, visit->flow->rcv_buffer);
}
