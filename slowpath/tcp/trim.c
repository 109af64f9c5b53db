/*
 * Gives back the pages of chunks, endpoints and flows that a burst has left unused
 * (common/abi/trim.h).
 *
 * The send pools lie in the arena. So every index that is read from there is checked, each pass has
 * a bound, and no step waits for the program.
 */
#include "slowpath/tcp/conn.h"

/*
 * A chunk pool whose used part is no larger than this is not trimmed, unless its user is short of
 * memory.
 */
#define KEPT_BYTES MIB
/* Endpoints and flows are not trimmed while no more than this many are free. */
#define KEPT_IDS 256u

/* A flow that has sent nothing for this long gives up its page of struct losses. */
#define IDLE_FLOW_TIME (2 * SECOND)
#define LOSSES_PER_STEP 512u
/* With any of these flags, a flow needs its struct losses however long it has been quiet. */
#define NEEDS_LOSSES                                                                      \
	(FLOW_GAPS | FLOW_SCOREBOARD | FLOW_RECOVERING | FLOW_TIMED_OUT | FLOW_IN_DOUBT | \
	 FLOW_FRTO | FLOW_UNDONE)

/* One of a program's four chunk pools, in a form that is the same for sending and receiving. */
struct pool_view {
	struct program *program;
	struct chunk_pool *pool;
	struct rx_allocator *rx_allocator; /* NULL for a send pool */
	bool large;
	uint32_t first_id;
};

static struct pool_view view_of(struct program *program, uint32_t number)
{
	bool large = number % 2;

	if (number < 2)
		return (struct pool_view){ program, &program->rx_allocator->classes[large].pool,
					   program->rx_allocator, large,
					   RX_POOL + first_of_class(large) };
	return (struct pool_view){ program, &program->arena->send_pools[large], NULL, large,
				   TX_POOL + first_of_class(large) };
}

static uint32_t end_of(const struct pool_view *view)
{
	return min_of(atomic_load(&view->pool->end), size_of_class(view->large));
}

static void lock_pool(const struct pool_view *view)
{
	if (view->rx_allocator)
		spin_lock(&view->rx_allocator->lock, RANK_RX_ALLOCATOR, LOCK_SLOW);
}

static void unlock_pool(const struct pool_view *view)
{
	if (view->rx_allocator)
		spin_unlock(&view->rx_allocator->lock);
}

/* After a hand-back, a reader that takes the socket's lock sees STATUS_MOVING and leaves. */
static bool has_no_reader(struct conn *conn)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);

	if (conn->handed_back)
		return !endpoint_is_locked(endpoint);
	return !flow_has(conn->flow, FLOW_GAPS) &&
	       load_acquire(&endpoint->rx_consumed) == conn->flow->rcv_nxt;
}

void trim_receive_chunks(struct conn *conn)
{
	struct program *program = conn->owner.program;
	struct flow *flow = conn->flow;
	uint32_t head;

	flow_lock(flow, LOCK_SLOW);
	head = flow->rx_head;
	if (head && has_no_reader(conn)) {
		flow->rx_head = flow->rx_tail = 0;
		rx_allocator_free(program->rx_allocator, program->arena, head, 0, LOCK_SLOW);
	}
	flow_unlock(flow);
}

/* Whether neither the fast path nor the shim will read any byte of the send chain again. */
static bool has_sent_all(struct program *program, uint32_t id)
{
	struct endpoint *endpoint = &program->arena->endpoints[id];
	uint32_t status = load_acquire(&endpoint->status);
	uint32_t written = load_acquire(&endpoint->tx.written);

	if (!id_owner(&program->endpoints, id))
		return true;
	if (status & STATUS_KERNEL)
		return written == endpoint->moved_tx;
	return status & STATUS_ENDED || written == load_acquire(&endpoint->tx_consumed);
}

/*
 * Takes the send chain from endpoint @id, by the handshake that enum chain_claim describes. Returns
 * whether the endpoint has no chain now.
 */
