/* xdp_ops: an XDP program on one interface redirects accel's frames to AF_XDP sockets. */
#include <errno.h>
#include <linux/if_link.h>
#include <stdio.h>

#include "slowpath/net/steering.h"
#include "slowpath/net/tc_filter.h"

/* The most receive queues that the fast path opens. */
#define XDP_QUEUES_MAX 16u
/* A frame must fit into one page, after the headroom that the kernel and DPDK take. */
#define XDP_MTU_MAX 3400u

#define USE_TC "use --steering tc"

#define set_obstacle(interface, ...) \
	snprintf((interface)->obstacle, sizeof((interface)->obstacle), __VA_ARGS__)

/*
 * The kernel's generic XDP suits a NIC. On a device made in software it would bring us merged
 * segments that fit no buffer, so those need their driver's own.
 */
static bool attach(struct netdev *netdev, const struct link_info *link)
{
	LIBBPF_OPTS(bpf_link_create_opts, how, .flags = link->kind[0] ? XDP_FLAGS_DRV_MODE : 0);

	/* The link's descriptor stays open for as long as we live. */
	return bpf_link_create(bpf_program__fd(netdev->steering->progs.xsk_def_prog), link->index,
			       BPF_XDP, &how) >= 0;
}

static bool xdp_open(struct netdev *netdev)
{
	struct interface *interface = &netdev->interfaces[0];
	const struct link_info *link = &interface->link;

	if (!steering_open(netdev, false))
		return false;
	/* This removes only what an acceld has left that was killed while it steered by tc. */
	tc_filter_detach(&netdev->netns->rtnetlink, link->index, false);
	steering_describe(netdev, 0)->queues = link->rx_queues;
	/* Between the two ends of a veth the kernel never finishes a checksum. */
	netdev->stack->shm->partial_checksums = !strcmp(link->kind, "veth");

	/* A bond would take the program, but its frames come by its ports' queues. */
	if (!link->ethernet || (link->kind[0] && strcmp(link->kind, "veth") != 0))
		set_obstacle(interface, "it is a %s device, which has no AF_XDP; " USE_TC,
			     link->kind[0] ? link->kind : "point-to-point");
	else if (link->rx_queues > XDP_QUEUES_MAX)
		set_obstacle(interface, "it has %u receive queues, and the limit is %u; " USE_TC,
			     link->rx_queues, XDP_QUEUES_MAX);
	else if (attach(netdev, link))
		return true;
	else if (errno == EBUSY || errno == EEXIST)
		set_obstacle(interface, "it has another XDP program; " USE_TC);
	else if (link->mtu > XDP_MTU_MAX || errno == ERANGE)
		set_obstacle(interface, "its MTU, or a veth peer's, is too large for XDP; " USE_TC);
	else
		set_obstacle(interface, "it takes no XDP program: %s; " USE_TC, strerror(errno));
	netdev->is_unusable = true;
	return true;
}

static void xdp_prepare(struct netdev *netdev, char devargs[LINK_TEXT_MAX])
{
	snprintf(devargs, LINK_TEXT_MAX, "net_af_xdp0,iface=%s,queue_count=%u",
		 netdev->interfaces[0].link.name, netdev->steering->bss->interfaces[0].queues);
}

static void xdp_follow(struct netdev *netdev, uint32_t place, bool filters UNUSED)
{
	struct interface *interface = &netdev->interfaces[place];

	if (netdev->is_unusable)
		return;
	steering_describe(netdev, place);
	interface->obstacle[0] = '\0';
	if (interface->link.mtu > XDP_MTU_MAX)
		set_obstacle(interface, "its MTU is above %u, the limit of AF_XDP; " USE_TC,
			     XDP_MTU_MAX);
	else if (tc_has_programs(&netdev->netns->rtnetlink, interface->link.index))
		set_obstacle(interface, "it has tc filters, which AF_XDP would skip; " USE_TC);
}

/*
 * Nothing can be injected before a driver's XDP hook, so the proof is the first TCP segment from
 * the wire. One always comes before a takeover, since the kernel has had a handshake by then.
 */
static bool xdp_is_proven(struct netdev *netdev, uint32_t place, const char **why)
{
	const struct steer_interface *seen = &netdev->steering->bss->interfaces[place];

	if (!__atomic_load_n(&seen->missed, __ATOMIC_RELAXED))
		return __atomic_load_n(&seen->reached, __ATOMIC_RELAXED);
	*why = "its frames come by a device or a queue that AF_XDP does not read; " USE_TC
	       ", or restart acceld if queues have been added";
	return false;
}

const struct netdev_ops xdp_ops = {
	.kernel_owned = true,
	.open = xdp_open,
	.prepare = xdp_prepare,
	.follow = xdp_follow,
	.is_proven = xdp_is_proven,
	.count_drops = steering_count_drops,
	.steer_flow = steering_set_flow,
	.to_kernel = steering_to_kernel,
};
