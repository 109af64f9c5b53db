#include "slowpath/control/server.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "slowpath/control/captures.h"
#include "slowpath/control/departure.h"
#include "slowpath/control/listing.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/control/shares.h"
#include "slowpath/daemon.h"
#include "slowpath/log.h"
#include "slowpath/place/place.h"
#include "slowpath/policy/admission.h"
#include "slowpath/policy/firewall.h"
#include "slowpath/supervisor.h"

/* A flood of connections must not keep the next program waiting in the backlog. */
#define ACCEPTS_PER_ROUND 256

/* One request and its reply. */
struct exchange {
	struct client *client;
	struct program *program;
	struct control_message message;
	struct fd_list received;
	struct fd_list reply_fds;
	struct iovec page; /* follows the reply */
	int close_afterwards;
};

static struct watch listening = { .fd = -1 };
static int spare_fd;

/* Anyone may connect to this one, so only a few may be kept waiting for. */
static struct watch rejoining = { .fd = -1 };
static struct client *strangers[64];

static void on_request(struct watch *watch);

static void stop_waiting_for(struct client *client)
{
	for (size_t i = 0; client->may_only_rejoin && i < ARRAY_SIZE(strangers); i++) {
		if (strangers[i] == client)
			strangers[i] = NULL;
	}
	client->may_only_rejoin = false;
}

static void wait_for_stranger(struct client *client)
{
	static size_t hand;
	struct client **place = &strangers[hand++ % ARRAY_SIZE(strangers)];

	/* Its own handler drops it. */
	if (*place)
		shutdown((*place)->watch.fd, SHUT_RDWR);
	*place = client;
	client->may_only_rejoin = true;
}

static struct client *new_client(int fd, struct ucred peer)
{
	bool allowed = shares_allow(SHARE_CONNECTION, peer.uid, peer.pid);
	struct client *client = allowed ? calloc(1, sizeof(*client)) : NULL;

	if (!client || !loop_add(&client->watch, fd, on_request)) {
		free(client);
		close_impatiently(fd);
		return NULL;
	}
	shares_charge(fd, SHARE_CONNECTION, peer.uid, peer.pid);
	client->pid = peer.pid;
	client->user = peer.uid;
	return client;
}

static void ask_for_sender(int fd, bool on)
{
	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ on }, sizeof(int));
}

/* We made a child's connection, so SO_PEERCRED would name us. */
static void learn_pid(struct client *client)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct ucred))];
	} space = { .bytes = { 0 } };
	struct msghdr header = { .msg_control = &space, .msg_controllen = sizeof(space) };
	struct ucred sender;

	if (recvmsg(client->watch.fd, &header, MSG_PEEK | MSG_DONTWAIT) < 0)
		return;
	memcpy(&sender, space.bytes + CMSG_LEN(0), sizeof(sender));
	client->pid = sender.pid;
	client->awaits_pid = false;
	shares_charge(client->watch.fd, SHARE_CONNECTION, client->user, client->pid);
	if (client->registration)
		registry_note_pid(client);
	ask_for_sender(client->watch.fd, false);
}

void server_drop(struct client *client)
{
	captures_end(client);
	stop_waiting_for(client);
	if (client->registration)
		registry_detach(client);
	shares_release(client->watch.fd);
	impatience_begin();
	loop_remove(&client->watch);
	impatience_end();
	free(client);
}

static int give_fd(struct exchange *exchange, int fd)
{
	if (fd < 0)
		return fd;
	exchange->reply_fds = (struct fd_list){ 1, { fd } };
	exchange->close_afterwards = fd;
	return 0;
}

/* Marked here, so that the endpoint is released even if the process dies before it reads this. */
static int give_endpoint(struct exchange *exchange, int id)
{
	struct holder *holder = &exchange->program->arena->holders[exchange->client->slot];

	if (id > 0)
		atomic_fetch_or(&holder->endpoints[id / 64], bit_of((uint32_t)id));
	return id;
}

/* A handler returns the reply's id, or a negative errno. */

