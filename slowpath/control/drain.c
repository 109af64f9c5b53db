#include "slowpath/control/drain.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/control/gradual_drain.h"
#include "slowpath/control/server.h"
#include "slowpath/daemon.h"
#include "slowpath/supervisor/supervisor.h"
#include "slowpath/tcp/conn.h"

/* For handshakes that are under way. The kernel would answer their last step with a reset. */
#define GRACE_TIME (500 * MILLISECOND)

/* The kernel charges about a KiB for each parcel, and doubles this. */
#define FD_HANDOFF_BYTES (MAX_ENDPOINTS * KIB)
/* Where it allows less, a process gets this long to make room, once. */
#define FD_HANDOFF_TIMEOUT_MS 1000

/* How long a departure waits in all for the kernel to have memory, and the pause between tries. */
#define MEMORY_WAIT_MS 2000u
#define MEMORY_PAUSE_MS 20u

static bool drained; /* every connection has been handed back, and acceld has not been resumed */
static uint64_t grace_ends;
static struct gradual_drain gradual_drain;
static uint64_t handed_back_before;
static uint32_t lost, waited_for_memory_ms;

static void make_room_for_fd_handoff(int fd)
{
	const int bytes = FD_HANDOFF_BYTES;

	if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}

static ssize_t send_handoff(int to, struct handoff handoff, int fd)
{
	handoff.version = PROTOCOL_VERSION;
	handoff.length = sizeof(handoff) - CONTROL_HEADER_BYTES;
	return message_send(to, &handoff, sizeof(handoff), &(struct fd_list){ fd >= 0, { fd } },
			    MSG_DONTWAIT);
}

/* Returns false if a process that lives has not got it. */
static bool fd_handoff(struct client *client, struct handoff handoff, int fd)
{
	struct pollfd room = { client->watch.fd, POLLOUT };
	ssize_t sent = send_handoff(client->watch.fd, handoff, fd);

	while (sent == -EAGAIN && !client->was_waited_for) {
		client->was_waited_for = !poll(&room, 1, FD_HANDOFF_TIMEOUT_MS);
		sent = send_handoff(client->watch.fd, handoff, fd);
	}
	return sent > 0 || sent == -EPIPE || sent == -ECONNRESET;
}

static bool fd_handoff_to_holders(const struct owner *owner, enum control_op op, int fd)
{
	struct registration *registration = registration_of(owner->program);
	const struct holder *holders = owner->program->arena->holders;
	uint32_t id = owner->endpoint;
	bool delivered = true;

	for_each_client(client, registration) {
		if (atomic_load(&holders[client->slot].endpoints[id / 64]) & bit_of(id))
			delivered &= fd_handoff(client, (struct handoff){ .op = op, .id = id }, fd);
	}
	return delivered;
}

/* The copies in the mail keep the socket open. One that waits to be accepted has no holder yet. */
static void deliver(struct stack *stack, struct program *program, uint32_t endpoint)
{
	struct conn *conn = program ? conn_of_endpoint(program, endpoint) : NULL;
	bool delivered;

	if (!conn || conn->replacement < 0 || conn->listener)
		return;
	delivered = fd_handoff_to_holders(&conn->owner, CONTROL_HANDOFF, conn->replacement);
	/* A holder may exit before it has given the socket its options. */
	if (!delivered ||
	    (owner_endpoint(&conn->owner)->settings.reset_on_close && !conn->collected))
		stack->io->reset_on_close(conn->replacement);
	lost += !delivered;
	stack->io->release_port(stack, conn->replacement);
	conn->replacement = -1;
}

/* As conn_hand_back(). Between the attempts the fast path goes on emptying the send queue. */
static int hand_back_patiently(struct stack *stack, struct conn *conn)
{
	int result;

	while ((result = conn_hand_back(stack, conn, -1, REASON_stopping)) == -ENOBUFS &&
	       waited_for_memory_ms < MEMORY_WAIT_MS) {
		supervisor_wake_fast_path();
		poll(NULL, 0, MEMORY_PAUSE_MS);
		waited_for_memory_ms += MEMORY_PAUSE_MS;
		stack->now = max_of(stack->now, clock_now());
		service_keep_alive(stack->now);
	}
	return result;
}

/* This may free @conn, if its program has closed it. Its other end goes with it. */
static void move(struct stack *stack, struct conn *conn)
{
	struct owner peer = conn->peer ? conn->peer->owner : (struct owner){ 0 };

	if (conn->handed_back)
		return;
	if (!hand_back_patiently(stack, conn)) {
		deliver(stack, peer.program, peer.endpoint);
	} else if (conn_is_synchronized(conn)) {
		lost++;
		conn_abort(stack, conn, ECONNRESET);
	}
}

