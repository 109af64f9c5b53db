/* The producer's side of a receive stream (common/abi/stream.h). */
#include "fastpath/engine/tcp/flow_ctx.h"

/*
 * Any busy flow's buffer may grow to this size. Beyond it, a buffer grows only if it was read
 * within ROUND_TRIPS_PER_BUFFER round trips, as on a long path.
 */
#define USUAL_BUFFER_MAX (4 * MIB)
#define ROUND_TRIPS_PER_BUFFER 8

/*
 * Up to this many flows keep their small chunk while idle. Beyond that, sweep() takes chunks back.
 */
#define IDLE_CHUNKS 512u
#define SWEEP_STEPS 4

#define PREFETCH_DISTANCE (4 * KIB)

static bool is_drained(const struct flow *flow, uint32_t consumed)
{
	return consumed == flow->rcv_nxt && !flow_has(flow, FLOW_GAPS);
}

static uint32_t chunk_end(const struct rx_allocator *rx_allocator, uint32_t id)
{
	return rx_allocator->chunks[id].start + chunk_capacity(id);
}

NOINLINE static void drop_chain(struct flow_ctx *ctx, struct flow *flow)
{
	uint32_t head = flow->rx_head;

	flow->rx_head = flow->rx_tail = 0;
	rx_allocator_free(ctx->rx_allocator, ctx->arena, head, 0, LOCK_FAST);
}

/*
 * Prefetches for later steps of the sweep: the flow of a chunk far ahead, and the endpoint and
 * bytes of a near one, whose flow has been fetched by now.
 */
static void prefetch_sweep(const struct flow_ctx *ctx, uint32_t touched)
{
	const struct rx_allocator *rx_allocator = ctx->rx_allocator;
	const struct flow *flows = ctx->engine->shm->flows;
	uint32_t near = 1 + (rx_allocator->sweep_hand + 2) % touched;
	uint32_t far = 1 + (rx_allocator->sweep_hand + 5) % touched;
	const struct flow *owner = &flows[rx_allocator->chunks[far].flow];

	__builtin_prefetch(owner, 1);
	__builtin_prefetch(&owner->rx_head, 1);
	owner = &flows[rx_allocator->chunks[near].flow];
	__builtin_prefetch(&ctx->arena->endpoints[owner->endpoint % MAX_ENDPOINTS].rx_consumed);
	__builtin_prefetch(ctx->arena->store.bytes + chunk_offset(near), 1);
}

/* Takes back small chunks from idle flows, so that the chunk pool need not grow. */
static void sweep(struct flow_ctx *ctx)
{
	struct rx_allocator *rx_allocator = ctx->rx_allocator;
	struct chunk_pool *small = &rx_allocator->classes[false].pool;
	uint32_t end = load_relaxed(&small->end);

	/* Chunk 0 is never used. */
	for (int step = 0;
	     step < SWEEP_STEPS && end > IDLE_CHUNKS && load_relaxed(&small->used) >= end - 1;
	     step++) {
		uint32_t id = 1 + rx_allocator->sweep_hand++ % (end - 1);
		struct flow *owner = &ctx->engine->shm->flows[rx_allocator->chunks[id].flow];

		prefetch_sweep(ctx, end - 1);
		if (!flow_trylock(owner, LOCK_FAST))
			continue;
		if (flow_has(owner, FLOW_ACTIVE) && owner->program == ctx->flow->program &&
		    owner->rx_head == id &&
		    is_drained(owner,
			       load_acquire(&ctx->arena->endpoints[owner->endpoint].rx_consumed)))
			drop_chain(ctx, owner);
		flow_unlock(owner);
	}
}

static void place(struct flow_ctx *ctx, uint32_t id, uint32_t start)
{
	ctx->rx_allocator->chunks[id].start = start;
	chunk_describe(&ctx->arena->store, id, start);
}

NOINLINE static uint32_t new_chunk(struct flow_ctx *ctx, bool large)
{
	if (!large)
		sweep(ctx);
	if (unlikely(rx_allocator_is_nearly_full(ctx->rx_allocator, large)) &&
	    !atomic_exchange(&ctx->engine->shm->pool_is_nearly_full, true))
		flow_ctx_alert(ctx, URGENT);
	return rx_allocator_take(ctx->rx_allocator, ctx->arena, large,
				 flow_id(ctx->engine->shm, ctx->flow), LOCK_FAST);
}

