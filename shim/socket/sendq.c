#include "shim/socket/sendq.h"

#include "shim/runtime/report.h"

/* Linux checks its limit only before it begins a packet, and then fills that up to this size. */
#define OVERSHOOT (64 * KIB)

/* With no large chunk left, a queue of up to this size takes small ones. Longer ones find none. */
#define LONGEST_SMALL_QUEUE (16 * KIB)

/* The fast path can start on one batch while the next is copied. */
#define BATCH (128 * KIB)

/* Fewer bytes of a borrowed chunk are copied. */
#define LEAST_REFERENCE (8 * KIB)

/* Up to this many chunks of each size stay with idle sockets. Beyond it they are asked back. */
#define IDLE_CHUNKS 256u
#define SWEEP_STEPS 4u
#define SWEEP_STEPS_WHEN_EMPTY 64u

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
	return TX_POOL + first_of_class(large) + n;
}

static uint8_t *chunk_memory(uint32_t id)
{
	return session.arena->store.bytes + chunk_offset(id);
}

/* The size of the send buffer plus @extra, or less if memory is short. */
static uint32_t limit_of(struct endpoint *endpoint, uint32_t extra)
{
	struct sock_state *state = endpoint_state(endpoint);
	uint32_t limit =
		(uint32_t)state->options.values[OPT_SNDBUF] ?: load_relaxed(&endpoint->send_buffer);

	if (unlikely(load_relaxed(&state->starved)))
		return 1;
	return min_of(within_buffer_cap(limit + extra), STREAM_MAX);
}

uint32_t sendq_limit(struct endpoint *endpoint)
{
	return limit_of(endpoint, 0);
}

uint32_t sendq_unsent(struct endpoint *endpoint)
{
	uint32_t consumed = load_acquire(&endpoint->tx_consumed);
	uint32_t sent = load_acquire(&endpoint->tx_sent);
	/* Last, so that neither difference can be negative. */
	uint32_t written = load_acquire(&endpoint->tx.written);

	if (!(load_relaxed(&endpoint->requests) & REQUEST_TRACK_SENT)) {
		/* A request for space may stand, and must not wait for an old socket's position. */
		store_relaxed(&endpoint->sent_at, consumed);
		atomic_fetch_or(&endpoint->requests, REQUEST_TRACK_SENT);
	}
	return min_of(written - sent, written - consumed);
}

/* Cuts @room down to what the limit on unsent bytes leaves. */
static uint32_t within_notsent_lowat(struct endpoint *endpoint, uint32_t room)
{
	uint32_t limit = sendq_notsent_lowat(endpoint);

	if (likely(!limit))
		return room;
	limit = min_of(limit, STREAM_MAX) + OVERSHOOT;
	return min_of(room, limit - min_of(limit, sendq_unsent(endpoint)));
}

bool sendq_starve(struct endpoint *endpoint)
{
	if (load_acquire(&endpoint->tx_consumed) == load_relaxed(&endpoint->tx.written))
		return false;
	store_relaxed(&endpoint_state(endpoint)->starved, true);
	return true;
}

COLD static void answer_claim(struct endpoint *endpoint)
{
	uint32_t claim = CHAIN_ASKED;

	if (atomic_compare_exchange_strong(&endpoint->tx_claim, &claim, CHAIN_KEPT))
		return;
	store_relaxed(&endpoint->tx_head, 0);
	store_release(&endpoint->tx_claim, CHAIN_KEPT);
}

/* Returns the chain's first chunk, which acceld cannot take until the socket is unlocked. */
static uint32_t keep_chain(struct endpoint *endpoint)
{
	if (unlikely(atomic_load(&endpoint->tx_claim)))
		answer_claim(endpoint);
	return load_relaxed(&endpoint->tx_head);
}

/* Frees the chain up to, but without, @stop. A process that dies here leaks at most one chunk. */
NOINLINE static void free_chunks(struct endpoint *endpoint, uint32_t stop)
{
	for (uint32_t id; (id = keep_chain(endpoint)) != stop;) {
		store_relaxed(&endpoint->tx_head, load_relaxed(&chunk_at(id)->next));
		atomic_signal_fence(memory_order_seq_cst);
		send_chunk_free(session.arena, id);
	}
}

static void free_acknowledged(struct endpoint *endpoint, uint32_t consumed)
{
	uint32_t head = keep_chain(endpoint), keep = head;

	while (keep && keep != endpoint_state(endpoint)->tx_tail &&
	       seq_after(consumed, chunk_end(keep)))
		keep = load_relaxed(&chunk_at(keep)->next);
	if (keep != head)
		free_chunks(endpoint, keep);
}

