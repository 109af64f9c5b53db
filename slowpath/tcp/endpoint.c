/*
 * The slow path's side of endpoints: it creates them, reports events to them, and carries out the
 * requests that programs post through them.
 */
#include <errno.h>

#include "slowpath/tcp/conn.h"

#define SMALLEST_MSS 88u

/* Linux's own bounds for these options. */
#define LONGEST_KEEPALIVE 32767u
#define MOST_TRIES 127u

struct tcp_settings settings_checked(const struct tcp_settings *untrusted)
{
	struct tcp_settings settings;

	memcpy(&settings, untrusted, sizeof(settings));
	/* From here on only the copy may be read. */
	atomic_signal_fence(memory_order_seq_cst);
	settings.receive_low_water = min_of(settings.receive_low_water, STREAM_MAX / 4);
	if (settings.max_segment)
		settings.max_segment = clamp(settings.max_segment, SMALLEST_MSS, MTU_MAX);
	settings.ttl = min_of(settings.ttl, 255u);
	/* The ECN bits are not the program's to set. */
	settings.tos &= 0xfc;
	settings.traffic_class &= 0xfc;
	settings.keep_idle_s = min_of(settings.keep_idle_s, LONGEST_KEEPALIVE);
	settings.keep_interval_s = min_of(settings.keep_interval_s, LONGEST_KEEPALIVE);
	settings.keep_count = min_of(settings.keep_count, MOST_TRIES);
	settings.syn_retries = min_of(settings.syn_retries, MOST_TRIES);
	return settings;
}

bool owner_attach(struct owner *owner, struct program *program, const struct tuple *tuple)
{
	struct endpoint *endpoint;

	owner->endpoint = id_take(&program->endpoints, owner);
	if (!owner->endpoint)
		return false;
	owner->program = program;
	endpoint = owner_endpoint(owner);

	/* An earlier acceld died while it held this endpoint's lock for trimming. */
	if ((load_relaxed(endpoint_lock_word(endpoint)) & SIGNED_BY_ACCELD) == SIGNED_BY_ACCELD)
		store_relaxed(endpoint_lock_word(endpoint), 0);
	/*
	 * Raise the generation first, so that the shim does not mistake the stores below for events
	 * of the endpoint's previous socket.
	 */
	atomic_store(&endpoint->generation,
		     (load_relaxed(&endpoint->generation)
			      ?: load_relaxed(&program->arena->generation_floor)) +
			     1);
	store_relaxed(&program->arena->highest_endpoint, program->endpoints.highest);
	store_relaxed(&program->arena->highest_queue, program->accept_queues.highest);
	for_each_bit(word, atomic_exchange(&endpoint->watcher_words, 0) | 1)
		store_relaxed(watcher_word(program->arena, owner->endpoint, word), 0);
	store_relaxed(&endpoint->error, 0);
	store_relaxed(&endpoint->rx.written, 0);
	store_relaxed(&endpoint->rx_consumed, 0);
	store_relaxed(&endpoint->rx_cursor, 0);
	store_relaxed(&endpoint->tx.written, 0);
	store_relaxed(&endpoint->tx.epoch, 0);
	store_relaxed(&endpoint->tx_consumed, 0);
	endpoint->tuple = *tuple;
	endpoint->settings = owner->settings;
	store_relaxed(&endpoint->status, owner->is_listener ? STATUS_LISTENER : 0);
	store_release(&endpoint->requests, load_relaxed(&endpoint->generation) << REQUEST_BITS);
	return true;
}

void owner_detach(struct stack *stack, struct owner *owner)
{
	struct program *program = owner->program;

	/* STATUS_ENDED tells the shim that the daemons no longer use the send chunks. */
	atomic_fetch_or(&owner_endpoint(owner)->status, STATUS_ENDED);
	id_return(&program->endpoints, owner->endpoint);
	owner->program = NULL;
	owner->endpoint = 0;
	if (!ids_in_use(&program->endpoints))
		stack->io->program_idle(program);
}

