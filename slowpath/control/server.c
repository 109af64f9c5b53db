#include "slowpath/control/server.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/control/disposal.h"
#include "slowpath/control/intake.h"
#include "slowpath/control/requests.h"
#include "slowpath/util/sockets.h"

/*
 * Accept many at once, so that a flood of connections does not keep the next program waiting in the
 * backlog.
 */
#define ACCEPTS_PER_ROUND 256

static void on_request(struct watch *watch);

void server_remove_unproven(struct client *client)
{
	struct server *server = client->server;

	for (size_t i = 0; client->may_only_rejoin && i < MAX_UNPROVEN_CLIENTS; i++) {
		if (server->unproven[i] == client)
			server->unproven[i] = NULL;
	}
	client->may_only_rejoin = false;
}

static void add_unproven(struct client *client)
{
	struct server *server = client->server;
	struct client **place = &server->unproven[server->unproven_seen++ % MAX_UNPROVEN_CLIENTS];

	/* Evict the oldest. Only its own handler may drop it, which the shutdown brings about. */
	if (*place)
		shutdown((*place)->watch.fd, SHUT_RDWR);
	*place = client;
	client->may_only_rejoin = true;
}

uid_t server_sender_of(const struct client *client)
{
	return client->may_only_rejoin ? UNPROVEN_SENDER : client->user;
}

static struct client *new_client(struct server *server, int fd, struct ucred peer, uid_t sender)
{
	bool allowed = fd_quota_allows(server->fd_quota, FD_QUOTA_CONNECTION, peer.uid, peer.pid);
	struct client *client = allowed ? calloc(1, sizeof(*client)) : NULL;

	if (!client || !loop_add(&client->watch, fd, on_request)) {
		free(client);
		intake_close(fd, sender);
		return NULL;
	}
	fd_quota_charge(server->fd_quota, fd, FD_QUOTA_CONNECTION, peer.uid, peer.pid);
	client->server = server;
	client->pid = peer.pid;
	client->user = peer.uid;
	return client;
}

static void ask_for_sender(int fd, bool on)
{
	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ on }, sizeof(int));
}

void server_await_pid(struct client *client)
{
	client->pid = 0;
	client->awaits_pid = true;
	ask_for_sender(client->watch.fd, true);
}

struct client *server_add_child(const struct client *parent, int fd)
{
	/* The connection counts against the parent's quota until the child's first message. */
	struct client *child = new_client(
		parent->server, fd, (struct ucred){ parent->pid, parent->user }, parent->user);

	if (child) {
		child->needed_closer = parent->needed_closer;
		server_await_pid(child);
	}
	return child;
}

/*
 * Reads a child's process id from the credentials on its first message. SO_PEERCRED would name the
 * maker of the connection, which is acceld or the parent.
 */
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
	fd_quota_charge(client->server->fd_quota, client->watch.fd, FD_QUOTA_CONNECTION,
			client->user, client->pid);
	if (client->attached)
		registry_note_pid(client);
	ask_for_sender(client->watch.fd, false);
}

void server_drop(struct client *client)
{
	uid_t sender = server_sender_of(client);

	captures_end(client);
	server_remove_unproven(client);
	if (client->attached)
		registry_detach(client);
	if (client->member)
		broker_leave(client->member);
	fd_quota_release(client->server->fd_quota, client->watch.fd);
	intake_close(loop_forget(&client->watch), sender);
	free(client);
}

static void on_request(struct watch *watch)
{
	struct client *client = container_of(watch, struct client, watch);

	if (client->awaits_pid)
		learn_pid(client);
	if (!requests_serve(client))
		server_drop(client);
}

/*
 * Serves a CONTROL_ADOPT that is waiting. Until then the connection counts against the quota of the
 * parent, which may have forked any number of children while acceld stood still.
 */
static void adopt_at_once(struct client *client)
{
	struct control_message first = { 0 };

	recv(client->watch.fd, &first, CONTROL_HEADER_BYTES, MSG_PEEK | MSG_DONTWAIT);
	if (first.op != CONTROL_ADOPT)
		return;
	if (!requests_serve(client))
		server_drop(client);
	else if (client->awaits_pid)
		learn_pid(client);
}