static bool take_send_chain(struct program *program, uint32_t id)
{
	struct endpoint *endpoint = &program->arena->endpoints[id];
	uint32_t claim = CHAIN_ASKED, chunk;

	if (atomic_load(&endpoint->tx_claim) == CHAIN_TAKEN)
		return true;
	if (!load_relaxed(&endpoint->tx_head))
		return true;
	if (!has_sent_all(program, id))
		return false;
	atomic_store(&endpoint->tx_claim, CHAIN_ASKED);
	if (endpoint_is_locked(endpoint) || !has_sent_all(program, id))
		return false;
	chunk = load_relaxed(&endpoint->tx_head);
	if (!atomic_compare_exchange_strong(&endpoint->tx_claim, &claim, CHAIN_TAKEN))
		return false;
	for (uint32_t step = 0;
	     chunk && step <= STREAM_MAX / SMALL_CHUNK && program->trimming.frees_left; step++) {
		program->trimming.frees_left--;
		chunk = send_chunk_free(program->arena, chunk);
	}
	return true;
}

/*
 * Frees the chain that starts at chunk @id, if its connection is idle. A chunk's recorded owner is
 * only a hint, so check that the owner's chain really starts there.
 */
static void take_back_if_idle(struct stack *stack, const struct pool_view *view, uint32_t id)
{
	struct program *program = view->program;
	struct conn *conn;
	uint32_t owner;

	if (view->rx_allocator) {
		conn = id_owner(&stack->flows, view->rx_allocator->chunks[id].flow);
		if (conn && conn->owner.program == program && conn->flow->rx_head == id)
			trim_receive_chunks(conn);
		return;
	}
	owner = load_relaxed(&program->arena->send_chunk_owners[id - TX_POOL]) % MAX_ENDPOINTS;
	if ((owner <= program->endpoints.highest || program->trimming.reattached) &&
	    load_relaxed(&program->arena->endpoints[owner].tx_head) == id)
		take_send_chain(program, owner);
}

/*
 * Takes the chunks of every connection that is idle at this moment. A busy one just takes another
 * chunk, which is lower in the pool and still has its pages.
 */
static void take_back_idle_chunks(struct stack *stack, const struct pool_view *view)
{
	for (uint32_t first = 0, end = end_of(view); first < end; first += GROUP_CHUNKS) {
		for_each_bit(bit, (uint32_t)load_relaxed(&view->pool->groups[first / GROUP_CHUNKS]))
			take_back_if_idle(stack, view, view->first_id + first + (uint32_t)bit);
	}
}

/*
 * Takes @steps off the warmth of each free chunk. Returns whether any of those has pages. A chunk
 * that is taken meanwhile may lose its new warmth, which only has it freed a little early.
 */
static bool cool_chunks(const struct pool_view *view, uint8_t steps)
{
	struct chunk_pool *pool = view->pool;
	bool has_pages = false;

	for (uint32_t first = 0, end = end_of(view); first < end; first += GROUP_CHUNKS) {
		_Atomic uint64_t *group = &pool->groups[first / GROUP_CHUNKS];

		/* Clear a claim left by an earlier acceld that died while it trimmed. */
		if (!view->rx_allocator && load_relaxed(group) >> GROUP_CHUNKS)
			atomic_fetch_and(group, UINT32_MAX);
		for_each_bit(bit, (uint32_t)~load_relaxed(group)) {
			uint8_t warmth = min_of(load_relaxed(&pool->warmth[first + bit]), WARM);

			if (warmth > COLD_PAGES)
				store_relaxed(&pool->warmth[first + bit],
					      max_of(warmth - steps, COLD_PAGES));
			has_pages |= warmth != NO_PAGES;
		}
	}
	if (!view->rx_allocator)
		store_relaxed(&pool->first_group, 0);
	return has_pages;
}

static bool age_pools(struct stack *stack, struct program *program, uint32_t kept_bytes,
		      uint8_t steps)
{
	uint32_t *next_group = program->trimming.next_group;
	bool has_pages = false;

	program->trimming.frees_left = FIRST_PERSISTENT;
	if (program->rx_allocator->classes[CLASS_LARGE].parked)
		rx_allocator_recall(program->rx_allocator, program->arena, LOCK_SLOW);
	/*
	 * A chain mixes chunk sizes, so a small chunk at its head may keep large ones in use. Hence
	 * both sizes are searched if either pool is large.
	 */
	for (uint32_t number = 0; number < TRIMMED_POOLS; number++) {
		struct pool_view view = view_of(program, number),
				 other = view_of(program, number ^ 1);

		if (end_of(&view) * chunk_capacity(view.first_id) > kept_bytes ||
		    end_of(&other) * chunk_capacity(other.first_id) > kept_bytes)
			take_back_idle_chunks(stack, &view);
	}
	for (uint32_t number = 0; number < TRIMMED_POOLS; number++) {
		struct pool_view view = view_of(program, number);
		uint32_t end = end_of(&view);

		if (end * chunk_capacity(view.first_id) > kept_bytes && cool_chunks(&view, steps)) {
			next_group[number] = (end + GROUP_CHUNKS - 1) / GROUP_CHUNKS;
			has_pages = true;
		}
	}
	return has_pages;
}