void owner_report(struct stack *stack, struct owner *owner, uint32_t status, int error)
{
	if (!owner->program)
		return;
	/*
	 * Store the error before the status, so that a thread that sees the end also finds its
	 * cause.
	 */
	if (error)
		atomic_store(&owner_endpoint(owner)->error, (uint32_t)error);
	atomic_fetch_or(&owner_endpoint(owner)->status, status);
	program_notify(stack, owner->program, owner->endpoint);
}

struct conn *conn_of_endpoint(struct program *program, uint32_t endpoint)
{
	struct owner *owner = id_owner(&program->endpoints, endpoint);
	struct conn *conn =
		owner && !owner->is_listener ? container_of(owner, struct conn, owner) : NULL;

	return conn && !conn->closed ? conn : NULL;
}

/* Some holder of the socket sees only the kernel's queue, so the siblings retire too. */
static void retire(struct stack *stack, struct listener *listener)
{
	const struct listener *leader = listener->leader;

	listener_retire(stack, listener);
	for (struct listener *at = listener; at; at = sibling_after(at, listener)) {
		struct endpoint *endpoint = owner_endpoint(&at->owner);

		atomic_fetch_or(&endpoint->requests, REQUEST_RETIRE);
		if (!leader->half_open_count && !leader->awaiting_data_count)
			atomic_fetch_or(&endpoint->status, STATUS_RETIRED);
	}
}

int stack_retire(struct stack *stack, struct program *program, uint32_t endpoint)
{
	struct listener *listener = listener_of_endpoint(program, endpoint);

	if (listener)
		retire(stack, listener);
	return listener ? 0 : -EINVAL;
}

static void close_owner(struct stack *stack, struct owner *owner)
{
	if (owner->is_listener)
		listener_close(stack, container_of(owner, struct listener, owner));
	else
		conn_close(stack, container_of(owner, struct conn, owner));
}

/*
 * Whether @owner is a listener held only by processes that have not rejoined since acceld
 * restarted. They may hold it for ever, but cannot accept from accel's queue.
 */
static bool is_deserted(struct owner *owner)
{
	return owner->is_listener && load_relaxed(&owner->program->arena->daemon_generation) &&
	       !listener_is_attended(container_of(owner, struct listener, owner));
}

static void serve_endpoint(struct stack *stack, struct owner *owner)
{
	struct endpoint *endpoint = owner_endpoint(owner);
	uint32_t requests = load_acquire(&endpoint->requests);
	struct conn *conn = container_of(owner, struct conn, owner);
	uint8_t old_tos = owner->is_listener ? 0 : tos_of(conn);

	owner->settings = settings_checked(&endpoint->settings);
	if (!owner->is_listener && conn->spare_for && requests & REQUEST_CONNECT)
		spare_start(stack, conn);
	if (requests & REQUEST_CLOSE) {
		close_owner(stack, owner);
	} else if (owner->is_listener) {
		if (requests & REQUEST_SHUT_READ)
			listener_shut_down(stack, container_of(owner, struct listener, owner));
		else if (is_deserted(owner))
			listener_stop(stack, container_of(owner, struct listener, owner));
		else if (requests & REQUEST_RETIRE)
			retire(stack, container_of(owner, struct listener, owner));
	} else if (conn->state == CONN_SYN_SENT &&
		   requests & (REQUEST_SHUT_READ | REQUEST_SHUT_WRITE)) {
		conn_end(stack, conn, ECONNRESET);
	} else if (conn_is_synchronized(conn)) {
		flow_apply_settings(stack, conn);
		/* A routing rule can select by the TOS. */
		if (tos_of(conn) != old_tos && !conn->closed)
			path_follow_route(stack, conn);
		if (conn_is_synchronized(conn))
			conn_review(stack, conn);
	}
}

