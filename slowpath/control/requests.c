#include "slowpath/control/requests.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "slowpath/control/captures.h"
#include "slowpath/control/disposal.h"
#include "slowpath/control/drain.h"
#include "slowpath/control/intake.h"
#include "slowpath/control/listing.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/control/server.h"
#include "slowpath/control/statistics.h"
#include "slowpath/direct/rescue.h"
#include "slowpath/util/linger.h"

/* One request and its reply. */
struct exchange {
	struct server *server;
	struct client *client;
	struct program *program;
	/* Whom the received descriptors count against (disposal.h). */
	uid_t sender;
	struct control_message message;
	struct fd_list received;
	struct fd_list reply_fds;
	struct iovec list; /* the body of the reply, if control_reply_is_list() */
	/* A descriptor to close once the reply has been sent, or -1. */
	int close_afterwards;
};

static int give_fd(struct exchange *exchange, int fd)
{
	if (fd < 0)
		return fd;
	exchange->reply_fds = (struct fd_list){ 1, { fd } };
	exchange->close_afterwards = fd;
	return 0;
}

static void close_received(struct exchange *exchange)
{
	while (exchange->received.count) {
		int fd = exchange->received.fds[--exchange->received.count];

		if (fd >= 0 && !dispose_of_file(fd, exchange->sender))
			exchange->client->needed_closer = true;
	}
}

/*
 * Records that the client holds endpoint @id. acceld does that, and not the shim, so that the
 * endpoint is released even if the process dies before it reads the reply.
 */
static int give_endpoint(struct exchange *exchange, int id)
{
	struct holder *holder = &exchange->program->arena->holders[exchange->client->slot];

	if (id > 0)
		atomic_fetch_or(&holder->endpoints[id / 64], bit_of((uint32_t)id));
	return id;
}

/* Each do_*() handles one op, and returns the reply's id or a negative errno. */

static int do_attach(struct exchange *exchange)
{
	struct server *server = exchange->server;
	struct client *client = exchange->client;
	int token;

	if (exchange->message.id == ATTACH_IF_DEVICE && !netdev_is_present(server->netdev))
		return CONTROL_NO_DEVICE;
	/* Refuse now a program whose connection would be closed when it sent its first socket. */
	if (!disposal_admits(exchange->sender, false)) {
		disposal_note_refusal(server->stack, exchange->sender);
		return -EMFILE;
	}
	token = client->attached ? -EISCONN : registry_attach(client);
	if (token > 0)
		exchange->reply_fds = (struct fd_list){
			2, { client->attached->arena_fd, client->attached->fast_doorbell }
		};
	else if (token != -EDQUOT)
		stat_add(server->stack->stats, kernel_at_limit, 1);
	return token;
}

static int do_rejoin(struct exchange *exchange)
{
	struct client *client = exchange->client;
	int token = client->attached ? -EISCONN
				     : rejoin_process(client, exchange->received.fds[0],
						      exchange->message.id);

	if (token < 0)
		return token;
	server_remove_unproven(client);
	exchange->reply_fds = (struct fd_list){ 1, { client->attached->fast_doorbell } };
	exchange->message.daemon_generation =
		load_relaxed(&client->attached->program.arena->daemon_generation);
	return token;
}

static int do_join_direct(struct exchange *exchange)
{
	struct client *client = exchange->client;
	bool has_ticket = exchange->received.count;
	uid_t user = has_ticket ? broker_ticket_user(exchange->received.fds[0]) : client->user;

	if (client->attached)
		return -EISCONN;
	if (user == (uid_t)-1 || (client->may_only_rejoin && !has_ticket))
		return -EPERM;
	if (has_ticket || !give_fd(exchange, broker_make_ticket(user)))
		client->member =
			broker_join(exchange->server->broker, client->watch.fd, client->pid, user);
	if (!client->member) {
		stat_add(exchange->server->stack->stats, kernel_at_limit, 1);
		return -EMFILE;
	}
	server_remove_unproven(client);
	return 0;
}