static int do_attach(struct exchange *exchange)
{
	struct client *client = exchange->client;
	int token = client->registration ? -EISCONN : registry_attach(client);

	if (token > 0)
		exchange->reply_fds = (struct fd_list){
			2, { client->registration->arena_fd, client->registration->fast_doorbell }
		};
	else if (token != -EDQUOT)
		stat_add(acceld.stack.stats, kernel_at_limit, 1);
	return token;
}

static int do_rejoin(struct exchange *exchange)
{
	struct client *client = exchange->client;
	int token = client->registration ? -EISCONN
					 : rejoin_process(client, exchange->received.fds[0],
							  exchange->message.id);

	if (token < 0)
		return token;
	stop_waiting_for(client);
	exchange->reply_fds = (struct fd_list){ 1, { client->registration->fast_doorbell } };
	exchange->message.era = load_relaxed(&client->registration->program.arena->era);
	return token;
}

static int do_drain(struct exchange *exchange)
{
	struct client *client = exchange->client;

	/* An attached connection outlives setuid. */
	if (client->registration || (client->user && client->user != geteuid()))
		return -EPERM;
	if (!exchange->message.id)
		return departure_revoke();
	departure_begin();
	return 0;
}

static int do_fork(struct exchange *exchange)
{
	struct client *child;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return -errno;
	/* On failure the child's connection ends as soon as this end is closed. */
	give_fd(exchange, pair[1]);
	/* It counts as the parent's until the child has spoken. */
	child = new_client(pair[0],
			   (struct ucred){ exchange->client->pid, exchange->client->user });
	if (!child)
		return -ENOMEM;
	child->pid = 0;
	child->awaits_pid = true;
	ask_for_sender(pair[0], true);
	return registry_add_process(exchange->client->registration, child);
}

static int do_listen(struct exchange *exchange)
{
	admission_follow(exchange->client, true);
	return give_endpoint(exchange, sockets_listen(exchange->program, &exchange->message,
						      exchange->received.fds[0]));
}

static int do_connect(struct exchange *exchange)
{
	admission_follow(exchange->client, false);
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
		program_count_reason(&acceld.stack, exchange->program, STAT_kernel_stdio,
				     exchange->message.reason);
	return 0;
}

static int do_doorbell(struct exchange *exchange)
{
	if (exchange->received.count)
		return rejoin_doorbell(exchange->client->registration, exchange->message.id,
				       exchange->received.fds[0]);
	return give_fd(exchange,
		       registry_new_doorbell(exchange->client->registration, exchange->message.id));
}

static int do_ring(struct exchange *exchange)
{
	registry_wake(exchange->program, exchange->message.id, CHANNEL_ON_DOORBELL);
	return 0;
}

/* The program's mailbox is served before every request. */
static int do_nothing(struct exchange *exchange UNUSED)
{
	return 0;
}

/* A parent may have seen its child end before the child's connection has had its turn here. */
static int do_reap(struct exchange *exchange)
{
	registry_reap(exchange->client);
	return 0;
}

static int do_info(struct exchange *exchange)
{
	return stack_info(&acceld.stack, exchange->program, exchange->message.id,
			  &exchange->message.info);
}

static int do_stats(struct exchange *exchange)
{
	firewall_now(); /* for its gauges */
	for (int i = 0; i < STAT_COUNT; i++)
		exchange->message.stats[i] = core_stat(acceld.core, i);
	return acceld.stack.departing ? -ESHUTDOWN : supervisor_is_ready() ? 0 : -EAGAIN;
}

static int do_list(struct exchange *exchange)
{
	int next =
		listing_fill(&acceld.stack, exchange->client, &exchange->message, &exchange->page);

	exchange->message.listing.bytes = (uint32_t)exchange->page.iov_len;
	return next;
}

static int do_capture(struct exchange *exchange)
{
	int area = captures_begin(exchange->client);

	exchange->reply_fds = (struct fd_list){ 1, { area } };
	return min_of(area, 0);
}

static int do_placement(struct exchange *exchange)
{
	exchange->message.placement = placement;
	return 0;
}

static int do_pin(struct exchange *exchange)
{
	int cpu = pins_take(&exchange->client->pins, &placement, &exchange->message.cpus,
			    exchange->message.id - 1);

	stat_add(acceld.stack.stats, threads_pinned, cpu >= 0);
	return cpu;
}

