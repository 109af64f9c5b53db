/*
 * A program proves its right to a port by showing the kernel socket that has it. Everything about
 * the port is read from that socket, and nothing is taken on the program's word.
 */
#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "slowpath/control/server.h"
#include "slowpath/net/established.h"
#include "slowpath/util/sockets.h"

/* What inspect() has read from a program's socket. */
struct shown_socket {
	struct socket_origin origin;
	bool v6_only;
	struct address address;
	uint16_t port;
	uint64_t cookie;
	struct tcp_info info;
};

/*
 * The most descriptors that may hold ports. The last eighth is for programs, their doorbells and
 * hand-back.
 */
static uint32_t port_descriptors(const struct server *server)
{
	return server->fd_quota->descriptor_limit / 8 * 7;
}

static int int_option(int fd, int level, int name)
{
	int value;

	return socket_get(fd, level, name, &value, sizeof(value)) ? value : -1;
}

static bool read_name(int fd, struct shown_socket *shown)
{
	union socket_name name = { .v6 = { 0 } };
	socklen_t size = sizeof(name);

	if (getsockname(fd, &name.any, &size))
		return false;
	name_split(&name, &shown->address, &shown->port);
	return true;
}

/*
 * Reads @fd into @shown. Returns false, and counts that, unless it is a TCP socket in @state that
 * accel can serve.
 */
static bool inspect(struct server *server, struct program *program, int fd, uint8_t state,
		    struct shown_socket *shown)
{
	bool is_tcp = socket_read_tcp_info(fd, &shown->info) &&
		      established_read_origin(fd, &shown->origin, &(struct stat){ 0 });

	shown->v6_only = is_tcp && shown->origin.family == AF_INET6 &&
			 int_option(fd, IPPROTO_IPV6, IPV6_V6ONLY);
	if (is_tcp && shown->info.tcpi_state == state &&
	    netns_has_socket(server->netdev->netns, fd) &&
	    (!shown->origin.device || interfaces_find(server->netdev, shown->origin.device) >= 0) &&
	    read_name(fd, shown))
		return true;
	program_count(server->stack, program, kernel_unsuitable, 1);
	return false;
}

int sockets_listen(struct server *server, struct program *program,
		   const struct control_message *request, int fd)
{
	struct shown_socket shown;
	struct listen_key key;

	/* On a shared interface accel sees no SYN. */
	if (server->netdev->ops->kernel_owned ||
	    !inspect(server, program, fd, KERNEL_STATE_LISTEN, &shown) ||
	    !socket_get(fd, SOL_SOCKET, SO_COOKIE, &shown.cookie, sizeof(shown.cookie)))
		return CONTROL_USE_KERNEL;
	key = (struct listen_key){ shown.address, shown.port, shown.v6_only,
				   shown.origin.device != 0, shown.origin };
	if (!int_option(fd, SOL_SOCKET, SO_REUSEPORT))
		key.cookie = shown.cookie;
	/* For a listener, tcpi_sacked is the backlog, already cut down to somaxconn. */
	if (request->id)
		return stack_listen_again(server->stack, program, request->id, &key,
					  shown.info.tcpi_sacked, shown.cookie);
	return stack_listen(server->stack, program, &key, shown.info.tcpi_sacked, shown.cookie,
			    &request->open.settings);
}

/* The kernel's own connections cannot use a port that is bound, so a quarter is left to them. */
void sockets_read_port_range(struct server *server)
{
	server->port_limit = count_ephemeral_ports() / 4 * 3;
	server->stack->ports.round =
		min_of(server->port_limit, server->fd_quota->descriptor_limit) / 4;
}

static bool may_take_port(struct server *server)
{
	if (server->stack->counts.ports_reserved >= server->port_limit)
		sockets_read_port_range(server);
	return server->stack->counts.ports_reserved < server->port_limit;
}

/* When placeholder sockets hold a quarter of the port budget, the oldest TIME_WAIT ends early. */
static bool may_keep_placeholder(struct server *server)
{
	const struct stack_counts *counts = &server->stack->counts;

	if (counts->ports_reserved - counts->ports_shared >= server->stack->ports.round)
		stack_shed_port(server->stack);
	return counts->ports_reserved < port_descriptors(server);
}

static bool bind_some_port(int fd, struct shown_socket *shown)
{
	const int off = 0;
	union socket_name name;
	socklen_t size = name_join(&name, shown->origin.family, &shown->address, 0);

	if (!address_is_any(&shown->address))
		setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &off, sizeof(off));
	return !bind(fd, &name.any, size) && read_name(fd, shown) && shown->port;
}

