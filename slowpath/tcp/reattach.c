/*
 * Reattaches an arena that an earlier acceld served. That daemon's state is gone, and the arena is
 * untrusted, so no connection is revived. Each socket that a process still holds gets a tombstone,
 * which only keeps its endpoint and its unread bytes from being reused.
 */
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

/* A value for rx_chunk.flow, where anything but 0 means that the chunk is in use. */
#define SOME_FLOW 1

static uint64_t held_word(struct program *program, uint32_t word)
{
	return arena_held_word(program->arena, offsetof(struct holder, endpoints[word])) &
	       (word ? UINT64_MAX : ~bit_of(0));
}

/*
 * Reserves the chunks that hold the endpoint's unread bytes. Returns the first of the chain, or 0.
 */
static uint32_t keep_unread_chunks(struct program *program, struct endpoint *endpoint)
{
	struct rx_chunk *chunks = program->rx_allocator->chunks;
	uint32_t first = 0, *link = &first, id;

	if (load_acquire(&endpoint->rx_consumed) == load_relaxed(&endpoint->rx.written))
		return 0;
	/* A reader may advance meanwhile. A stale cursor is harmless: it only keeps more chunks. */
	id = endpoint_read_cursor(endpoint);
	for (; id && id < POOL_CHUNKS && !chunks[id].flow;
	     id = load_relaxed(&program->arena->store.chunks[id].next)) {
		chunks[id].flow = SOME_FLOW;
		*link = id;
		link = &chunks[id].next;
	}
	return first;
}

/*
 * Rebuilds one chunk pool: takes every chunk that the earlier acceld may have used, and then frees
 * those that are not needed. Trimming then gives their pages back.
 */
static void restore_class(struct program *program, uint32_t class, uint32_t first, uint32_t end)
{
	struct rx_allocator *rx_allocator = program->rx_allocator;
	uint32_t had_pages = 0;

	if (class != CLASS_PERSISTENT)
		had_pages = first_of_class(class) +
			    min_of(load_relaxed(&program->arena->receive_pool_ends[class]),
				   size_of_class(class));
	while (end > max_of(first, had_pages) && !rx_allocator->chunks[end - 1].flow &&
	       !chunk_is_lent(program->arena, end - 1))
		end--;
	for (uint32_t id = first; id < end; id++) {
		rx_allocator_mark_taken(rx_allocator, id);
		if (rx_allocator->chunks[id].flow)
			continue;
		rx_allocator->chunks[id].flow = SOME_FLOW;
		rx_allocator_free(rx_allocator, program->arena, id, 0, LOCK_SLOW);
	}
}

static bool reattach_connection(struct program *program, uint32_t id)
{
	struct endpoint *endpoint = &program->arena->endpoints[id];
	struct conn *conn = malloc(sizeof(*conn));

	if (!conn || !id_claim(&program->endpoints, id, conn)) {
		free(conn);
		return false;
	}
	*conn = (struct conn){ .owner = { program, id },
			       .state = CONN_CLOSED,
			       .reservation = -1,
			       .replacement = -1,
			       .handed_back = true,
			       .tombstone_chunks = keep_unread_chunks(program, endpoint) };
	endpoint_orphan(endpoint);
	return true;
}

/* The listener takes no clients until a process has shown acceld its kernel socket again. */
static bool reattach_listener(struct program *program, uint32_t id)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	struct accept_queue *queue;

	if (!listener)
		return false;
	listener->owner = (struct owner){ program, id };
	listener_init(listener);
	listener->queue = program->arena->endpoints[id].accept_queue;
	if (!id_claim(&program->accept_queues, listener->queue, listener)) {
		free(listener);
		return false;
	}
	if (!id_claim(&program->endpoints, id, listener)) {
		id_return(&program->accept_queues, listener->queue);
		free(listener);
		return false;
	}
	/* Connections that a killed acceld has left in the accept queue are lost. */
	queue = listener_queue(listener);
	listener->produced = load_relaxed(&queue->produced);
	atomic_store(&queue->consumed, listener->produced);
	atomic_store(&queue->pending, 0);
	return true;
}

static bool is_listener(struct program *program, uint32_t id)
{
	return load_relaxed(&program->arena->endpoints[id].status) & STATUS_LISTENER;
}

static bool reattach_all(struct program *program, bool listeners)
{
	for (uint32_t word = 0; word < MAX_ENDPOINTS / 64; word++) {
		for_each_bit(bit, held_word(program, word)) {
			uint32_t id = word * 64 + bit;

			if (is_listener(program, id) == listeners &&
			    !(listeners ? reattach_listener : reattach_connection)(program, id))
				return false;
		}
	}
	return true;
}

bool stack_reattach(struct program *program)
{
	struct arena *arena = program->arena;
	bool whole;

	/* From here on, a process that has not rejoined leaves the accept queues alone. */
	atomic_store(&arena->daemon_generation,
		     (load_relaxed(&arena->daemon_generation) | DAEMON_DRAINING) + 1);
	atomic_store(&arena->loans.persistent, 0);
	full_fence();
	program->trimming.reattached = true;
	wipe_and_free(arena->core_of, sizeof(arena->core_of));
	/*
	 * Listeners go first: once their accept queues are empty, no process can come to hold
	 * another connection.
	 */
	whole = reattach_all(program, true) && reattach_all(program, false);
	restore_class(program, CLASS_SMALL, 1, SMALL_CHUNKS);
	restore_class(program, CLASS_LARGE, SMALL_CHUNKS, FIRST_PERSISTENT);
	restore_class(program, CLASS_PERSISTENT, FIRST_PERSISTENT, POOL_CHUNKS);
	return whole;
}

bool listener_is_attended(const struct listener *listener)
{
	const struct program *program = listener->owner.program;
	uint32_t id = listener->owner.endpoint;

	for (uint32_t word = 0; word < MAX_PROCESSES / 64; word++) {
		for_each_bit(bit, program->attached[word]) {
			if (atomic_load(
				    &program->arena->holders[word * 64 + bit].endpoints[id / 64]) &
			    bit_of(id))
				return true;
		}
	}
	return false;
}

bool program_has_connections(const struct program *program)
{
	for (uint32_t id = 1; id <= program->endpoints.highest; id++) {
		struct owner *owner = id_owner(&program->endpoints, id);

		if (owner && !owner->is_listener &&
		    container_of(owner, struct conn, owner)->state != CONN_CLOSED)
			return true;
	}
	return false;
}

void stack_review_listeners(struct stack *stack, struct program *program)
{
	for (uint32_t queue = 1; queue <= program->accept_queues.highest; queue++) {
		struct listener *listener = id_owner(&program->accept_queues, queue);

		if (listener && !listener_is_attended(listener))
			listener_stop(stack, listener);
	}
}
