/*
 * One kernel socket can listen for several arenas, as when nginx's workers have given up their
 * privileges and with them their master's arena. Each arena then has a struct listener for it, and
 * those are siblings.
 *
 * As on Linux the siblings have one queue, and a client goes to whichever process accepts first. So
 * that queue is acceld's, and holds pending connections (pending.c). Each arena is told only how
 * many there are. One sibling, the leader, stands for all: it alone is in stack->listeners, and has
 * the handshakes and the queue.
 */
#include <errno.h>

#include "slowpath/tcp/conn.h"

void siblings_publish(struct stack *stack, struct listener *leader, bool has_grown)
{
	for (struct listener *at = leader; at; at = sibling_after(at, leader)) {
		struct accept_queue *queue = listener_queue(at);

		store_release(&queue->pending, leader->pending_count);
		if (!has_grown)
			continue;
		atomic_fetch_add(&queue->pending_edges, 1);
		owner_report(stack, &at->owner, 0, 0);
	}
}

/* Siblings must be of one user, since a connection counts against that user before accept(). */
static struct listener *find_leader(struct stack *stack, const struct listener *listener)
{
	struct listener *at = stack->listeners[listener->key.port];

	while (at && (at->cookie != listener->cookie ||
		      at->owner.program->user != listener->owner.program->user))
		at = at->next;
	return at;
}

/* Takes back the clients in the leader's arena. Its processes may be ones that never accept. */
static void recall_clients(struct stack *stack, struct listener *leader)
{
	struct conn *conn;

	listener_take_queue(stack, leader);
	while ((conn = list_first(&leader->queued, struct conn, link))) {
		if (!pending_from_queued(stack, conn))
			listener_refuse(stack, conn);
	}
}

bool siblings_join(struct stack *stack, struct listener *listener)
{
	struct listener *leader = find_leader(stack, listener);

	if (!leader || listener_is_shared(listener) || listener->half_open_count ||
	    listener->pending_count)
		return false;
	listener->leader = leader;
	listener->next_sibling = leader->next_sibling;
	leader->next_sibling = listener;
	store_relaxed(&listener_queue(listener)->has_siblings, true);
	store_relaxed(&listener_queue(leader)->has_siblings, true);
	recall_clients(stack, leader);
	siblings_publish(stack, leader, leader->pending_count);
	return true;
}

static void move_connections(struct list *from, struct list *to, struct listener *heir)
{
	list_for_each(conn, from, struct conn, link) {
		list_remove(&conn->link);
		list_append(to, &conn->link);
		conn->listener = heir;
	}
}

static void pass_lead(struct stack *stack, struct listener *leader, struct listener *heir)
{
	move_connections(&leader->half_open, &heir->half_open, heir);
	move_connections(&leader->pending, &heir->pending, heir);
	heir->half_open_count = leader->half_open_count;
	heir->pending_count = leader->pending_count;
	leader->half_open_count = leader->pending_count = 0;
	heir->key = leader->key;
	heir->backlog = leader->backlog;
	heir->cookie_sent_at = leader->cookie_sent_at;
	for (struct listener *at = heir; at; at = sibling_after(at, heir))
		at->leader = heir;
	if (!leader->enlisted)
		return;
	listener_delist(stack, leader);
	listener_enlist(stack, heir);
}

void siblings_leave(struct stack *stack, struct listener *listener)
{
	struct listener *before = listener;

	if (!listener_is_shared(listener))
		return;
	while (before->next_sibling != listener)
		before = before->next_sibling;
	before->next_sibling = listener->next_sibling;
	if (listener->leader == listener)
		pass_lead(stack, listener, before);
	listener->leader = listener->next_sibling = listener;
	store_release(&listener_queue(listener)->pending, 0);
}

void siblings_flush(struct stack *stack, struct listener *listener)
{
	struct conn *conn;

	while ((conn = list_first(&listener->pending, struct conn, link))) {
		if (pending_assign(stack, conn, listener))
			listener_enqueue(stack, listener, conn);
	}
}

int stack_accept(struct stack *stack, struct program *program, uint32_t endpoint)
{
	struct listener *listener = listener_of_endpoint(program, endpoint);
	struct conn *conn;

	if (!listener)
		return -EINVAL;
	while ((conn = list_first(&listener->leader->pending, struct conn, link))) {
		if (!pending_assign(stack, conn, listener))
			continue;
		endpoint = conn->owner.endpoint;
		/* Firewall rules may have appeared since the SYN. */
		if (conn_is_synchronized(conn))
			admission_keeps(stack, conn);
		return (int)endpoint;
	}
	/* The count in the arena was wrong, or another process was quicker. */
	store_release(&listener_queue(listener)->pending, 0);
	return -EAGAIN;
}