/* Of the chunks in @among, those whose warmth is at most @most. */
static uint32_t chunks_cooler(struct chunk_pool *pool, uint32_t group, uint32_t among, uint8_t most)
{
	uint32_t found = 0;

	for_each_bit(bit, among) {
		if (load_relaxed(&pool->warmth[group * GROUP_CHUNKS + bit]) <= most)
			found |= group_bit((uint32_t)bit);
	}
	return found;
}

/*
 * Claims the chunks of @wanted that are still free, so that nobody takes them while their pages are
 * freed. Returns the claimed ones.
 */
static uint32_t claim_chunks(const struct pool_view *view, uint32_t group, uint32_t wanted)
{
	uint64_t before;

	lock_pool(view);
	before = atomic_fetch_or(&view->pool->groups[group], (uint64_t)wanted << GROUP_CHUNKS);
	unlock_pool(view);
	return wanted & ~(uint32_t)before;
}

/*
 * Ends the claim, so that the group's chunks can be taken again. If all of them are @unused and the
 * pool's used part ends in this group, it first lowers that end. Whoever takes one of them later
 * raises the end again.
 */
static void end_claim(const struct pool_view *view, uint32_t group, uint32_t unused)
{
	struct chunk_pool *pool = view->pool;
	uint32_t end;

	lock_pool(view);
	end = atomic_load(&pool->end);
	if (unused == UINT32_MAX && (end - 1) / GROUP_CHUNKS == group &&
	    atomic_compare_exchange_strong(&pool->end, &end, group * GROUP_CHUNKS) &&
	    view->rx_allocator)
		rx_allocator_publish_end(view->rx_allocator, view->program->arena, view->large);
	atomic_fetch_and(&pool->groups[group], UINT32_MAX);
	chunk_pool_lower_hint(pool, group);
	unlock_pool(view);
}

/* Frees the pages of a group's cold chunks. Returns how many bytes had pages. */
static uint32_t release_group(const struct pool_view *view, uint32_t group)
{
	struct chunk_pool *pool = view->pool;
	uint32_t first = group * GROUP_CHUNKS, capacity = chunk_capacity(view->first_id);
	uint32_t cold = chunks_cooler(pool, group, ~(uint32_t)load_relaxed(&pool->groups[group]),
				      COLD_PAGES);
	uint32_t with_pages = cold & ~chunks_cooler(pool, group, cold, NO_PAGES);
	uint8_t *bytes = view->program->arena->store.bytes + chunk_offset(view->first_id + first);

	if (!with_pages && (cold != UINT32_MAX || end_of(view) > first + GROUP_CHUNKS))
		return 0;
	cold = claim_chunks(view, group, cold);
	/*
	 * A range also includes cold chunks that have no pages, since a small chunk shares its page
	 * with a neighbour.
	 */
	for (uint32_t start = 0, stop; with_pages && start < GROUP_CHUNKS; start = stop + 1) {
		for (stop = start; stop < GROUP_CHUNKS && cold & group_bit(stop); stop++)
			store_relaxed(&pool->warmth[first + stop], NO_PAGES);
		free_whole_pages(bytes + (size_t)start * capacity,
				 (size_t)(stop - start) * capacity);
	}
	end_claim(view, group, cold);
	return (uint32_t)__builtin_popcount(with_pages & cold) * capacity;
}

static void count_trimmed(struct stack *stack, struct program *program, size_t bytes,
			  int64_t *budget)
{
	program_count(stack, program, bytes_trimmed, (int)bytes);
	*budget -= (int64_t)bytes;
}