int sockets_reserve_port(struct server *server, uint16_t *port)
{
	struct shown_socket any = { .origin.family = AF_INET6 };
	int fd;

	if (!may_take_port(server))
		return -1;
	fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd >= 0) {
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	} else {
		any = (struct shown_socket){ .origin.family = AF_INET,
					     .address = address_from_v4(0) };
		fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	}
	/* The kernel picks the lowest free number, so a high one means that few are left. */
	if (fd >= 0 && ((uint32_t)fd >= port_descriptors(server) || !bind_some_port(fd, &any))) {
		close(fd);
		fd = -1;
	}
	*port = any.port;
	return fd;
}

/*
 * Binds the socket to an ephemeral port. If it has a port already, this sets *@chosen. Only bind()
 * can tell: a socket whose connection has failed or been dissolved still reports its port, but no
 * longer has it.
 */
static bool secure_port(struct netdev *netdev, int fd, struct shown_socket *shown,
			struct tuple *tuple, bool *chosen)
{
	*chosen = !bind_some_port(fd, shown);
	if (*chosen && (errno != EINVAL || !shown->port))
		return false;
	tuple->local_port = shown->port;
	/*
	 * With SO_REUSEADDR, the socket may share its port with a kernel connection on this tuple.
	 */
	return !*chosen ||
	       !diag_has_connection(&netdev->netns->diag, netdev_ifindex(netdev, 0), tuple);
}

/* Releases an ephemeral port, which the kernel does only when the socket returns to CLOSED. */
static bool unbind(int fd)
{
	return !listen(fd, 0) && !shutdown(fd, SHUT_RD);
}

/* acceld keeps the placeholder socket open until the port is no longer needed. */
static int connect_on_own_port(struct server *server, struct program *program,
			       struct opening *opening, struct shown_socket *shown, int *fd)
{
	struct stack *stack = server->stack;
	bool chosen;
	int result;

	if (!fd_quota_allows(server->fd_quota, FD_QUOTA_SOCKET, program->user, 0) ||
	    !may_keep_placeholder(server) ||
	    !secure_port(server->netdev, *fd, shown, &opening->tuple, &chosen)) {
		program_count(stack, program, kernel_no_ports, 1);
		return CONTROL_USE_KERNEL;
	}
	/* The kernel has picked the port with no knowledge of our connections. */
	if (!chosen && !stack_tuple_is_free(stack, &opening->tuple) && unbind(*fd))
		return stack_connect_shared(stack, program, opening);
	/* Charge first: a connection that goes straight to the kernel closes the descriptor. */
	fd_quota_charge(server->fd_quota, *fd, FD_QUOTA_SOCKET, program->user, 0);
	result = stack_connect(stack, program, &opening->tuple, &opening->route, &opening->settings,
			       *fd);
	if (result <= 0) {
		fd_quota_release(server->fd_quota, *fd);
		return result;
	}
	stack_set_origin(program, (uint32_t)result, &opening->origin);
	*fd = -1;
	return result;
}

/*
 * While ports are plentiful the placeholder socket gets one to itself. Then its options decide who
 * else may bind that port, and any hand-back can use it.
 */
static bool wants_own_port(const struct server *server, const struct shown_socket *shown,
			   uint32_t spares)
{
	return shown->port || shown->origin.device ||
	       (!spares && server->stack->counts.ports_reserved <= server->stack->ports.round / 4);
}

int sockets_connect(struct client *client, struct control_message *message, int *fd)
{
	struct server *server = client->server;
	struct program *program = &client->attached->program;
	struct opening opening = { .settings = message->open.settings };
	uint32_t wanted = min_of((uint32_t)message->open.spares, MAX_SPARES);
	struct spares *spares = &message->spares;
	struct stack *stack = server->stack;
	struct shown_socket shown;
	int result;

	if (server->netdev->ops->kernel_owned ||
	    !inspect(server, program, *fd, KERNEL_STATE_CLOSE, &shown))
		return CONTROL_USE_KERNEL;
	opening.tuple = (struct tuple){ shown.address, message->open.address, shown.port,
					message->open.port };
	opening.origin = shown.origin;
	opening.origin.outgoing = true;
	spares->count = 0;
	/* Leave a mismatch of address families to the kernel, which returns its own error. */
	if (address_is_v4(&opening.tuple.remote) ? shown.v6_only : shown.origin.family == AF_INET)
		return CONTROL_USE_KERNEL;
	/* The program may have added the address that it now uses. */
	routes_catch_up(server->netdev);
	result = stack_plan_connect(stack, program, &opening);
	if (result)
		return result;
	if (!stack_may_connect(stack, program, &opening.tuple) ||
	    !account_admits_connection(stack, program))
		return CONTROL_USE_KERNEL;
	if (wants_own_port(server, &shown, wanted))
		return connect_on_own_port(server, program, &opening, &shown, fd);
	result = stack_connect_shared(stack, program, &opening);
	while (result > 0 && spares->count < wanted &&
	       stack_make_spare(stack, program, client->slot, &opening,
				&spares->list[spares->count]))
		spares->count++;
	return result;
}