void sendq_trim(struct endpoint *endpoint)
{
	uint32_t consumed = load_acquire(&endpoint->tx_consumed);

	assert_locked(&endpoint_state(endpoint)->lock);
	if (consumed == load_relaxed(&endpoint->tx.written) ||
	    load_acquire(&endpoint->status) & STATUS_ENDED ||
	    load_acquire(&endpoint->generation) !=
		    load_relaxed(&endpoint_state(endpoint)->generation))
		free_chunks(endpoint, 0);
	else
		free_acknowledged(endpoint, consumed);
}

void sendq_discard(struct endpoint *endpoint)
{
	assert_locked(&endpoint_state(endpoint)->lock);
	free_chunks(endpoint, 0);
}

static uint32_t owner_of(uint32_t id)
{
	return load_relaxed(&session.arena->send_chunk_owners[id - TX_POOL]);
}

/* Looks for chunks that idle or closed sockets have kept, before the pool grows. */
static void sweep(bool large, uint32_t steps)
{
	struct chunk_pool *pool = &session.arena->send_pools[large];
	uint32_t end = load_relaxed(&pool->end);

	while (end >= IDLE_CHUNKS && steps-- && load_relaxed(&pool->used) >= end) {
		uint32_t hand = atomic_fetch_add(&shared()->sweep_hands[large], 1);
		uint32_t ahead = nth_chunk(large, (hand + SWEEP_STEPS) % end);
		uint32_t id = owner_of(nth_chunk(large, hand % end));
		struct endpoint *owner = endpoint_at(id), *later = endpoint_at(owner_of(ahead));

		/* With many sockets, all that a step touches is cold. */
		__builtin_prefetch(&later->tx_consumed);
		__builtin_prefetch(&later->tx, 1);
		__builtin_prefetch(later->program, 1);
		__builtin_prefetch(chunk_memory(ahead), 1);
		if (arena_reach_endpoint(id) &&
		    shared_trylock(&endpoint_state(owner)->lock, RANK_SOCKET)) {
			sendq_trim(owner);
			shared_unlock(&endpoint_state(owner)->lock);
		}
	}
}

static uint32_t take_from(bool large, uint32_t sweep_steps)
{
	struct chunk_pool *pool = &session.arena->send_pools[large];
	uint32_t index;

	sweep(large, sweep_steps);
	index = chunk_pool_take(pool, 0, size_of_class(large), POOL_SHARED);
	if (unlikely(index == NO_CHUNK))
		return 0;
	if (likely(arena_reach_byte(chunk_memory(nth_chunk(large, index)))))
		return nth_chunk(large, index);
	chunk_pool_put(pool, index, POOL_SHARED);
	return 0;
}

/*
 * Once the large pool has run out, long queues get nothing until an eighth of it is free again.
 * Otherwise each slow reader in turn would fill the chunks that the last one's hand-back has freed,
 * and take all those bytes into the kernel.
 */
static _Atomic bool large_pool_has_run_out;

static bool large_pool_is_closed(void)
{
	if (likely(!load_relaxed(&large_pool_has_run_out)))
		return false;
	if (load_relaxed(&session.arena->send_pools[true].used) > LARGE_CHUNKS / 8 * 7)
		return true;
	store_relaxed(&large_pool_has_run_out, false);
	return false;
}

/* For a queue that will be @queue_length bytes long. Returns 0 if there is no chunk for it. */
NOINLINE static uint32_t new_chunk(struct sock *sock, bool large, uint32_t start,
				   uint32_t queue_length)
{
	uint32_t id;

	if (queue_length > LONGEST_SMALL_QUEUE && large_pool_is_closed())
		return 0;
	id = take_from(large, SWEEP_STEPS) ?: take_from(large, SWEEP_STEPS_WHEN_EMPTY);
	if (unlikely(!id) && large)
		store_relaxed(&large_pool_has_run_out, true);
	if (unlikely(!id) && large && queue_length <= LONGEST_SMALL_QUEUE)
		id = take_from(false, SWEEP_STEPS_WHEN_EMPTY);
	if (id) {
		store_relaxed(&session.arena->send_chunk_owners[id - TX_POOL], sock->id);
		chunk_describe(&session.arena->store, id, start);
	}
	return id;
}

/* Begins a new chain, in the same chunk as before if that suits. Returns that chunk, or 0. */
static uint32_t restart(struct sock *sock, uint32_t position, uint32_t wanted)
{
	struct endpoint *endpoint = sock->endpoint;
	struct sock_state *state = sock_state(sock);
	uint32_t head = keep_chain(endpoint);
	bool large = wanted > SMALL_CHUNK;

	/* Another process may have taken the chunk, so this one may not have mapped it yet. */
	if (likely(head && head == state->tx_tail && chunk_is_large(head) == large &&
		   referent(head) == LENDABLE_CHUNKS && arena_reach_byte(chunk_memory(head)))) {
		store_relaxed(&chunk_at(head)->start, position);
	} else {
		free_chunks(endpoint, 0);
		head = state->tx_tail = new_chunk(sock, large, position, wanted);
		store_relaxed(&endpoint->tx_head, head);
	}
	store_relaxed(&endpoint->tx.first, head);
	store_relaxed(&endpoint->tx.epoch, state->tx_epoch + 1);
	return head;
}

