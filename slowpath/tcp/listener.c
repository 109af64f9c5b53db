/* Listeners and their accept queues. */
#include <errno.h>
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

void listener_init(struct listener *listener)
{
	listener->owner.is_listener = true;
	listener->next_sibling = listener->leader = listener;
	list_init(&listener->half_open);
	list_init(&listener->awaiting_data);
	list_init(&listener->queued);
	list_init(&listener->pending);
}

struct listener *listener_of_endpoint(struct program *program, uint32_t endpoint)
{
	struct owner *owner = id_owner(&program->endpoints, endpoint);

	return owner && owner->is_listener ? container_of(owner, struct listener, owner) : NULL;
}

/* As on Linux, an exact address beats a wildcard, and an IPv4 socket a dual-stack one. */
static int match_score(const struct listen_key *key, const struct address *address)
{
	if (!address_is_any(&key->address))
		return address_equal(&key->address, address) ? 3 : 0;
	if (address_is_v4(&key->address))
		return address_is_v4(address) ? 2 : 0;
	return !address_is_v4(address) || !key->v6_only;
}

struct listener *listener_find(struct stack *stack, const struct tuple *tuple)
{
	struct listener *best = NULL;
	uint64_t best_rank = 0;

	/*
	 * Among equally good listeners (SO_REUSEPORT), rendezvous hashing chooses, so that a
	 * retransmitted SYN finds the same one.
	 */
	for (struct listener *at = stack->listeners[tuple->local_port]; at; at = at->next) {
		uint64_t score = (uint64_t)match_score(&at->key, &tuple->local);
		uint64_t mix =
			(tuple_hash(stack->shm, tuple) ^ (uintptr_t)at) * 0x9e3779b97f4a7c15u;
		uint64_t rank = score << 32 | ((mix ^ mix >> 32) * 0xd6e8feb86659fd93u) >> 32;

		if (score && rank > best_rank) {
			best = at;
			best_rank = rank;
		}
	}
	if (best && stack->io->kernel_agrees &&
	    !stack->io->kernel_agrees(stack, &best->key, &tuple->local))
		return NULL;
	return best;
}

static struct listener *find_by_cookie(struct stack *stack, const struct program *program,
				       uint16_t port, uint64_t cookie)
{
	for (struct listener *at = stack->listeners[port]; at; at = at->next) {
		for (struct listener *sibling = at; sibling; sibling = sibling_after(sibling, at)) {
			if (sibling->cookie == cookie && sibling->owner.program == program)
				return sibling;
		}
	}
	return NULL;
}

/* As on Linux, the accept queue holds one more connection than the backlog. */
static uint32_t places_for(uint32_t backlog)
{
	return min_of(backlog, MAX_BACKLOG - 1) + 1;
}

static struct listener **link_to(struct stack *stack, const struct listener *listener)
{
	struct listener **link = &stack->listeners[listener->key.port];

	while (*link && *link != listener)
		link = &(*link)->next;
	return link;
}

void listener_enlist(struct stack *stack, struct listener *listener)
{
	listener->next = stack->listeners[listener->key.port];
	stack->listeners[listener->key.port] = listener;
	listener->enlisted = true;
	program_count(stack, listener->owner.program, listeners, 1);
}

void listener_delist(struct stack *stack, struct listener *listener)
{
	*link_to(stack, listener) = listener->next;
	listener->enlisted = false;
	program_count(stack, listener->owner.program, listeners, -1);
}

/* Has a listener that takes no new connections take them, by itself or through a leader. */
static void start(struct stack *stack, struct listener *listener)
{
	struct listener *leader = listener->leader;

	if (!siblings_join(stack, listener)) {
		leader->key = listener->key;
		listener_enlist(stack, leader);
	}
	for (struct listener *at = listener; at; at = sibling_after(at, listener)) {
		struct endpoint *endpoint = owner_endpoint(&at->owner);

		atomic_fetch_and(&endpoint->requests, ~REQUEST_SHUT_READ);
		atomic_fetch_and(&endpoint->status, ~STATUS_ENDED);
	}
}