/*
 * Frees the pages of cold chunks, from the top of each pool down, so that its end can be lowered as
 * it goes.
 */
static bool release_chunks(struct stack *stack, struct program *program, int64_t *budget)
{
	for (uint32_t number = 0; number < TRIMMED_POOLS; number++) {
		struct pool_view view = view_of(program, number);
		uint32_t *next = &program->trimming.next_group[number];

		while (*next) {
			if (*budget <= 0)
				return false;
			count_trimmed(stack, program, release_group(&view, --*next), budget);
		}
	}
	return true;
}

bool trim_squeeze(struct stack *stack, struct program *program)
{
	int64_t budget = INT64_MAX;

	if (age_pools(stack, program, 0, WARM))
		release_chunks(stack, program, &budget);
	return budget != INT64_MAX;
}

/*
 * Cools the free ids, and returns whether any of them still has pages. If so, *@next is the id
 * below which to free them.
 */
static bool age_ids(struct id_alloc *ids, uint32_t *next)
{
	if (ids->free_count <= KEPT_IDS || !ids_cool(ids))
		return false;
	*next = ids->highest + 1;
	return true;
}

bool trim_age_program(struct stack *stack, struct program *program)
{
	bool has_pages = age_pools(stack, program, KEPT_BYTES, 1);

	return age_ids(&program->endpoints, &program->trimming.next_endpoint) || has_pages;
}

bool trim_age_flows(struct stack *stack)
{
	if (stack->flows.highest > KEPT_IDS && getpagesize() == sizeof(struct losses))
		stack->next_losses_to_trim = stack->flows.highest + 1;
	return age_ids(&stack->flows, &stack->next_flow_to_trim);
}

/*
 * Whether the free endpoint @id may be zeroed. Its generation must not start again from 1, so the
 * program's floor is raised to it.
 */
static bool vacate_endpoint(struct program *program, uint32_t id)
{
	struct endpoint *endpoint = &program->arena->endpoints[id];
	_Atomic uint32_t *floor = &program->arena->generation_floor;
	uint32_t generation = load_relaxed(&endpoint->generation);

	if (endpoint_is_locked(endpoint) || load_relaxed(&endpoint->has_more_epitems) ||
	    !take_send_chain(program, id))
		return false;
	store_relaxed(floor, max_of(load_relaxed(floor), generation));
	return true;
}

static uint32_t endpoints_per_page(void)
{
	_Static_assert(PAGE_BYTES % sizeof(struct endpoint) == 0, "none lies in two pages");
	return (uint32_t)getpagesize() / sizeof(struct endpoint);
}

static void unlock_endpoints(struct arena *arena, uint32_t first, uint32_t end)
{
	for (uint32_t id = first; id < end; id++)
		store_release(endpoint_lock_word(&arena->endpoints[id]), 0);
}

/* Locks all the endpoints from @first up to @end, or none. */
static bool lock_endpoints(struct arena *arena, uint32_t first, uint32_t end, uint32_t signature)
{
	for (uint32_t id = first; id < end; id++) {
		if (!atomic_compare_exchange_strong(endpoint_lock_word(&arena->endpoints[id]),
						    &(uint32_t){ 0 }, signature)) {
			unlock_endpoints(arena, first, id);
			return false;
		}
	}
	return true;
}

/*
 * A thread that was stalled in an epoll scan may still lock an endpoint that is long free. If its
 * lock were zeroed, it could later unlock the endpoint's next user. So we take the locks ourselves,
 * and freeing the pages releases them.
 */
static void free_endpoint_pages(struct arena *arena, uint32_t first, uint32_t end)
{
	const uint32_t step = endpoints_per_page();
	const uint32_t signature = SIGNED_BY_ACCELD | (uint32_t)getpid();

	for (uint32_t start = (first + step - 1) / step * step, stop; start + step <= end;
	     start = stop + step) {
		stop = start;
		while (stop + step <= end && lock_endpoints(arena, stop, stop + step, signature))
			stop += step;
		if (!free_whole_pages(&arena->endpoints[start],
				      (stop - start) * sizeof(struct endpoint)))
			unlock_endpoints(arena, start, stop);
	}
}

