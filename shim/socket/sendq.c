#include "shim/socket/sendq.h"

#include "shim/runtime/report.h"

/* Linux checks its limit only before it begins a packet, and then fills that up to this size. */
#define OVERSHOOT (64 * KIB)

/* As the pool fills, each socket may take less, so that stalled ones cannot starve the others. */
#define LIMIT_WHEN_HALF_FULL MIB
#define LIMIT_WHEN_MOSTLY_FULL (128 * KIB)
#define LIMIT_WHEN_NEARLY_FULL (16 * KIB)

/* The fast path can start on one batch while the next is copied. */
#define BATCH (128 * KIB)

/* Fewer bytes of a borrowed chunk are copied. */
#define LEAST_REFERENCE (8 * KIB)

/* Up to this many chunks of each size stay with idle sockets. Beyond it they are asked back. */
#define IDLE_CHUNKS 256u
#define SWEEP_STEPS 4u

static struct chunk *chunk_at(uint32_t id)
{
	return &session.arena->store.chunks[id];
}

static uint32_t chunk_end(uint32_t id)
{
	return load_relaxed(&chunk_at(id)->start) + load_relaxed(&chunk_at(id)->size);
}

/* The receive chunk that send chunk @id refers to in place of its memory, or LENDABLE_CHUNKS. */
static uint32_t referent(uint32_t id)
{
	return lendable_chunk(load_relaxed(&chunk_at(id)->offset));
}

static uint32_t nth_chunk(bool large, uint32_t n)
{
	return TX_POOL + (large ? SMALL_CHUNKS : 0) + n;
}

static bool large_pool_is_over(uint32_t eighths)
{
	return load_relaxed(&shared()->pools[true].used) > LARGE_CHUNKS / 8 * eighths;
}

/* The size of the send buffer plus @extra, or less if memory is short. */
static uint32_t limit_of(struct endpoint *endpoint, uint32_t extra)
{
	struct sock_state *state = endpoint_state(endpoint);
	uint32_t limit =
		(uint32_t)state->options.values[OPT_SNDBUF] ?: load_relaxed(&endpoint->send_buffer);

	if (unlikely(load_relaxed(&state->starved)))
		return 1;
	limit = within_buffer_cap(limit + extra);
	if (unlikely(large_pool_is_over(4)))
		return min_of(limit, large_pool_is_over(7)   ? LIMIT_WHEN_NEARLY_FULL
				     : large_pool_is_over(6) ? LIMIT_WHEN_MOSTLY_FULL
							     : LIMIT_WHEN_HALF_FULL);
	return min_of(limit, STREAM_MAX);
}

uint32_t sendq_limit(struct endpoint *endpoint)
{
	return limit_of(endpoint, 0);
}

/* Frees the chain up to, but without, @stop. A process that dies here leaks at most one chunk. */
NOINLINE static void free_chunks(struct sock_state *state, uint32_t stop)
{
	if (state->tx_head == stop)
		return;
	shared_lock(&shared()->pool_lock);
	while (state->tx_head != stop) {
		uint32_t id = state->tx_head;
		struct send_pool *pool = &shared()->pools[chunk_is_large(id)];

		state->tx_head = load_relaxed(&chunk_at(id)->next);
		atomic_signal_fence(memory_order_seq_cst);
		if (unlikely(referent(id) != LENDABLE_CHUNKS))
			atomic_fetch_sub(&session.arena->loans.references[referent(id)], 1);
		store_relaxed(&shared()->chunk_owners[id - TX_POOL], 0);
		store_relaxed(&chunk_at(id)->next, load_relaxed(&pool->free));
		store_release(&pool->free, id);
		store_relaxed(&pool->used, load_relaxed(&pool->used) - 1);
	}
	shared_unlock(&shared()->pool_lock);
}

static void free_acknowledged(struct sock_state *state, uint32_t consumed)
{
	uint32_t keep = state->tx_head;

	while (keep != state->tx_tail && seq_after(consumed, chunk_end(keep)))
		keep = load_relaxed(&chunk_at(keep)->next);
	free_chunks(state, keep);
}

void sendq_trim(struct endpoint *endpoint)
{
	struct sock_state *state = endpoint_state(endpoint);
	uint32_t consumed = load_acquire(&endpoint->tx_consumed);

	if (consumed == load_relaxed(&endpoint->tx.written) ||
	    load_acquire(&endpoint->status) & STATUS_ENDED ||
	    load_acquire(&endpoint->generation) != load_relaxed(&state->generation))
		free_chunks(state, 0);
	else if (state->tx_head)
		free_acknowledged(state, consumed);
}

