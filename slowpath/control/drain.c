#include "slowpath/control/drain.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/control/children.h"
#include "slowpath/control/server.h"
#include "slowpath/tcp/conn.h"
#include "slowpath/util/service_manager.h"
#include "slowpath/util/sockets.h"

/*
 * How long a drain waits for handshakes that are under way. The kernel would answer their last step
 * with a reset.
 */
#define GRACE_TIME (500 * MILLISECOND)

/* How much longer it waits for expected children (children.h), and how often it looks. */
#define CHILDREN_TIME (10 * SECOND)
#define CHILDREN_CHECK (10 * MILLISECOND)

/*
 * The send buffer of a socket that carries handoffs. The kernel charges about a KiB for each
 * handoff, and doubles this size.
 */
#define FD_HANDOFF_BYTES (MAX_ENDPOINTS * KIB)
/*
 * If the kernel grants a smaller buffer and that fills, acceld waits this long for the process to
 * read. After one time-out it does not wait for that process again.
 */
#define FD_HANDOFF_TIMEOUT_MS 1000

/* How long a drain waits in all for the kernel to have memory, and the pause between tries. */
#define MEMORY_WAIT_MS 2000u
#define MEMORY_PAUSE_MS 20u

static ssize_t send_handoff(int to, struct handoff handoff, int fd)
{
	handoff.version = PROTOCOL_VERSION;
	handoff.length = sizeof(handoff) - CONTROL_HEADER_BYTES;
	return message_send(to, &handoff, sizeof(handoff), &(struct fd_list){ fd >= 0, { fd } },
			    MSG_DONTWAIT);
}

/* Sends @fd to a process. Returns false if the process is alive and could not be sent it. */
static bool fd_handoff(struct client *client, struct handoff handoff, int fd)
{
	struct pollfd room = { client->watch.fd, POLLOUT };
	ssize_t sent = send_handoff(client->watch.fd, handoff, fd);

	while (sent == -EAGAIN && !client->handoff_timed_out) {
		client->handoff_timed_out = !poll(&room, 1, FD_HANDOFF_TIMEOUT_MS);
		sent = send_handoff(client->watch.fd, handoff, fd);
	}
	return sent > 0 || sent == -EPIPE || sent == -ECONNRESET;
}

static bool fd_handoff_to_holders(const struct owner *owner, enum control_op op, int fd)
{
	struct attached_program *attached = attached_program_of(owner->program);
	const struct holder *holders = owner->program->arena->holders;
	uint32_t id = owner->endpoint;
	bool delivered = true;

	for_each_client(client, attached) {
		if (atomic_load(&holders[client->slot].endpoints[id / 64]) & bit_of(id))
			delivered &= fd_handoff(client, (struct handoff){ .op = op, .id = id }, fd);
	}
	return delivered;
}

/*
 * Sends the rebuilt socket to its holders. The copies in their control connections keep it open. A
 * connection that waits to be accepted has no holder yet.
 */
static void deliver(struct server *server, struct program *program, uint32_t endpoint)
{
	struct stack *stack = server->stack;
	struct conn *conn = conn_of_endpoint(program, endpoint);
	bool delivered;

	if (!conn || conn->replacement < 0 || conn->listener)
		return;
	delivered = fd_handoff_to_holders(&conn->owner, CONTROL_HANDOFF, conn->replacement);
	/* A holder may exit before it has given the socket its options. */
	if (!delivered ||
	    (owner_endpoint(&conn->owner)->settings.reset_on_close && !conn->collected))
		stack->io->reset_on_close(conn->replacement);
	server->drain.lost += !delivered;
	stack->io->release_port(stack, conn->replacement);
	conn->replacement = -1;
}

/* As conn_hand_back(). Between the attempts the fast path goes on emptying the send queue. */
static int hand_back_with_retries(struct server *server, struct conn *conn)
{
	struct stack *stack = server->stack;
	int result;

	while ((result = conn_hand_back(stack, conn, REASON_stopping)) == -ENOBUFS &&
	       server->drain.waited_for_memory_ms < MEMORY_WAIT_MS) {
		supervisor_wake_fast_path(server->supervisor);
		poll(NULL, 0, MEMORY_PAUSE_MS);
		server->drain.waited_for_memory_ms += MEMORY_PAUSE_MS;
		stack->now = max_of(stack->now, clock_now());
		service_keep_alive(stack->now);
	}
	return result;
}

/*
 * Hands @conn back, or resets it if that fails. This may free @conn, if its program has closed it.
 */
static void move(struct server *server, struct conn *conn)
{
	if (!conn->handed_back && hand_back_with_retries(server, conn) &&
	    conn_is_synchronized(conn)) {
		server->drain.lost++;
		conn_abort(server->stack, conn, ECONNRESET);
	}
}

/*
 * Hands back the connections that wait in a listener's accept queue. Nothing can be added to the
 * kernel's accept queue, so they are queued in a socket pair, which the listener's holders get.
 */