static int do_unpin(struct exchange *exchange)
{
	uint64_t gone = pins_return(&exchange->client->pins, exchange->message.id);

	stat_add(acceld.stack.stats, threads_pinned, -gone);
	return 0;
}

static bool may_handle_faults(const struct client *client)
{
	const struct options *options = &acceld.options;

	/* The user is whoever made the connection, and an attached one outlives setuid. */
	if (client->registration)
		return false;
	for (uint32_t i = 0; i < options->userfaultfd_user_count; i++) {
		if (options->userfaultfd_users[i] == client->user)
			return true;
	}
	return false;
}

static int do_userfaultfd(struct exchange *exchange)
{
	if (!may_handle_faults(exchange->client)) {
		stat_add(acceld.stack.stats, userfaultfd_refused, 1);
		return -EPERM;
	}
	stat_add(acceld.stack.stats, userfaultfd_granted, 1);
	exchange->reply_fds = (struct fd_list){ 1, { acceld.fault_device } };
	return 0;
}

static const struct handler {
	int (*run)(struct exchange *exchange);
	bool for_anyone, with_socket, no_reply;
	bool opens; /* and so is refused by a departing acceld */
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
	[CONTROL_REJOIN] = { do_rejoin, .for_anyone = true, .with_socket = true, .opens = true },
	[CONTROL_DRAIN] = { do_drain, .for_anyone = true },
};

/* A client that does not read its replies is not waited for. */
static bool reply(struct exchange *exchange, int result)
{
	struct control_message *message = &exchange->message;
	ssize_t sent;

	/* Its own end of a connection must be able to start the moment that it knows of it. */
	if (acceld.stack.fast_path_needed)
		supervisor_wake_fast_path();
	message->version = PROTOCOL_VERSION;
	message->result = min_of(result, 0);
	message->id = (uint32_t)max_of(result, 0);
	sent = message_send(exchange->client->watch.fd, message, sizeof(*message),
			    result < 0 ? NULL : &exchange->reply_fds, MSG_DONTWAIT);
	if (sent > 0 && exchange->page.iov_len)
		sent = message_send(exchange->client->watch.fd, exchange->page.iov_base,
				    exchange->page.iov_len, NULL, MSG_DONTWAIT);
	/* One that was killed while it waited has broken no rule. The next read finds it gone. */
	return sent > 0 || sent == -EPIPE || sent == -ECONNRESET;
}

static void close_received(struct exchange *exchange)
{
	while (exchange->received.count) {
		int fd = exchange->received.fds[--exchange->received.count];

		if (fd >= 0)
			close_impatiently(fd);
	}
}

/* Returns false when the client has broken the protocol. */
static bool handle(struct exchange *exchange, ssize_t length)
{
	const struct control_message *message = &exchange->message;
	const struct handler *handler =
		message->op < CONTROL_OPS ? &handlers[message->op] : handlers;
	int result;

	if (message->version != PROTOCOL_VERSION) {
		reply(exchange, -EPROTO);
		return false;
	}
	if (length != sizeof(*message) || !handler->run ||
	    (!handler->for_anyone && !exchange->program) ||
	    (exchange->client->may_only_rejoin && message->op != CONTROL_REJOIN))
		return false;
	exchange->client->on_trial = false;
	if (exchange->program)
		stack_serve_program(&acceld.stack, exchange->program);
	/* The socket is also missing when we have no descriptor left to receive it in. */
	if (handler->with_socket && exchange->received.count != 1) {
		program_count(&acceld.stack, exchange->program, kernel_at_limit, 1);
		result = CONTROL_USE_KERNEL;
	} else if (handler->opens && acceld.stack.departing) {
		program_count(&acceld.stack, exchange->program, kernel_stopping,
			      exchange->program != NULL);
		result = exchange->program ? CONTROL_USE_KERNEL : -ESHUTDOWN;
	} else if (handler->opens && !exchange->program &&
		   !sockets_in_our_namespace(exchange->client->watch.fd)) {
		/* Our end of a connection is made in the namespace of the other. */
		stat_add(acceld.stack.stats, kernel_other_namespace, 1);
		result = CONTROL_OTHER_NAMESPACE;
	} else {
		result = handler->run(exchange);
	}
	/* Before the reply: a listener must not stay open here once its owner has closed it. */
	close_received(exchange);
	return handler->no_reply || reply(exchange, result);
}

