/*
 * A program proves its right to a port by showing the kernel socket that has it. Everything about
 * the port is read from that socket, and nothing is taken on the program's word.
 */
#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "slowpath/control/server.h"
#include "slowpath/daemon.h"
#include "slowpath/net/routes.h"

#define KERNEL_STATE_CLOSE 7
#define KERNEL_STATE_LISTEN 10

struct shown_socket {
	int family, device;
	bool v6_only;
	struct address address;
	uint16_t port;
	uint64_t cookie;
	struct tcp_info info;
};

static uint64_t own_namespace;
static uint32_t reservation_limit;

static bool get_option(int fd, int level, int name, void *value, socklen_t size)
{
	return !getsockopt(fd, level, name, value, &size);
}

static int int_option(int fd, int level, int name)
{
	int value;

	return get_option(fd, level, name, &value, sizeof(value)) ? value : -1;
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

static bool inspect(int fd, uint8_t state, struct shown_socket *shown)
{
	uint64_t namespace = 0;

	shown->family = int_option(fd, SOL_SOCKET, SO_DOMAIN);
	shown->device = int_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX);
	shown->v6_only = shown->family == AF_INET6 && int_option(fd, IPPROTO_IPV6, IPV6_V6ONLY);
	/* A raw socket can have this protocol too, but it has no TCP_INFO. */
	if ((shown->family == AF_INET || shown->family == AF_INET6) &&
	    int_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
	    get_option(fd, IPPROTO_TCP, TCP_INFO, &shown->info, sizeof(shown->info)) &&
	    shown->info.tcpi_state == state &&
	    get_option(fd, SOL_SOCKET, SO_NETNS_COOKIE, &namespace, sizeof(namespace)) &&
	    namespace == own_namespace &&
	    (!shown->device || shown->device == routes_port_index()) && read_name(fd, shown))
		return true;
	stat_add(acceld.stack.stats, kernel_unsuitable, 1);
	return false;
}

int sockets_listen(struct program *program, const struct control_message *request, int fd)
{
	struct shown_socket shown;
	struct listen_key key;
	struct stat status;

	if (!inspect(fd, KERNEL_STATE_LISTEN, &shown) || fstat(fd, &status) ||
	    !get_option(fd, SOL_SOCKET, SO_COOKIE, &shown.cookie, sizeof(shown.cookie)))
		return CONTROL_USE_KERNEL;
	key = (struct listen_key){ shown.address,
				   shown.port,
				   shown.v6_only,
				   shown.device != 0,
				   { shown.family, status.st_uid } };
	/* For a listener, tcpi_sacked is the backlog, already cut down to somaxconn. */
	if (request->id)
		return stack_listen_again(&acceld.stack, program, request->id, &key,
					  shown.info.tcpi_sacked);
	return stack_listen(&acceld.stack, program, &key, shown.info.tcpi_sacked, shown.cookie,
			    &request->open.settings);
}

int sockets_hand_back(struct program *program, const struct control_message *request, int fd)
{
	struct shown_socket shown;

	if (!inspect(fd, KERNEL_STATE_CLOSE, &shown))
		return -EINVAL;
	return stack_hand_back(&acceld.stack, program, request->id, fd, request->reason);
}

/*
 * Linux can use one port towards many destinations, but a bound socket has its port to itself. So
 * accel takes at most half of the range, and lets TIME_WAIT go early well before that.
 */
static bool may_reserve_port(bool chosen_by_program)
{
	struct stats *stats = acceld.stack.stats;

	if (stat_get(stats, ports_reserved) >= reservation_limit / 4)
		stack_shed_port(&acceld.stack);
	return stat_get(stats, ports_reserved) <
	       (chosen_by_program ? acceld.descriptor_limit / 4 * 3 : reservation_limit);
}

static bool bind_some_port(int fd, struct shown_socket *shown)
{
	const int off = 0;
	union socket_name name;
	socklen_t size = name_join(&name, shown->family, &shown->address, 0);

	if (!address_is_any(&shown->address))
		setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &off, sizeof(off));
	return !bind(fd, &name.any, size) && read_name(fd, shown) && shown->port;
}

int sockets_connect(struct program *program, const struct control_message *request, int *fd)
{
	struct stack *stack = &acceld.stack;
	struct shown_socket shown;
	struct tuple tuple;
	struct route route;
	int result;

	if (!inspect(*fd, KERNEL_STATE_CLOSE, &shown))
		return CONTROL_USE_KERNEL;
	tuple = (struct tuple){ shown.address, request->open.address, shown.port,
				request->open.port };
	/* What the kernel would refuse, it may refuse in its own words. */
	if (address_is_v4(&tuple.remote) ? shown.v6_only : shown.family == AF_INET)
		return CONTROL_USE_KERNEL;
	/* The program may have added the address that it now uses. */
	routes_catch_up();
	result = stack_plan_connect(stack, &tuple, &route);
	if (result || (shown.device && route.kind != ROUTE_PORT))
		return CONTROL_USE_KERNEL;
	if (!may_reserve_port(shown.port) || (!shown.port && !bind_some_port(*fd, &shown))) {
		stat_add(stack->stats, kernel_no_ports, 1);
		return CONTROL_USE_KERNEL;
	}
	tuple.local_port = shown.port;
	result = stack_connect(stack, program, &tuple, &route, &request->open.settings, *fd);
	if (result > 0)
		*fd = -1;
	return result;
}

bool sockets_init(void)
{
	uint32_t low = 32768, high = 60999;
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool known =
		get_option(fd, SOL_SOCKET, SO_NETNS_COOKIE, &own_namespace, sizeof(own_namespace));

	if (fd >= 0)
		close(fd);
	read_sysctl("net/ipv4/ip_local_port_range", &low, &high);
	reservation_limit = min_of((high - low + 1) / 2, acceld.descriptor_limit / 2);
	return known;
}