static bool holds_one_small_chunk(const struct flow_ctx *ctx)
{
	uint32_t head = ctx->flow->rx_head;

	return head && !chunk_is_large(head) && !ctx->rx_allocator->chunks[head].next;
}

/*
 * Whether the stream should continue in its current chunk although the program has read it all. A
 * chunk that the program has borrowed cannot be reused from its start, but its rest can be filled.
 * An idle flow would then keep the chunk for good, so this is allowed only while flows hold few
 * large chunks.
 */
static bool goes_on_in_loan(struct flow_ctx *ctx)
{
	const struct rx_allocator *rx_allocator = ctx->rx_allocator;

	return unlikely(chunk_is_large(ctx->flow->rx_tail)) &&
	       rx_allocator_large_in_flows(rx_allocator) < LARGE_CHUNKS / 16 &&
	       chunk_is_lent(ctx->arena, ctx->flow->rx_tail);
}

/* Begins a new chain at rcv_nxt, in the same chunk as before if possible. */
static bool restart(struct flow_ctx *ctx, uint32_t wanted)
{
	struct flow *flow = ctx->flow;

	if (unlikely(wanted > SMALL_CHUNK || !holds_one_small_chunk(ctx))) {
		if (flow->rx_head)
			drop_chain(ctx, flow);
		flow->rx_head = flow->rx_tail = new_chunk(ctx, wanted > SMALL_CHUNK);
		if (!flow->rx_head)
			return false;
	}
	place(ctx, flow->rx_head, flow->rcv_nxt);
	stream_restart(&ctx->endpoint->rx, flow->rx_head);
	return true;
}

static uint32_t next_chunk(struct flow_ctx *ctx, uint32_t id)
{
	struct rx_allocator *rx_allocator = ctx->rx_allocator;
	uint32_t next = rx_allocator->chunks[id].next;

	if (next)
		return next;
	next = new_chunk(ctx, true);
	if (next) {
		place(ctx, next, chunk_end(rx_allocator, id));
		store_relaxed(&ctx->arena->store.chunks[id].next, next);
		rx_allocator->chunks[id].next = next;
	}
	return next;
}

/*
 * Only needed while chunks are on loan, since those have left the cache when they come back. The
 * CPU's own prefetcher stops at each page boundary.
 */
void recvq_prefetch(const struct flow_ctx *ctx, const uint8_t *end, uint32_t stored, uint32_t room)
{
	if (likely(!rx_allocator_parked(ctx->rx_allocator)))
		return;
	for (uint32_t at = PREFETCH_DISTANCE - min_of(stored, PREFETCH_DISTANCE);
	     at < min_of(PREFETCH_DISTANCE, room); at += CACHE_LINE)
		__builtin_prefetch(end + at, 1);
}

uint8_t *recvq_end(const struct flow_ctx *ctx, uint32_t *room)
{
	uint32_t id = ctx->flow->rx_tail;

	*room = chunk_end(ctx->rx_allocator, id) - ctx->flow->rcv_nxt;
	return ctx->arena->store.bytes + chunk_offset(id) + chunk_capacity(id) - *room;
}

bool recvq_has_arrived(struct flow_ctx *ctx)
{
	/* The signal handler of pool_guard.c may have run during the copy. */
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(!load_relaxed(&ctx->rx_allocator->pool_file_lost)))
		return true;
	flow_ctx_fail(ctx, FLOW_FAULT);
	return false;
}