static void on_request(struct watch *watch)
{
	struct client *client = container_of(watch, struct client, watch);
	struct exchange exchange = { .client = client, .close_afterwards = -1 };
	ssize_t length;
	bool keep;

	impatience_begin();
	if (client->awaits_pid)
		learn_pid(client);
	length = message_receive(watch->fd, &exchange.message, sizeof(exchange.message),
				 &exchange.received, MSG_DONTWAIT);
	impatience_end();
	keep = length == -EAGAIN;
	if (client->registration)
		exchange.program = &client->registration->program;
	if (length > 0 && !client->reaped) {
		keep = handle(&exchange, length);
		stat_add(acceld.stack.stats, control_errors, !keep);
	}
	close_received(&exchange);
	if (exchange.close_afterwards >= 0)
		close(exchange.close_afterwards);
	if (!keep)
		server_drop(client);
}

static bool admit(struct watch *watch)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	struct ucred peer = { 0, (uid_t)-1, (gid_t)-1 };
	socklen_t size = sizeof(peer);
	struct client *client;

	if (fd < 0)
		return false;
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	client = new_client(fd, peer);
	if (client && watch == &rejoining)
		wait_for_stranger(client);
	return true;
}

static void on_connection(struct watch *watch)
{
	int accepted = 0;

	while (accepted < (watch == &rejoining ? 1 : ACCEPTS_PER_ROUND) && admit(watch))
		accepted++;
	if (!accepted && (errno == EMFILE || errno == ENFILE)) {
		/* Refuses at once, where the program would otherwise wait and we would spin. */
		close(spare_fd);
		close_impatiently(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC));
		spare_fd = fcntl(watch->fd, F_DUPFD_CLOEXEC, 0);
		stat_add(acceld.stack.stats, control_errors, 1);
	}
}

static int bind_privately(int fd, const struct sockaddr_un *address)
{
	mode_t before = umask(0);
	char path[sizeof(address->sun_path)];
	int result;

	memcpy(path, address->sun_path, sizeof(path));
	mkdir(dirname(path), 0755);
	umask(0117);
	result = bind(fd, (const struct sockaddr *)address, sizeof(*address));
	umask(before);
	return result;
}

bool server_open(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *path = acceld.options.socket;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	memcpy(address.sun_path, path, sizeof(address.sun_path));
	remove_stale_socket(&address);
	if (fd < 0 || bind_privately(fd, &address))
		return fail("cannot use the control socket %s: %s; %s", path, strerror(errno),
			    errno == EADDRINUSE
				    ? "stop the acceld that has it, or choose another with --socket"
			    : errno == EACCES
				    ? "run acceld as root, or choose another with --socket"
				    : "choose a path in a writable directory with --socket");
	listening.fd = fd;
	if (lchown(path, (uid_t)-1, acceld.options.group) && !geteuid())
		return fail("cannot give %s to its group: %s; give acceld CAP_CHOWN", path,
			    strerror(errno));
	spare_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return true;
}

bool server_listen(void)
{
	int fd = listening.fd;

	return (!listen(fd, SOMAXCONN) && loop_add(&listening, fd, on_connection)) ||
	       fail("cannot listen on %s: %s; check acceld's limits", acceld.options.socket,
		    strerror(errno));
}

void server_open_to_rejoin(void)
{
	struct sockaddr_un address;
	socklen_t size = rejoin_address(&address, acceld.options.socket);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (!bind(fd, (struct sockaddr *)&address, size) && !listen(fd, SOMAXCONN) &&
	    loop_add(&rejoining, fd, on_connection))
		return;
	log_line("cannot listen on @%s: %s; programs that cannot reach the control socket will not "
		 "rejoin",
		 address.sun_path + 1, strerror(errno));
	close(fd);
}

void server_close(void)
{
	if (listening.fd >= 0)
		unlink(acceld.options.socket);
}