static int do_offer(struct exchange *exchange)
{
	struct member *member = exchange->client->member;
	struct proven_end proven;
	int result = broker_inspect(
		member, exchange->received.count == 1 ? exchange->received.fds[0] : -1, &proven);

	/* A program that has its grant may close the socket, and that must be the last close. */
	close_received(exchange);
	return result ?: broker_offer(member, &proven, exchange->message.id);
}

static int do_withdraw(struct exchange *exchange)
{
	broker_withdraw(exchange->client->member, exchange->message.id);
	return 0;
}

static int do_begin_rescue(struct exchange *exchange)
{
	if (exchange->received.count != 1)
		return -EMFILE;
	return give_fd(exchange, rescue_begin(exchange->client->member, exchange->received.fds[0]));
}

static int do_rescue(struct exchange *exchange)
{
	if (exchange->received.count != 2)
		return -EMFILE;
	return give_fd(exchange, rescue_finish(exchange->client->member, exchange->server->fd_quota,
					       exchange->received.fds[0], exchange->received.fds[1],
					       exchange->message.rescue));
}

static int do_drain(struct exchange *exchange)
{
	struct server *server = exchange->server;
	struct client *client = exchange->client;

	/*
	 * client->user is the user who connected. An attached process may have called setuid since.
	 */
	if (client->attached || (client->user && client->user != geteuid()))
		return -EPERM;
	if (!exchange->message.id)
		return drain_resume(server);
	drain_begin(server);
	return 0;
}

/* Makes a control connection, whose other end the reply carries. Returns NULL on failure. */
static struct client *give_connection(struct exchange *exchange)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return NULL;
	/* If the request fails, the connection ends as soon as this end is closed. */
	give_fd(exchange, pair[1]);
	return server_add_child(exchange->client, pair[0]);
}

static int do_fork(struct exchange *exchange)
{
	struct client *child = give_connection(exchange);

	return child ? registry_add_process(exchange->client->attached, child) : -EMFILE;
}

static int do_separate(struct exchange *exchange)
{
	struct client *successor = give_connection(exchange);

	if (successor)
		successor->may_only_attach = true;
	return successor ? 0 : -EMFILE;
}

static int do_accept(struct exchange *exchange)
{
	return give_endpoint(exchange, stack_accept(exchange->server->stack, exchange->program,
						    exchange->message.id));
}

static int do_retire(struct exchange *exchange)
{
	return stack_retire(exchange->server->stack, exchange->program, exchange->message.id);
}

static void follow_cgroup(struct client *client, bool listening)
{
	admission_follow(client->server->admission, &client->attached->cgroups, client->pid,
			 &client->followed_at, listening);
}

static int do_listen(struct exchange *exchange)
{
	follow_cgroup(exchange->client, true);
	return give_endpoint(exchange,
			     sockets_listen(exchange->server, exchange->program, &exchange->message,
					    exchange->received.fds[0]));
}

static int do_connect(struct exchange *exchange)
{
	follow_cgroup(exchange->client, false);
	return give_endpoint(exchange, sockets_connect(exchange->client, &exchange->message,
						       &exchange->received.fds[0]));
}

static int do_hand_back(struct exchange *exchange)
{
	return sockets_hand_back(exchange->client, &exchange->message, exchange->received.fds[0]);
}

static int do_collect(struct exchange *exchange)
{
	int socket = stack_collect(exchange->program, exchange->message.id);

	exchange->reply_fds = (struct fd_list){ 1, { socket } };
	return min_of(socket, 0);
}

static int do_left(struct exchange *exchange)
{
	if (exchange->message.reason < REASON_COUNT)
		program_count_reason(exchange->server->stack, exchange->program, STAT_kernel_stdio,
				     exchange->message.reason);
	return 0;
}