bool recvq_store(struct flow_ctx *ctx, uint32_t position, const uint8_t *bytes, uint32_t length)
{
	struct flow *flow = ctx->flow;

	if (((is_drained(flow, ctx->rx_consumed) && !goes_on_in_loan(ctx)) ||
	     unlikely(!flow->rx_head)) &&
	    !restart(ctx, position + length - flow->rcv_nxt))
		return false;
	for (uint32_t id = flow->rx_tail; id; id = next_chunk(ctx, id)) {
		uint32_t skip = position - ctx->rx_allocator->chunks[id].start, part;
		uint8_t *to;

		if (skip >= chunk_capacity(id))
			continue;
		part = min_of(length, chunk_capacity(id) - skip);
		to = ctx->arena->store.bytes + chunk_offset(id) + skip;
		memcpy(to, bytes, part);
		if (unlikely(chunk_is_large(id))) {
			if (id >= FIRST_PERSISTENT && !recvq_has_arrived(ctx))
				return false;
			recvq_prefetch(ctx, to + part, part, LARGE_CHUNK - skip - part);
		}
		if (part == length)
			return true;
		bytes += part;
		position += part;
		length -= part;
	}
	return false;
}

/*
 * Doubles the receive buffer each time the program has read a buffer's worth. A stalled reader's
 * buffer does not grow, so it cannot use up the chunk pool.
 */
static void grow_buffer(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint32_t now = (uint32_t)ctx->engine->now, most;
	bool long_path = (now - flow->grown_time) / ROUND_TRIPS_PER_BUFFER < flow->srtt;

	if (flow_has(flow, FLOW_FIXED_BUFFER) ||
	    ctx->rx_consumed - flow->grown_at < flow->rcv_buffer)
		return;
	flow->grown_at = ctx->rx_consumed;
	flow->grown_time = now;
	most = load_relaxed(&ctx->engine->shm->receive_buffer_max);
	if (flow->rcv_buffer >= most ||
	    rx_allocator_used(ctx->rx_allocator, CLASS_LARGE) >= LARGE_CHUNKS / 2 ||
	    (flow->rcv_buffer >= USUAL_BUFFER_MAX && !long_path))
		return;
	flow->rcv_buffer = min_of(2 * flow->rcv_buffer, most);
	store_relaxed(&ctx->endpoint->receive_buffer, flow->rcv_buffer);
}

void recvq_advance(struct flow_ctx *ctx, uint32_t position)
{
	struct flow *flow = ctx->flow;

	flow_ctx_count(ctx, rx_bytes, position - flow->rcv_nxt);
	/* The slow path keeps 64-bit totals. Alert it every GiB, so that it misses no wrap. */
	if (unlikely((position ^ flow->rcv_nxt) >> 30))
		flow_ctx_alert(ctx, SOON);
	/*
	 * Grow here too: recvq_reclaim() returns early for a flow whose reader takes each segment
	 * as it comes.
	 */
	if (unlikely((position ^ flow->rcv_nxt) >= LARGE_CHUNK))
		grow_buffer(ctx);
	flow->rcv_nxt = position;
	while (seq_after(position, chunk_end(ctx->rx_allocator, flow->rx_tail)))
		flow->rx_tail = ctx->rx_allocator->chunks[flow->rx_tail].next;
	store_relaxed(&ctx->endpoint->received_at_ms, (uint32_t)(ctx->engine->now / MILLISECOND));
	/* Publishes the bytes and their chunks. Pairs with the acquire in the shim's receive. */
	store_release(&ctx->endpoint->rx.written, position);
	ctx->notify = true;
}

void recvq_reclaim(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	struct rx_allocator *rx_allocator = ctx->rx_allocator;
	uint32_t head = flow->rx_head;

	if (!head || holds_one_small_chunk(ctx))
		return;
	grow_buffer(ctx);
	if (is_drained(flow, ctx->rx_consumed) && !goes_on_in_loan(ctx)) {
		drop_chain(ctx, flow);
		return;
	}
	while (flow->rx_head != flow->rx_tail &&
	       seq_after(ctx->rx_consumed, chunk_end(rx_allocator, flow->rx_head)))
		flow->rx_head = rx_allocator->chunks[flow->rx_head].next;
	if (flow->rx_head != head)
		rx_allocator_free(rx_allocator, ctx->arena, head, flow->rx_head, LOCK_FAST);
}

uint32_t recvq_space(const struct flow_ctx *ctx)
{
	uint32_t unread = ctx->flow->rcv_nxt - ctx->rx_consumed;

	return ctx->flow->rcv_buffer - min_of(unread, ctx->flow->rcv_buffer);
}