void sendq_discard(struct endpoint *endpoint)
{
	free_chunks(endpoint_state(endpoint), 0);
}

static struct endpoint *owner_of(uint32_t id)
{
	return endpoint_at(load_relaxed(&shared()->chunk_owners[id - TX_POOL]));
}

/* Looks for chunks that idle or closed sockets have kept. */
static void sweep(bool large, uint32_t steps)
{
	struct send_pool *pool = &shared()->pools[large];
	uint32_t touched = load_relaxed(&pool->touched);

	while (touched >= IDLE_CHUNKS && steps-- && !load_relaxed(&pool->free)) {
		uint32_t hand = atomic_fetch_add(&pool->hand, 1);
		uint32_t ahead = nth_chunk(large, (hand + SWEEP_STEPS) % touched);
		struct endpoint *owner = owner_of(nth_chunk(large, hand % touched));

		/* With many sockets, all that a step touches is cold. */
		__builtin_prefetch(&owner_of(ahead)->tx_consumed);
		__builtin_prefetch(&owner_of(ahead)->tx);
		__builtin_prefetch(owner_of(ahead)->program, 1);
		__builtin_prefetch(session.arena->store.bytes + chunk_offset(ahead), 1);
		if (shared_trylock(&endpoint_state(owner)->lock)) {
			sendq_trim(owner);
			shared_unlock(&endpoint_state(owner)->lock);
		}
	}
}

static uint32_t take_from(bool large, uint32_t sweep_steps)
{
	struct send_pool *pool = &shared()->pools[large];
	uint32_t id, touched;

	sweep(large, sweep_steps);
	shared_lock(&shared()->pool_lock);
	id = load_relaxed(&pool->free);
	touched = load_relaxed(&pool->touched);
	if (id) {
		store_relaxed(&pool->free, load_relaxed(&chunk_at(id)->next));
	} else if (touched < (large ? LARGE_CHUNKS : SMALL_CHUNKS)) {
		id = nth_chunk(large, touched);
		store_relaxed(&pool->touched, touched + 1);
	}
	store_relaxed(&pool->used, load_relaxed(&pool->used) + (id != 0));
	pool->taken += id != 0;
	shared_unlock(&shared()->pool_lock);
	return id;
}

NOINLINE static uint32_t new_chunk(struct sock *sock, bool large, uint32_t start)
{
	uint32_t id;

	large = large && !large_pool_is_over(7);
	id = take_from(large, SWEEP_STEPS)	       ?:
	     take_from(!large, SWEEP_STEPS) ?:
					      take_from(false, SMALL_CHUNKS);
	if (id) {
		store_relaxed(&shared()->chunk_owners[id - TX_POOL], sock->id);
		chunk_describe(&session.arena->store, id, start);
	}
	return id;
}

/* Begins a new chain, in the same chunk as before if that suits. */
static bool restart(struct sock *sock, uint32_t position, uint32_t wanted)
{
	struct sock_state *state = sock_state(sock);
	bool large = wanted > SMALL_CHUNK;

	if (likely(state->tx_head && state->tx_head == state->tx_tail &&
		   chunk_is_large(state->tx_head) == large &&
		   referent(state->tx_head) == LENDABLE_CHUNKS)) {
		store_relaxed(&chunk_at(state->tx_head)->start, position);
	} else {
		free_chunks(state, 0);
		state->tx_head = state->tx_tail = new_chunk(sock, large, position);
	}
	store_relaxed(&sock->endpoint->tx.first, state->tx_head);
	store_relaxed(&sock->endpoint->tx.epoch, state->tx_epoch + 1);
	return state->tx_head;
}

static bool extend(struct sock *sock, uint32_t position, bool large)
{
	struct sock_state *state = sock_state(sock);
	uint32_t id = new_chunk(sock, large, position);

	if (id) {
		store_relaxed(&chunk_at(state->tx_tail)->next, id);
		state->tx_tail = id;
	}
	store_relaxed(&state->starved, !id);
	return id;
}

/* Unread bytes outlive an acceld, and the next has no pool file until it is offered one. */
static bool daemons_can_read(uint32_t lendable)
{
	return lendable < LARGE_CHUNKS ||
	       (lendable != LENDABLE_CHUNKS &&
		lendable - LARGE_CHUNKS < load_acquire(&session.arena->loans.persistent));
}