static bool extend(struct sock *sock, uint32_t position, uint32_t queue_length)
{
	struct sock_state *state = sock_state(sock);
	uint32_t id = new_chunk(sock, queue_length > 4 * SMALL_CHUNK, position, queue_length);

	if (id) {
		store_relaxed(&chunk_at(state->tx_tail)->next, id);
		state->tx_tail = id;
	}
	return id;
}

/*
 * The chain has chunks after the one that holds the last published byte, as a writer leaves it that
 * is killed in the middle of a call. Frees those, so that the stream can go on at @written.
 */
COLD static void drop_unpublished(struct endpoint *endpoint, uint32_t written)
{
	uint32_t last = keep_chain(endpoint), rest;

	while (seq_before(chunk_end(last), written))
		last = load_relaxed(&chunk_at(last)->next);
	/* refer() may have cut it short. */
	if (referent(last) == LENDABLE_CHUNKS)
		store_relaxed(&chunk_at(last)->size, chunk_capacity(last));
	rest = atomic_exchange(&chunk_at(last)->next, 0);
	endpoint_state(endpoint)->tx_tail = last;
	while (rest)
		rest = send_chunk_free(session.arena, rest);
}

/* Makes a chain that has unacknowledged bytes ready for more. */
static void resume(struct endpoint *endpoint, uint32_t consumed, uint32_t written)
{
	uint32_t tail = endpoint_state(endpoint)->tx_tail;

	if (unlikely(!seq_before(load_relaxed(&chunk_at(tail)->start), written)))
		drop_unpublished(endpoint, written);
	free_acknowledged(endpoint, consumed);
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
	/* Where the arena is not mapped, the program's own memory could lie. */
	if (*most < LEAST_REFERENCE || !daemons_can_read(lendable_chunk(at)) ||
	    !load_relaxed(&granule_is_mapped[at / GRANULE]))
		return 0;
	return (uint32_t)*most;
}

/* The caller holds the chunk for now. The count keeps it unchanged until it is acknowledged. */
static bool refer(struct sock *sock, struct transfer *from, uint32_t position, uint32_t offset,
		  size_t length)
{
	struct sock_state *state = sock_state(sock);
	struct chunk *before = chunk_at(state->tx_tail);

	if (!extend(sock, position, 0))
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

	assert_locked(&sock_state(sock)->lock);
	if (load_acquire(&endpoint->tx_consumed) != start ||
	    unlikely(load_relaxed(&state->starved) || !restart(sock, start, length)))
		return false;
	memcpy(chunk_memory(state->tx_tail), bytes, length);
	publish(endpoint, start + length);
	return true;
}

ssize_t sendq_append(struct sock *sock, struct transfer *from)
{
	struct endpoint *endpoint = sock->endpoint;
	struct sock_state *state = sock_state(sock);
	uint32_t start = load_relaxed(&endpoint->tx.written), position = start, copied = 0;
	uint32_t consumed, queued, end, limit, allowed;
	/* Only the shim knows an address in a chunk: it has put these in place of lazy pages. */
	bool may_refer = from->left >= LEAST_REFERENCE && !from->move && !session.lost;

	assert_locked(&sock_state(sock)->lock);
	/* First, or acceld could take a chain that we have just found bytes in. */
	keep_chain(endpoint);
	/* Pairs with the release in the fast path, once it has finished reading. */
	consumed = load_acquire(&endpoint->tx_consumed);
	queued = start - consumed;
	if (unlikely(load_relaxed(&state->starved)) && !queued)
		store_relaxed(&state->starved, false);
	limit = limit_of(endpoint, OVERSHOOT);
	allowed = within_notsent_lowat(endpoint, limit - min_of(limit, queued));
	if (unlikely(!allowed))
		return 0;
	end = start + (uint32_t)min_of(from->left, (size_t)allowed);
	if (queued)
		resume(endpoint, consumed, start);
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
			if (unlikely(!arena_reach_byte(chunk_memory(tail))))
				break;
			run = transfer_copy(from, chunk_memory(tail) + chunk_capacity(tail) - room,
					    min_of(run, room), true, NULL);
			position += run;
			copied += run;
		} else if (!extend(sock, position, end - consumed)) {
			break;
		}
	}
	if (unlikely(position == start))
		return from->stopped ? 0 : -ENOBUFS;
	publish(endpoint, position);
	/* As on Linux, a writer that has filled the queue does not wait for bytes under its cork.
	 */
	if (unlikely(position - start == allowed))
		store_relaxed(&endpoint->tx_pushed, position);
	return position - start;
}