/* The kernel's accept queue cannot be added to, so the clients go into a socket pair instead. */
static void park_clients(struct stack *stack, struct listener *listener)
{
	uint32_t parked = 0;
	struct conn *conn;
	int pair[2] = { -1, -1 };

	if (list_is_empty(&listener->queued))
		return;
	if (!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		make_room_for_fd_handoff(pair[0]);
	while ((conn = list_first(&listener->queued, struct conn, link))) {
		const struct handoff client = { .address = conn->tuple.remote,
						.port = conn->tuple.remote_port };

		move(stack, conn);
		conn->collected = conn->replacement >= 0 &&
				  send_handoff(pair[0], client, conn->replacement) > 0;
		conn->owner.settings.reset_on_close = true;
		parked += conn->collected;
		lost += conn->replacement >= 0 && !conn->collected;
		conn_close(stack, conn);
	}
	if (pair[0] < 0)
		return;
	close(pair[0]);
	fd_handoff_to_holders(&listener->owner, CONTROL_CLIENTS, pair[1]);
	close(pair[1]);
	listener_announce_parked(stack, listener, parked);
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

static void give_notice(struct stack *stack, struct registration *registration)
{
	struct program *program = &registration->program;

	/* Before any holder is read. A process changes what it holds, and then reads this. */
	atomic_fetch_or(&program->arena->daemon_generation, DAEMON_DRAINING);
	full_fence();
	for_each_client(client, registration) {
		make_room_for_fd_handoff(client->watch.fd);
		fd_handoff(client, (struct handoff){ .op = CONTROL_DRAINING }, -1);
	}
	stack_serve_program(stack, program);
	for_each_listener(stack, program, listener_seize_queue);
}

static void see_off(struct stack *stack, struct registration *registration)
{
	struct program *program = &registration->program;

	for_each_listener(stack, program, park_clients);
	for (uint32_t id = 1; id <= program->endpoints.highest; id++) {
		struct owner *owner = id_owner(&program->endpoints, id);
		struct conn *conn;

		if (!owner || owner->is_listener)
			continue;
		conn = container_of(owner, struct conn, owner);
		stack->now = max_of(stack->now, clock_now());
		service_keep_alive(stack->now);
		/* What is left of one that has ended can be read without us. */
		if (conn->state != CONN_CLOSED && conn->state != CONN_TIME_WAIT)
			move(stack, conn);
		deliver(stack, program, id);
	}
	registry_abandon(registration);
	for_each_client(client, registration)
		server_drop(client);
}

static void set_drained(struct stack *stack, bool value)
{
	drained = value;
	stat_set(stack->stats, drained, value);
}

static void depart(struct stack *stack)
{
	uint64_t moved;

	lost = waited_for_memory_ms = 0;
	for_each_registration(registration)
		give_notice(stack, registration);
	for_each_registration(registration)
		see_off(stack, registration);
	supervisor_wake_fast_path();
	moved = stat_get(stack->stats, connections_handed_back) - handed_back_before;
	if (moved || lost)
		log_line("handed %" PRIu64 " connections to the kernel, and had to reset %u", moved,
			 lost);
	stat_add(stack->stats, connections_lost, lost);
	set_drained(stack, true);
}

void drain_begin(void)
{
	struct stack *stack = &acceld.stack;

	if (stack->departing)
		return;
	stack->departing = true;
	grace_ends = stack->now + GRACE_TIME;
	handed_back_before = stat_get(stack->stats, connections_handed_back);
	gradual_drain = (struct gradual_drain){ 0 };
	spares_recall_all(stack);
	for_each_registration(registration)
		for_each_listener(stack, &registration->program, listener_wind_up);
}

uint64_t drain_serve(uint64_t now)
{
	struct stack *stack = &acceld.stack;
	uint64_t next;

	if (!stack->departing || drain_is_over())
		return NEVER;
	next = gradual_drain_serve(&gradual_drain, stack, acceld.descriptor_limit / 2);
	if (next != NEVER)
		return next;
	if (stat_get(stack->stats, connections_half_open) && now < grace_ends)
		return grace_ends;
	depart(stack);
	return now;
}

bool drain_is_over(void)
{
	return drained;
}

int drain_revoke(void)
{
	if (acceld.stopping || (acceld.stack.departing && !drain_is_over()))
		return -EBUSY;
	acceld.stack.departing = false;
	set_drained(&acceld.stack, false);
	return 0;
}