static bool admit(struct server *server, struct watch *watch, bool refuse)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	struct ucred peer = { 0, (uid_t)-1, (gid_t)-1 };
	socklen_t size = sizeof(peer);
	struct client *client;
	uid_t sender;

	if (fd < 0)
		return false;
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	sender = watch == &server->rejoining ? UNPROVEN_SENDER : peer.uid;
	if (refuse) {
		intake_close(fd, sender);
		return true;
	}
	client = new_client(server, fd, peer, sender);
	if (client && watch == &server->rejoining)
		add_unproven(client);
	if (client)
		adopt_at_once(client);
	return true;
}

static void accept_clients(struct server *server, struct watch *watch)
{
	bool is_rejoin_socket = watch == &server->rejoining;
	int accepted = 0;

	errno = 0;
	while (accepted < (is_rejoin_socket ? 1 : ACCEPTS_PER_ROUND) &&
	       disposal_has_room(is_rejoin_socket) && admit(server, watch, false))
		accepted++;
	if (!accepted && (errno == EMFILE || errno == ENFILE)) {
		/*
		 * Out of descriptors: accept on the reserved number and close at once. Otherwise
		 * the program would wait, and the event loop would spin.
		 */
		intake_release_fd();
		admit(server, watch, true);
		intake_reserve_fd();
		stat_add(server->stack->stats, control_errors, 1);
	}
}

static void on_connection(struct watch *watch)
{
	accept_clients(container_of(watch, struct server, listening), watch);
}

static void on_rejoin_connection(struct watch *watch)
{
	accept_clients(container_of(watch, struct server, rejoining), watch);
}

uint64_t server_serve(struct server *server, uint64_t now)
{
	uint64_t due = disposal_serve(now);
	bool can_refuse = intake_reserve_fd();

	/*
	 * To refuse a connection acceld must accept it, with whatever descriptors it has queued.
	 * Stop listening while there is no room for that.
	 */
	loop_pause(&server->listening, !can_refuse || !disposal_has_room(false));
	loop_pause(&server->rejoining, !can_refuse || !disposal_has_room(true));
	return due;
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

void server_init(struct server *server)
{
	server->listening.fd = server->rejoining.fd = server->fault_device = -1;
	server->next_absent_check = server->trimmer.next_pass = NEVER;
	registry_init(&server->registry);
}

bool server_open(struct server *server, const char *path, gid_t group)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	server->path = path;
	sockets_read_port_range(server);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	remove_stale_socket(&address);
	if (fd < 0 || bind_privately(fd, &address))
		return fail("cannot use the control socket %s: %s; %s", path, strerror(errno),
			    errno == EADDRINUSE
				    ? "stop the acceld that has it, or choose another with --socket"
			    : errno == EACCES
				    ? "run acceld as root, or choose another with --socket"
				    : "choose a path in a writable directory with --socket");
	server->listening.fd = fd;
	if (lchown(path, (uid_t)-1, group) && !geteuid())
		return fail("cannot give %s to its group: %s; give acceld CAP_CHOWN", path,
			    strerror(errno));
	intake_reserve_fd();
	return true;
}

bool server_listen(struct server *server)
{
	int fd = server->listening.fd;

	return (!listen(fd, SOMAXCONN) && loop_add(&server->listening, fd, on_connection)) ||
	       fail("cannot listen on %s: %s; check acceld's limits", server->path,
		    strerror(errno));
}

void server_open_to_rejoin(struct server *server)
{
	struct sockaddr_un address;
	socklen_t size = rejoin_address(&address, server->path);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (!bind(fd, (struct sockaddr *)&address, size) && !listen(fd, SOMAXCONN) &&
	    loop_add(&server->rejoining, fd, on_rejoin_connection))
		return;
	log_line("cannot listen on @%s: %s; programs that cannot reach the control socket will not "
		 "rejoin",
		 address.sun_path + 1, strerror(errno));
	close(fd);
}

void server_close(struct server *server)
{
	if (server->listening.fd >= 0)
		unlink(server->path);
}