void stack_serve_program(struct stack *stack, struct program *program)
{
	struct mailbox *mailbox = &program->arena->to_slow;
	struct bitset_scan scan = { 0 };
	uint32_t id;

	/* Arm the mailbox first, so that any post that this pass misses wakes us again. */
	mailbox_arm(mailbox);
	/* A close or a new option may start a timer. */
	if (bitset_pending(&mailbox->endpoints))
		stack_refresh_sysctls(stack, SYSCTLS_AGE_FOR_TIMERS);
	while (bitset_next(&mailbox->endpoints, &scan, &id) && id <= program->endpoints.highest) {
		struct owner *owner = id_owner(&program->endpoints, id);

		if (owner)
			serve_endpoint(stack, owner);
	}
}

/*
 * Whether no process holds @owner any more. A connection in an accept queue has no holder yet, and
 * does not count.
 */
static bool is_abandoned(struct stack *stack, struct owner *owner)
{
	struct conn *conn = container_of(owner, struct conn, owner);

	if (!owner->is_listener && conn->listener)
		listener_prune(stack, conn->listener);
	return (owner->is_listener || !conn->listener) &&
	       !endpoint_is_held(owner->program->arena, owner->endpoint);
}

static void release_if_abandoned(struct stack *stack, struct program *program, uint32_t id)
{
	struct owner *owner = id_owner(&program->endpoints, id);

	if (!owner)
		return;
	if (is_abandoned(stack, owner))
		atomic_fetch_or(&owner_endpoint(owner)->requests, REQUEST_CLOSE);
	else if (!is_deserted(owner))
		return;
	serve_endpoint(stack, owner);
}

void stack_review_endpoint(struct stack *stack, struct program *program, uint32_t endpoint)
{
	release_if_abandoned(stack, program, endpoint);
	if (id_owner(&program->endpoints, endpoint))
		program_notify(stack, program, endpoint);
}

void stack_release_holder(struct stack *stack, struct program *program, uint32_t slot)
{
	struct holder *holder = &program->arena->holders[slot];

	stack_serve_program(stack, program);
	for (uint32_t word = 0; word <= program->endpoints.highest / 64; word++) {
		for_each_bit(bit, atomic_exchange(&holder->endpoints[word], 0))
			release_if_abandoned(stack, program, word * 64 + bit);
	}
	for (size_t word = 0; word < ARRAY_SIZE(holder->ready_sets); word++)
		store_relaxed(&holder->ready_sets[word], 0);
	for (size_t word = 0; word < ARRAY_SIZE(holder->chunks); word++)
		store_relaxed(&holder->chunks[word], 0);
}

void stack_release_all(struct stack *stack, struct program *program)
{
	/* The holders' bits are ignored, since the program may have left anything in them. */
	for (uint32_t id = 1; id <= program->endpoints.highest; id++) {
		struct owner *owner = id_owner(&program->endpoints, id);

		if (owner) {
			owner->settings = settings_checked(&owner_endpoint(owner)->settings);
			close_owner(stack, owner);
		}
	}
}

void program_init(struct program *program, struct stack *stack, uint32_t index, struct arena *arena)
{
	*program = (struct program){ .index = index,
				     .serial = ++stack->programs_made,
				     .arena = arena,
				     .rx_allocator = &stack->shm->rx_allocators[index],
				     .endpoints.limit = MAX_ENDPOINTS,
				     .accept_queues.limit = MAX_LISTENERS };
	mailbox_arm(&arena->to_fast[0]);
	mailbox_arm(&arena->to_slow);
}

void program_set_user(struct program *program, uid_t user)
{
	program->user = program->rx_allocator->user = user;
}

void program_add(struct stack *stack, struct program *program, enum stat_id id, int amount)
{
	_Atomic uint64_t *total = &stack->stats->values[id];

	store_relaxed(total, load_relaxed(total) + (uint64_t)amount);
	if (program)
		program->stats[id] += (uint64_t)amount;
}

void program_free(struct program *program)
{
	account_leave(program);
	deferred_events_free(program);
	id_alloc_free(&program->endpoints);
	id_alloc_free(&program->accept_queues);
}