static void park_clients(struct stack *stack, struct listener *listener)
{
	struct server *server = attached_program_of(listener->owner.program)->server;
	uint32_t parked = 0;
	struct conn *conn;
	int pair[2] = { -1, -1 };

	if (list_is_empty(&listener->queued))
		return;
	if (!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		socket_force_send_buffer(pair[0], FD_HANDOFF_BYTES);
	while ((conn = list_first(&listener->queued, struct conn, link))) {
		const struct handoff client = { .address = conn->tuple.remote,
						.port = conn->tuple.remote_port };

		move(server, conn);
		conn->collected = conn->replacement >= 0 &&
				  send_handoff(pair[0], client, conn->replacement) > 0;
		conn->owner.settings.reset_on_close = true;
		parked += conn->collected;
		server->drain.lost += conn->replacement >= 0 && !conn->collected;
		conn_close(stack, conn);
	}
	if (pair[0] < 0)
		return;
	close(pair[0]);
	for (struct listener *at = listener; at; at = sibling_after(at, listener)) {
		fd_handoff_to_holders(&at->owner, CONTROL_CLIENTS, pair[1]);
		listener_notify_parked(stack, at, parked);
	}
	close(pair[1]);
}

static void for_each_listener(struct stack *stack, struct program *program,
			      void (*act)(struct stack *stack, struct listener *listener))
{
	for (uint32_t queue = 1; queue <= program->accept_queues.highest; queue++) {
		struct listener *listener = id_owner(&program->accept_queues, queue);

		if (listener)
			act(stack, listener);
	}
}

static void notify_of_drain(struct stack *stack, struct attached_program *attached)
{
	struct program *program = &attached->program;

	/*
	 * Set the flag before reading what any process holds. A process first changes what it holds
	 * and then reads the flag, so at least one side sees the other's write.
	 */
	atomic_fetch_or(&program->arena->daemon_generation, DAEMON_DRAINING);
	full_fence();
	for_each_client(client, attached) {
		socket_force_send_buffer(client->watch.fd, FD_HANDOFF_BYTES);
		fd_handoff(client, (struct handoff){ .op = CONTROL_DRAINING }, -1);
	}
	stack_serve_program(stack, program);
	for_each_listener(stack, program, siblings_flush);
	for_each_listener(stack, program, listener_seize_queue);
}

static void drain_program(struct server *server, struct attached_program *attached)
{
	struct stack *stack = server->stack;
	struct program *program = &attached->program;

	for (uint32_t id = 1; id <= program->endpoints.highest; id++) {
		struct owner *owner = id_owner(&program->endpoints, id);
		struct conn *conn;

		if (!owner || owner->is_listener)
			continue;
		conn = container_of(owner, struct conn, owner);
		stack->now = max_of(stack->now, clock_now());
		service_keep_alive(stack->now);
		/*
		 * A connection that has ended stays put: the program can read the rest without
		 * acceld.
		 */
		if (conn->state != CONN_CLOSED && conn->state != CONN_TIME_WAIT)
			move(server, conn);
		deliver(server, program, id);
	}
	registry_abandon(attached);
	for_each_client(client, attached)
		server_drop(client);
}

static void set_drained(struct server *server, bool value)
{
	server->drain.is_over = value;
	stat_set(server->stack->stats, drained, value);
}

static void hand_back_all(struct server *server)
{
	struct stack *stack = server->stack;
	uint64_t moved;

	server->drain.lost = server->drain.waited_for_memory_ms = 0;
	for_each_program(attached, server)
		notify_of_drain(stack, attached);
	/* A listener's siblings are in other programs, which must still be connected for this. */
	for_each_program(attached, server)
		for_each_listener(stack, &attached->program, park_clients);
	for_each_program(attached, server)
		drain_program(server, attached);
	supervisor_wake_fast_path(server->supervisor);
	moved = stat_get(stack->stats, connections_handed_back) - server->drain.handed_back_before;
	if (moved || server->drain.lost)
		log_line("handed %" PRIu64 " connections to the kernel, and had to reset %u", moved,
			 server->drain.lost);
	stat_add(stack->stats, connections_lost, server->drain.lost);
	set_drained(server, true);
}

void drain_begin(struct server *server)
{
	struct stack *stack = server->stack;

	if (stack->draining)
		return;
	stack->draining = true;
	server->drain.grace_ends = stack->now + GRACE_TIME;
	server->drain.handed_back_before = stat_get(stack->stats, connections_handed_back);
	server->drain.gradual = (struct gradual_drain){ 0 };
	broker_drain(server->broker);
	spares_recall_all(stack);
	for_each_program(attached, server)
		for_each_listener(stack, &attached->program, listener_wind_up);
}

/* A child that has not been adopted yet would get no handoffs. */
static bool expects_children(struct server *server)
{
	for_each_program(attached, server) {
		if (children_find(attached))
			return true;
	}
	return false;
}

uint64_t drain_serve(struct server *server, uint64_t now)
{
	struct stack *stack = server->stack;
	uint64_t next;

	if (!stack->draining || drain_is_over(server))
		return NEVER;
	next = gradual_drain_serve(&server->drain.gradual, stack,
				   server->fd_quota->descriptor_limit / 2);
	if (next != NEVER)
		return next;
	if (stack->counts.connections_half_open && now < server->drain.grace_ends)
		return server->drain.grace_ends;
	if (now < server->drain.grace_ends + CHILDREN_TIME && expects_children(server))
		return now + CHILDREN_CHECK;
	/* broker_serve() keeps the loop turning until then. */
	if (broker_is_draining(server->broker))
		return NEVER;
	hand_back_all(server);
	return now;
}

bool drain_is_over(const struct server *server)
{
	return server->drain.is_over;
}

int drain_resume(struct server *server)
{
	if (server->run_state->stopping || (server->stack->draining && !drain_is_over(server)))
		return -EBUSY;
	server->stack->draining = false;
	set_drained(server, false);
	return 0;
}