int stack_listen_again(struct stack *stack, struct program *program, uint32_t endpoint,
		       const struct listen_key *key, uint32_t backlog, uint64_t cookie)
{
	struct listener *listener = listener_of_endpoint(program, endpoint);

	/* A program must not put another socket in the place of the one that its siblings have. */
	if (!listener || (listener_is_shared(listener) && cookie != listener->cookie))
		return -EINVAL;
	listener->backlog = listener->leader->backlog = places_for(backlog);
	if (listener->leader->enlisted)
		return (int)endpoint;
	/*
	 * Take the key anew: shutdown() changes a port that the kernel chose, and the tombstone of
	 * a reattached listener has no key yet.
	 */
	listener->owner.settings = settings_checked(&owner_endpoint(&listener->owner)->settings);
	listener->key = *key;
	listener->cookie = cookie;
	start(stack, listener);
	return (int)endpoint;
}

int stack_listen(struct stack *stack, struct program *program, const struct listen_key *key,
		 uint32_t backlog, uint64_t cookie, const struct tcp_settings *settings)
{
	const struct tuple tuple = { .local = key->address, .local_port = key->port };
	struct listener *listener = find_by_cookie(stack, program, key->port, cookie);

	if (listener)
		return stack_listen_again(stack, program, listener->owner.endpoint, key, backlog,
					  cookie);
	listener = malloc(sizeof(*listener));
	if (!listener)
		goto refuse;
	*listener = (struct listener){ .owner.settings = settings_checked(settings),
				       .key = *key,
				       .cookie = cookie,
				       .backlog = places_for(backlog),
				       .queue = id_take(&program->accept_queues, listener) };
	listener_init(listener);
	if (!listener->queue)
		goto free_listener;
	if (!owner_attach(&listener->owner, program, &tuple))
		goto return_queue;
	memset(listener_queue(listener), 0, offsetof(struct accept_queue, entries));
	owner_endpoint(&listener->owner)->accept_queue = listener->queue;
	start(stack, listener);
	return (int)listener->owner.endpoint;

return_queue:
	id_return(&program->accept_queues, listener->queue);
free_listener:
	free(listener);
refuse:
	program_count(stack, program, kernel_at_limit, 1);
	return CONTROL_USE_KERNEL;
}

void listener_forget(struct stack *stack, struct conn *conn)
{
	if (!conn->listener)
		return;
	if (conn->pending) {
		pending_free(stack, conn);
	} else if (conn->state == CONN_SYN_RECEIVED) {
		conn->listener->half_open_count--;
		stack_count(stack, connections_half_open, -1);
	}
	if (conn->awaiting_data) {
		conn->listener->awaiting_data_count--;
		conn->awaiting_data = false;
	}
	conn->listener = NULL;
	list_remove(&conn->link);
}

static uint32_t drop_accepted(struct stack *stack, struct listener *listener, uint32_t consumed)
{
	uint32_t waiting = min_of(listener->produced - consumed, MAX_BACKLOG);

	list_for_each(conn, &listener->queued, struct conn, link) {
		if (listener->produced - conn->ticket <= waiting)
			break;
		listener_forget(stack, conn);
	}
	return waiting;
}

uint32_t listener_prune(struct stack *stack, struct listener *listener)
{
	return drop_accepted(stack, listener, load_acquire(&listener_queue(listener)->consumed)) +
	       listener->pending_count;
}

bool listener_is_full(struct stack *stack, struct listener *listener)
{
	uint32_t places = stack->draining ? MAX_BACKLOG : listener->backlog;

	return listener_prune(stack, listener) >=
	       min_of(places, MAX_BACKLOG - listener->awaiting_data_count);
}