/* How many of the next @most bytes of @from lie in a borrowed chunk, if they are worth a reference.
 */
static uint32_t borrowed_run(const struct transfer *from, size_t *most, uint32_t *offset)
{
	struct transfer ahead = *from;
	uintptr_t at =
		(uintptr_t)transfer_next(&ahead, most) - (uintptr_t)session.arena->store.bytes;

	*offset = (uint32_t)at;
	return *most >= LEAST_REFERENCE && daemons_can_read(lendable_chunk(at)) ? (uint32_t)*most
										: 0;
}

/* The caller holds the chunk for now. The count keeps it unchanged until it is acknowledged. */
static bool refer(struct sock *sock, struct transfer *from, uint32_t position, uint32_t offset,
		  size_t length)
{
	struct sock_state *state = sock_state(sock);
	struct chunk *before = chunk_at(state->tx_tail);

	if (!extend(sock, position, false))
		return false;
	store_relaxed(&before->size, position - load_relaxed(&before->start));
	atomic_fetch_add(&session.arena->loans.references[lendable_chunk(offset)], 1);
	store_relaxed(&chunk_at(state->tx_tail)->offset, offset);
	store_relaxed(&chunk_at(state->tx_tail)->size, (uint32_t)length);
	transfer_next(from, &length);
	transfer_count(from, length);
	tally(bytes_elided, length);
	tally(bytes_sent_by_reference, length);
	return true;
}

static void publish(struct endpoint *endpoint, uint32_t end)
{
	endpoint_state(endpoint)->tx_epoch = load_relaxed(&endpoint->tx.epoch);
	/* Publishes the bytes and their chunks. Pairs with the acquire in the fast path. */
	store_release(&endpoint->tx.written, end);
}

/* No limit is below SMALL_CHUNK, but that of a starved socket. */
bool sendq_put_first(struct sock *sock, const void *bytes, uint32_t length)
{
	struct endpoint *endpoint = sock->endpoint;
	struct sock_state *state = sock_state(sock);
	uint32_t start = load_relaxed(&endpoint->tx.written);

	if (load_acquire(&endpoint->tx_consumed) != start ||
	    unlikely(load_relaxed(&state->starved) || !restart(sock, start, length)))
		return false;
	memcpy(session.arena->store.bytes + chunk_offset(state->tx_head), bytes, length);
	publish(endpoint, start + length);
	return true;
}

ssize_t sendq_append(struct sock *sock, struct transfer *from)
{
	struct endpoint *endpoint = sock->endpoint;
	struct sock_state *state = sock_state(sock);
	/* Pairs with the release in the fast path, once it has finished reading. */
	uint32_t consumed = load_acquire(&endpoint->tx_consumed);
	uint32_t start = load_relaxed(&endpoint->tx.written), queued = start - consumed;
	uint32_t position = start, copied = 0, end, limit;
	/* Only the shim knows an address in a chunk: it has put these in place of lazy pages. */
	bool may_refer = from->left >= LEAST_REFERENCE && !from->move && !session.lost;

	if (unlikely(load_relaxed(&state->starved)) && !queued)
		store_relaxed(&state->starved, false);
	limit = limit_of(endpoint, OVERSHOOT);
	if (unlikely(queued >= limit))
		return 0;
	end = start + (uint32_t)min_of(from->left, (size_t)(limit - queued));
	if (queued)
		free_acknowledged(state, consumed);
	else if (unlikely(!restart(sock, start, end - start)))
		return -ENOBUFS;

	while (position != end && likely(!from->stopped) && copied < BATCH) {
		uint32_t room = chunk_end(state->tx_tail) - position, tail = state->tx_tail, offset;
		size_t run = end - position;

		if (unlikely(may_refer) && borrowed_run(from, &run, &offset)) {
			if (!refer(sock, from, position, offset, run))
				break;
			position += run;
		} else if (likely(room)) {
			run = transfer_copy(from,
					    session.arena->store.bytes + chunk_offset(tail) +
						    chunk_capacity(tail) - room,
					    min_of(run, room), true, NULL);
			position += run;
			copied += run;
		} else if (!extend(sock, position, end - consumed > 4 * SMALL_CHUNK)) {
			break;
		}
	}
	if (likely(position != start))
		publish(endpoint, position);
	return position - start;
}