static int do_doorbell(struct exchange *exchange)
{
	if (exchange->received.count)
		return rejoin_doorbell(exchange->client->attached, exchange->message.id,
				       &exchange->received.fds[0]);
	return give_fd(exchange,
		       registry_new_doorbell(exchange->client->attached, exchange->message.id));
}

static int do_pool(struct exchange *exchange)
{
	return pools_accept(exchange->client->attached, &exchange->received.fds[0],
			    exchange->message.id);
}

static int do_ring(struct exchange *exchange)
{
	registry_wake(exchange->program, exchange->message.id, READY_SET_ON_DOORBELL);
	return 0;
}

static int do_review(struct exchange *exchange)
{
	stack_review_endpoint(exchange->server->stack, exchange->program, exchange->message.id);
	return 0;
}

/* For requests that only need the program's mailbox served, which handle() does for all. */
static int do_nothing(struct exchange *exchange UNUSED)
{
	return 0;
}

/* A parent may have seen its child end before the event loop has seen the child's hang-up. */
static int do_reap(struct exchange *exchange)
{
	registry_reap(exchange->client);
	return 0;
}

static int do_info(struct exchange *exchange)
{
	return stack_info(exchange->server->stack, exchange->program, exchange->message.id,
			  &exchange->message.info);
}

static int do_stats(struct exchange *exchange)
{
	struct server *server = exchange->server;

	firewall_now(&server->netdev->netns->firewall); /* refreshes the firewall's gauges */
	broker_collect(server->broker);
	exchange->list = statistics_of_daemons(server->stack->shm);
	if (server->stack->draining)
		return -ESHUTDOWN;
	return supervisor_is_ready(server->supervisor) || !netdev_is_present(server->netdev)
		       ? 0
		       : -EAGAIN;
}

static int do_list(struct exchange *exchange)
{
	if (!exchange->message.id)
		broker_collect(exchange->server->broker);
	return listing_fill(exchange->server->stack, exchange->client, &exchange->message,
			    &exchange->list);
}

static int do_capture(struct exchange *exchange)
{
	int area = captures_begin(exchange->client);

	exchange->reply_fds = (struct fd_list){ 1, { area } };
	return min_of(area, 0);
}

static int do_placement(struct exchange *exchange)
{
	exchange->message.placement = exchange->server->placer->placement;
	return 0;
}

static int do_pin(struct exchange *exchange)
{
	struct server *server = exchange->server;
	int cpu =
		pins_take(&server->pin_totals, &exchange->client->pins, &server->placer->placement,
			  &exchange->message.cpus, exchange->message.id - 1);

	stat_add(server->stack->stats, threads_pinned, cpu >= 0);
	return cpu;
}

static int do_unpin(struct exchange *exchange)
{
	struct server *server = exchange->server;
	uint64_t gone =
		pins_return(&server->pin_totals, &exchange->client->pins, exchange->message.id);

	stat_add(server->stack->stats, threads_pinned, -gone);
	return 0;
}

static bool may_handle_faults(const struct client *client)
{
	const struct policy *policy = client->server->policy;

	/*
	 * client->user is the user who connected. An attached process may have called setuid since.
	 */
	if (client->attached)
		return false;
	for (uint32_t i = 0; i < policy->userfaultfd_user_count; i++) {
		if (policy->userfaultfd_users[i] == client->user)
			return true;
	}
	return false;
}

static int do_userfaultfd(struct exchange *exchange)
{
	struct server *server = exchange->server;

	if (!may_handle_faults(exchange->client)) {
		stat_add(server->stack->stats, userfaultfd_refused, 1);
		return -EPERM;
	}
	stat_add(server->stack->stats, userfaultfd_granted, 1);
	exchange->reply_fds = (struct fd_list){ 1, { server->fault_device } };
	return 0;
}