void listener_enqueue(struct stack *stack, struct listener *listener, struct conn *conn)
{
	struct accept_queue *queue = listener_queue(listener);

	conn->origin = listener->key.origin;
	conn->listener = listener;
	conn->ticket = listener->produced++;
	list_append(&listener->queued, &conn->link);
	queue->entries[conn->ticket % MAX_BACKLOG].endpoint = conn->owner.endpoint;
	queue->entries[conn->ticket % MAX_BACKLOG].generation =
		load_relaxed(&owner_endpoint(&conn->owner)->generation);
	/* Publishes the entry and its endpoint. Pairs with the acquire in the shim's accept. */
	store_release(&queue->produced, listener->produced);
	owner_report(stack, &listener->owner, 0, 0);
}

void listener_defer(struct listener *listener, struct conn *conn)
{
	conn->origin = listener->key.origin;
	conn->listener = listener;
	conn->awaiting_data = true;
	listener->awaiting_data_count++;
	list_append(&listener->awaiting_data, &conn->link);
}

void listener_admit(struct stack *stack, struct conn *conn)
{
	struct listener *listener = conn->listener;

	if (!conn->awaiting_data)
		return;
	listener_forget(stack, conn);
	listener_enqueue(stack, listener, conn);
}

void listener_retire(struct stack *stack, struct listener *listener)
{
	struct listener *leader = listener->leader;

	if (leader->enlisted)
		listener_delist(stack, leader);
}

void listener_wind_up(struct stack *stack, struct listener *listener)
{
	listener_retire(stack, listener);
	/*
	 * A peer whose final ACK was held back repeats it at once when it sees the SYN-ACK again.
	 */
	list_for_each(conn, &listener->half_open, struct conn, link)
		send_segment(stack, conn, SEG_SYN | SEG_ACK);
}

void listener_take_queue(struct stack *stack, struct listener *listener)
{
	struct conn *conn;

	while ((conn = list_first(&listener->awaiting_data, struct conn, link)))
		listener_admit(stack, conn);
	/*
	 * Take all remaining entries in one atomic step, so that each goes either to a racing
	 * accept() or to us.
	 */
	drop_accepted(stack, listener,
		      atomic_exchange(&listener_queue(listener)->consumed, listener->produced));
}

void listener_seize_queue(struct stack *stack, struct listener *listener)
{
	struct conn *conn;

	while ((conn = list_first(&listener->half_open, struct conn, link)))
		conn_end(stack, conn, 0);
	listener_take_queue(stack, listener);
}

void listener_notify_parked(struct stack *stack, struct listener *listener, uint32_t count)
{
	atomic_fetch_add(&listener_queue(listener)->parked, count);
	owner_report(stack, &listener->owner, 0, 0);
}

void listener_refuse(struct stack *stack, struct conn *conn)
{
	conn->owner.settings.reset_on_close = true;
	conn_close(stack, conn);
}

static void stop(struct stack *stack, struct listener *listener)
{
	struct conn *conn;

	listener_retire(stack, listener);
	owner_report(stack, &listener->owner, STATUS_ENDED, 0);
	while ((conn = list_first(&listener->awaiting_data, struct conn, link)))
		conn_abort(stack, conn, 0);
	while ((conn = list_first(&listener->pending, struct conn, link)))
		conn_abort(stack, conn, 0);
	listener_seize_queue(stack, listener);
	while ((conn = list_first(&listener->queued, struct conn, link)))
		listener_refuse(stack, conn);
}

void listener_stop(struct stack *stack, struct listener *listener)
{
	siblings_leave(stack, listener);
	stop(stack, listener);
}

void listener_shut_down(struct stack *stack, struct listener *listener)
{
	for (struct listener *at = listener; at; at = sibling_after(at, listener))
		stop(stack, at);
}

void listener_close(struct stack *stack, struct listener *listener)
{
	listener_stop(stack, listener);
	id_return(&listener->owner.program->accept_queues, listener->queue);
	owner_detach(stack, &listener->owner);
	free(listener);
}