/* Whether the page that ends before endpoint @end has been freed. Locking would bring it back. */
static bool follows_a_freed_page(struct id_alloc *ids, uint32_t end)
{
	const uint32_t step = endpoints_per_page();

	if (end % step || end == step)
		return false;
	for (uint32_t id = end - step; id < end; id++) {
		if (!id_is_cold(ids, id) || ids->slots[id].warmth != NO_PAGES)
			return false;
	}
	return true;
}

/*
 * Frees the pages of the endpoints, or flows, from @first up to @end. Returns how many bytes to
 * count as trimmed for each id.
 */
static size_t release_id_range(struct stack *stack, struct program *program, uint32_t first,
			       uint32_t end)
{
	size_t count = end - first;

	if (program) {
		struct arena *arena = program->arena;

		free_endpoint_pages(arena, first, end);
		free_whole_pages(&arena->more_watchers[first],
				 count * sizeof(*arena->more_watchers));
		return sizeof(struct endpoint);
	}
	free_whole_pages(&stack->shm->flows[first], count * sizeof(struct flow));
	free_whole_pages(&stack->shm->losses[first], count * sizeof(struct losses));
	return sizeof(struct flow);
}

/* Frees the cold ones among the endpoints of @program, or among the flows if that is NULL. */
static bool release_ids(struct stack *stack, struct program *program, uint32_t *next,
			int64_t *budget)
{
	struct id_alloc *ids = program ? &program->endpoints : &stack->flows;

	for (uint32_t stop = *next; stop > 1; stop = *next) {
		uint32_t start = stop, with_pages = 0;

		if (*budget <= 0)
			return false;
		for (; start > 1 && id_is_cold(ids, start - 1); start--) {
			uint8_t *warmth = &ids->slots[start - 1].warmth;

			if (program && (*warmth == NO_PAGES ? follows_a_freed_page(ids, start)
							    : !vacate_endpoint(program, start - 1)))
				break;
			with_pages += *warmth != NO_PAGES;
			*warmth = NO_PAGES;
		}
		if (with_pages)
			count_trimmed(stack, program,
				      with_pages * release_id_range(stack, program, start, stop),
				      budget);
		*next = start - 1;
	}
	return true;
}

bool trim_release_program(struct stack *stack, struct program *program, int64_t *budget)
{
	return release_chunks(stack, program, budget) &&
	       release_ids(stack, program, &program->trimming.next_endpoint, budget);
}

/* The lock is held over the system call, as a segment could otherwise fill the page meanwhile. */
static bool release_losses_if_idle(struct stack *stack, uint32_t id)
{
	struct flow *flow = &stack->shm->flows[id];
	bool idle;

	if (!id_owner(&stack->flows, id) || !flow_trylock(flow, LOCK_SLOW))
		return false;
	/* timer_start may lie a little after stack->now. */
	idle = !flow_has(flow, NEEDS_LOSSES) && !flow_is_sending(flow) &&
	       (uint32_t)(stack->now + IDLE_FLOW_TIME) - flow->timer_start >= 2 * IDLE_FLOW_TIME;
	if (idle) {
		flow->flags &= ~(FLOW_UNDOABLE | FLOW_HYSTART | FLOW_HYSTART_TIMES);
		free_whole_pages(&stack->shm->losses[id], sizeof(struct losses));
	}
	flow_unlock(flow);
	return idle;
}

/*
 * Frees the struct losses of idle flows. A burst that overflows a queue makes each of its flows
 * touch that page.
 */
static bool release_losses(struct stack *stack, int64_t *budget)
{
	while (stack->next_losses_to_trim) {
		uint32_t count = min_of(stack->next_losses_to_trim, LOSSES_PER_STEP), freed = 0;
		uint8_t present[LOSSES_PER_STEP];
		uint32_t first;

		if (*budget <= 0)
			return false;
		first = stack->next_losses_to_trim -= count;
		if (mincore(&stack->shm->losses[first], count * sizeof(struct losses), present))
			continue;
		for (uint32_t i = 0; i < count; i++)
			freed += present[i] & 1 && release_losses_if_idle(stack, first + i);
		count_trimmed(stack, NULL, freed * sizeof(struct losses), budget);
	}
	return true;
}

bool trim_release_flows(struct stack *stack, int64_t *budget)
{
	return release_ids(stack, NULL, &stack->next_flow_to_trim, budget) &&
	       release_losses(stack, budget);
}