static const struct handler {
	int (*run)(struct exchange *exchange);
	/* for_anyone: the client need not be attached. with_socket: it must send one descriptor. */
	bool for_anyone, with_socket, no_reply;
	bool for_members; /* it is for clients that have done CONTROL_JOIN_DIRECT, and only they */
	bool proves_user; /* it may come by the rejoin socket */
	bool opens;	  /* it starts something new, so a draining acceld refuses it */
} handlers[CONTROL_OPS] = {
	[CONTROL_ATTACH] = { do_attach, .for_anyone = true, .opens = true },
	[CONTROL_FORK] = { do_fork },
	[CONTROL_LISTEN] = { do_listen, .with_socket = true, .opens = true },
	[CONTROL_CONNECT] = { do_connect, .with_socket = true, .opens = true },
	[CONTROL_DOORBELL] = { do_doorbell },
	[CONTROL_RING] = { do_ring, .no_reply = true },
	[CONTROL_WAKE] = { do_nothing, .no_reply = true },
	[CONTROL_SYNC] = { do_nothing },
	[CONTROL_INFO] = { do_info },
	[CONTROL_STATS] = { do_stats, .for_anyone = true },
	[CONTROL_HAND_BACK] = { do_hand_back, .with_socket = true },
	[CONTROL_COLLECT] = { do_collect },
	[CONTROL_LEFT] = { do_left, .no_reply = true },
	[CONTROL_USERFAULTFD] = { do_userfaultfd, .for_anyone = true },
	[CONTROL_REAP] = { do_reap },
	[CONTROL_PLACEMENT] = { do_placement, .for_anyone = true },
	[CONTROL_PROGRAMS] = { do_list, .for_anyone = true },
	[CONTROL_SOCKETS] = { do_list, .for_anyone = true },
	[CONTROL_CAPTURE] = { do_capture, .for_anyone = true },
	[CONTROL_PIN] = { do_pin },
	[CONTROL_UNPIN] = { do_unpin, .no_reply = true },
	[CONTROL_HELLO] = { do_nothing, .no_reply = true },
	[CONTROL_REJOIN] = { do_rejoin, .for_anyone = true, .with_socket = true,
			     .proves_user = true, .opens = true },
	[CONTROL_DRAIN] = { do_drain, .for_anyone = true },
	[CONTROL_POOL] = { do_pool, .with_socket = true },
	[CONTROL_REVIEW] = { do_review, .no_reply = true },
	[CONTROL_SEPARATE] = { do_separate },
	[CONTROL_ACCEPT] = { do_accept },
	[CONTROL_RETIRE] = { do_retire },
	[CONTROL_JOIN_DIRECT] = { do_join_direct, .for_anyone = true, .proves_user = true,
				  .opens = true },
	[CONTROL_PING] = { do_nothing, .for_members = true },
	[CONTROL_OFFER] = { do_offer, .for_members = true },
	[CONTROL_WITHDRAW] = { do_withdraw, .for_members = true },
	[CONTROL_BEGIN_RESCUE] = { do_begin_rescue, .for_members = true },
	[CONTROL_RESCUE] = { do_rescue, .for_members = true },
};

/* Sends the reply without waiting. Returns false if the client has let its queue fill up. */
static bool reply(struct exchange *exchange, int result)
{
	struct server *server = exchange->server;
	struct control_message *message = &exchange->message;
	struct iovec parts[] = { { message, CONTROL_HEADER_BYTES }, exchange->list };
	ssize_t sent;

	/* Wake the fast path first, so that a new connection works as soon as the client has it. */
	if (server->stack->fast_path_needed)
		supervisor_wake_fast_path(server->supervisor);
	message->version = PROTOCOL_VERSION;
	message->result = min_of(result, 0);
	message->id = (uint32_t)max_of(result, 0);
	if (!control_reply_is_list(message->op))
		parts[1] = (struct iovec){ (char *)message + CONTROL_HEADER_BYTES,
					   control_reply_length(message->op, message->result) };
	message->length = (uint32_t)parts[1].iov_len;
	sent = message_send_parts(exchange->client->watch.fd, parts, ARRAY_SIZE(parts),
				  result < 0 ? NULL : &exchange->reply_fds, MSG_DONTWAIT);
	/* A client that was killed while it waited broke no rule. The next read finds it gone. */
	return sent > 0 || sent == -EPIPE || sent == -ECONNRESET;
}

