/*
 * Joins the slow path's TCP, which does no I/O of its own, to the network device, the kernel and
 * programs. Each callback finds the object that does the work.
 */
#include "slowpath/daemon.h"
#include "slowpath/net/repair.h"

static struct acceld *acceld_of(struct stack *stack)
{
	return container_of(stack, struct acceld, stack);
}

static struct netdev *netdev_of(struct stack *stack)
{
	return &acceld_of(stack)->netdev;
}

static void find_route(struct stack *stack, const struct route_query *query, struct route *route)
{
	routes_find(netdev_of(stack), query, route);
}

static bool find_neighbour(struct stack *stack, uint32_t interface, const struct address *address,
			   struct mac *mac)
{
	return routes_neighbour(netdev_of(stack), interface, address, mac);
}

static bool steer_flow(struct stack *stack, const struct tuple *tuple, uint32_t interface, bool on)
{
	struct netdev *netdev = netdev_of(stack);

	return !netdev->ops->steer_flow || netdev->ops->steer_flow(netdev, tuple, interface, on);
}

static bool kernel_agrees(struct stack *stack, const struct listen_key *key,
			  const struct address *address)
{
	struct netdev *netdev = netdev_of(stack);

	return diag_kernel_agrees(&netdev->netns->diag, netdev_ifindex(netdev, 0), stack, key,
				  address);
}

static bool kernel_has(struct stack *stack, const struct tuple *tuple)
{
	struct netdev *netdev = netdev_of(stack);

	return diag_has_connection(&netdev->netns->diag, netdev_ifindex(netdev, 0), tuple);
}

static void refresh_sysctls(struct stack *stack, uint64_t max_age)
{
	sysctl_reader_refresh(&netdev_of(stack)->sysctls, max_age);
}

static void to_kernel(struct stack *stack, uint32_t interface, uint8_t *frame, uint32_t length)
{
	struct netdev *netdev = netdev_of(stack);

	if (!netdev->ops->to_kernel || !netdev->ops->to_kernel(netdev, interface, frame, length))
		stat_add(stack->stats, dropped_queue_full, 1);
}

static int reserve_port(struct stack *stack, uint16_t *port)
{
	return sockets_reserve_port(&acceld_of(stack)->server, port);
}

static void release_port(struct stack *stack, int socket)
{
	repair_close(&acceld_of(stack)->fd_quota, socket);
}

static bool rebuild(struct stack *stack, struct snapshot *end)
{
	return takeover_rebuild(&acceld_of(stack)->server, end);
}

/*
 * A socket that is bound to a device takes no segment from the loopback device. Its own device may
 * be down, so its reader is given the end of the stream by a shutdown too.
 */
static bool replay(struct stack *stack, const struct snapshot *end, const uint8_t *frame,
		   uint32_t length)
{
	if (!end->origin.device)
		return loopback_deliver(&acceld_of(stack)->netns.loopback, frame, length);
	if (end->fin_received)
		shutdown(end->socket, SHUT_RD);
	return false;
}

static void release_muted(struct stack *stack, struct conn *conn, bool lives_on)
{
	takeover_release_muted(&acceld_of(stack)->server, conn, lives_on);
}

const struct stack_io acceld_io = {
	.route = find_route,
	.neighbour = find_neighbour,
	.steer_flow = steer_flow,
	.kernel_agrees = kernel_agrees,
	.kernel_has = kernel_has,
	.refresh_sysctls = refresh_sysctls,
	.to_kernel = to_kernel,
	.wake_program = registry_wake,
	.program_idle = registry_program_idle,
	.memory_of = registry_memory_of,
	.reserve_port = reserve_port,
	.release_port = release_port,
	.rebuild = rebuild,
	.replay = replay,
	.release_muted = release_muted,
	.clear_error = repair_clear_error,
	.reset_on_close = repair_reset_on_close,
};

enum reason acceld_admission(struct stack *stack, struct program *program,
			     const struct tuple *tuple, enum approach approach)
{
	return admission_judge(&acceld_of(stack)->admission,
			       program ? &attached_program_of(program)->cgroups : NULL, tuple,
			       approach);
}
