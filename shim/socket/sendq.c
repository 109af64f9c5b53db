/*
 * The send queue: copies a program's bytes into a chain of send chunks, or refers to borrowed
 * receive chunks in place, and frees the chunks that the peer has acknowledged.
 */
#include "shim/socket/sendq.h"

#include "shim/runtime/report.h"

/*
 * A write may exceed the send buffer by this much. Linux checks its limit only before it begins a
 * packet, and then fills the packet up to this size.
 */
#define OVERSHOOT (64 * KIB)

/*
 * When no large chunk is left, a queue of up to this size takes small ones. A longer one gets none.
 */
#define LONGEST_SMALL_QUEUE (16 * KIB)

/* The most bytes copied between two kicks, so that the fast path can send while we copy more. */
#define BATCH (128 * KIB)

/* The fewest bytes of a borrowed chunk that are sent by reference. Fewer are copied. */
#define LEAST_REFERENCE (8 * KIB)

/* A pool grows to this many chunks before sweep() takes any back from idle sockets. */
#define IDLE_CHUNKS 256u
/* How many chunks sweep() looks at for one allocation: usually, and after that has failed. */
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
		/*
		 * A REQUEST_SPACE may be pending, and must not wait for a `sent_at` that the
		 * endpoint's previous socket has left.
		 */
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

/* Refuses acceld's claim on the send chain, or forgets the chain if acceld has taken it. */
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

/*
 * Frees the chunks before @stop, or all if that is 0. A process that dies here leaks at most one.
 */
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

/*
 * While the pool has no free chunk short of growing, frees the chunks that idle or closed sockets
 * have kept. It goes round the pool like a clock hand, for at most @steps chunks.
 */
static void sweep(bool large, uint32_t steps)
{
	struct chunk_pool *pool = &session.arena->send_pools[large];
	uint32_t end = load_relaxed(&pool->end);

	while (end >= IDLE_CHUNKS && steps-- && load_relaxed(&pool->used) >= end) {
		uint32_t hand = atomic_fetch_add(&shared()->sweep_hands[large], 1);
		uint32_t ahead = nth_chunk(large, (hand + SWEEP_STEPS) % end);
		uint32_t id = owner_of(nth_chunk(large, hand % end));
		struct endpoint *owner = endpoint_at(id), *later = endpoint_at(owner_of(ahead));

		/* With many sockets, everything that a step touches misses the cache. */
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
 * Once the pool of large chunks has run out, long queues get nothing until an eighth of it is free
 * again. Otherwise one connection with a slow reader after another would fill the chunks that the
 * last one's hand-back has freed, and take all those bytes into the kernel.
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

/*
 * Returns a chunk that begins at stream position @start, for a queue that will be @queue_length
 * bytes long; or 0.
 */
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

	/* Another process may have allocated the chunk, so this one may have yet to map it. */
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
 * Frees the chunks after the one that holds the last published byte, so that the stream can go on
 * at @written. A writer that is killed in the middle of a call leaves such chunks.
 */
COLD static void drop_unpublished(struct endpoint *endpoint, uint32_t written)
{
	uint32_t last = keep_chain(endpoint), rest;

	while (seq_before(chunk_end(last), written))
		last = load_relaxed(&chunk_at(last)->next);
	/* Restore the chunk's size, which refer() may have cut. */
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

/*
 * Whether the daemons have mapped this receive chunk. One in the pool file may hold unread bytes
 * from before a restart, and the new acceld lacks that file until it is offered again.
 */
static bool daemons_can_read(uint32_t lendable)
{
	return lendable < LARGE_CHUNKS ||
	       (lendable != LENDABLE_CHUNKS &&
		lendable - LARGE_CHUNKS < load_acquire(&session.arena->loans.persistent));
}

/*
 * Cuts *@most down to the next contiguous range of @from. Returns its length if it lies in a
 * borrowed chunk and is worth sending by reference, and otherwise 0. *@offset is its place in the
 * chunk store.
 */
static uint32_t borrowed_range(const struct transfer *from, size_t *most, uint32_t *offset)
{
	struct transfer ahead = *from;
	uintptr_t at =
		(uintptr_t)transfer_next(&ahead, most) - (uintptr_t)session.arena->store.bytes;

	*offset = (uint32_t)at;
	/* The program's own memory could lie in a hole of the arena's mapping. */
	if (*most < LEAST_REFERENCE || !daemons_can_read(lendable_chunk(at)) ||
	    !load_relaxed(&granule_is_mapped[at / GRANULE]))
		return 0;
	return (uint32_t)*most;
}

/*
 * Appends a send chunk that refers to @length borrowed bytes at @offset, with no copy. The caller
 * holds the receive chunk during this call, and its refcount then keeps it unchanged until the
 * bytes are acknowledged.
 */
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

/* This need not check the send buffer's size: only a starved socket's is below SMALL_CHUNK. */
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
	/* Only the shim knows addresses in chunks: elision puts them in @from for lazy pages. */
	bool may_refer = from->left >= LEAST_REFERENCE && !from->move && !session.lost;

	assert_locked(&sock_state(sock)->lock);
	/*
	 * Keep the chain before reading tx_consumed, or acceld could take it after we found bytes
	 * in it.
	 */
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
		size_t range = end - position;

		if (unlikely(may_refer) && borrowed_range(from, &range, &offset)) {
			if (!refer(sock, from, position, offset, range))
				break;
			position += range;
		} else if (likely(room)) {
			if (unlikely(!arena_reach_byte(chunk_memory(tail))))
				break;
			range = transfer_copy(from,
					      chunk_memory(tail) + chunk_capacity(tail) - room,
					      min_of(range, room), true, NULL);
			position += range;
			copied += range;
		} else if (!extend(sock, position, end - consumed)) {
			break;
		}
	}
	if (unlikely(position == start))
		return from->stopped ? 0 : -ENOBUFS;
	publish(endpoint, position);
	/* As on Linux, a write that fills the queue also pushes out what a cork holds back. */
	if (unlikely(position - start == allowed))
		store_relaxed(&endpoint->tx_pushed, position);
	return position - start;
}