/* Whether the header, the op and the @size of what has arrived agree on the body's length. */
static bool has_right_length(const struct control_message *request, size_t size)
{
	return size == CONTROL_HEADER_BYTES + request->length &&
	       request->length == control_request_length(request->op);
}

static bool may_ask(const struct client *client, const struct handler *handler)
{
	/* A member may have given up its privileges since it connected, or got its ticket. */
	if (client->member)
		return handler->for_members;
	if (client->may_only_rejoin)
		return handler->proves_user;
	if (client->may_only_attach && !client->attached)
		return handler == &handlers[CONTROL_ATTACH];
	return handler->for_anyone || (client->attached && !handler->for_members);
}

/* Returns false when the client has broken the protocol. */
static bool handle(struct exchange *exchange, ssize_t length)
{
	struct server *server = exchange->server;
	const struct control_message *message = &exchange->message;
	const struct handler *handler =
		message->op < CONTROL_OPS ? &handlers[message->op] : handlers;
	int result;

	/*
	 * A message shorter than a header reads as zeros from there on, and fails one of these
	 * checks.
	 */
	if (message->version != PROTOCOL_VERSION) {
		reply(exchange, -EPROTO);
		return false;
	}
	if (!has_right_length(message, (size_t)length) || !handler->run ||
	    !may_ask(exchange->client, handler))
		return false;
	exchange->client->rejoin_unconfirmed = false;
	if (exchange->program)
		stack_serve_program(server->stack, exchange->program);
	/* The socket is also missing when we have no descriptor left to receive it in. */
	if (handler->with_socket && exchange->received.count != 1) {
		program_count(server->stack, exchange->program, kernel_at_limit, 1);
		result = CONTROL_USE_KERNEL;
	} else if (handler->opens && server->stack->draining) {
		program_count(server->stack, exchange->program, kernel_stopping,
			      exchange->program != NULL);
		result = exchange->program ? CONTROL_USE_KERNEL : -ESHUTDOWN;
	} else if (handler->opens && !exchange->program &&
		   !netns_has_socket(server->netdev->netns, exchange->client->watch.fd)) {
		/* acceld's end of a control connection is made in the client's namespace. */
		stat_add(server->stack->stats, kernel_other_namespace, 1);
		result = CONTROL_OTHER_NAMESPACE;
	} else {
		result = handler->run(exchange);
	}
	/*
	 * Close before replying: a listener must not stay open here after its owner has closed it.
	 */
	close_received(exchange);
	return handler->no_reply || reply(exchange, result);
}

bool requests_serve(struct client *client)
{
	struct server *server = client->server;
	struct exchange exchange = { .server = server,
				     .client = client,
				     .sender = server_sender_of(client),
				     .close_afterwards = -1 };
	bool admitted = disposal_admits(exchange.sender, (client->attached || client->member) &&
								 !client->needed_closer);
	ssize_t length =
		intake_receive(client->watch.fd, exchange.sender, &exchange.message,
			       sizeof(exchange.message), admitted ? &exchange.received : NULL);
	bool keep = length == -EAGAIN;

	if (length == -ETOOMANYREFS && !admitted)
		disposal_note_refusal(server->stack, exchange.sender);
	else if (length == -ETOOMANYREFS)
		stat_add(server->stack->stats, control_errors, 1);
	if (client->attached)
		exchange.program = &client->attached->program;
	if (length > 0 && !client->reaped) {
		keep = handle(&exchange, length);
		stat_add(server->stack->stats, control_errors, !keep);
	}
	close_received(&exchange);
	/* The program may already have made a rescued socket linger, and closed it. */
	if (exchange.close_afterwards >= 0)
		close_without_lingering(exchange.close_afterwards);
	return keep;
}
