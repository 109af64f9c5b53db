/* xdp_ops: loads the XDP program (steer.bpf.c), and keeps its maps current. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <stdio.h>

#include "common/base/log.h"
#include "slowpath/net/inject.h"
#include "slowpath/net/netdev.h"
#include "slowpath/net/steer.h"

/*
 * clang's analyser assumes that a function from a system header frees nothing, and would find a
 * leak in the skeleton. Declared again here, this one is no longer taken for such a function.
 */
void bpf_object__destroy_skeleton(struct bpf_object_skeleton *skeleton);

#include "steer.skel.h"

_Static_assert(sizeof(struct steer_flow) == sizeof(struct tuple), "a tuple is the map's key");
_Static_assert(STEER_FLOWS >= MAX_CONNECTIONS, "the map holds every connection");

/* The most receive queues that the fast path opens. */
#define XDP_QUEUES_MAX 16u

#define GIVE_PRIVILEGES                                                                 \
	"run acceld as root, or give it CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN and " \
	"CAP_IPC_LOCK"

static bool load(struct xdp_state *xdp, const char *name)
{
	libbpf_set_print(NULL);
	xdp->skeleton = steer_bpf__open();
	if (xdp->skeleton)
		xdp->skeleton->rodata->interface_index = (uint32_t)xdp->link.index;
	if (!xdp->skeleton || steer_bpf__load(xdp->skeleton))
		return fail("cannot load the XDP program for %s: %s; %s", name, strerror(errno),
			    errno == EPERM ? GIVE_PRIVILEGES
					   : "use a kernel with XDP sockets, 6.1 or later");
	return true;
}

static bool attach(struct xdp_state *xdp, const char *name)
{
	/*
	 * The kernel's generic XDP suits a NIC. On a bridge, a VLAN or a macvlan it would bring us
	 * merged segments that fit no buffer, and connections would hang.
	 */
	LIBBPF_OPTS(bpf_link_create_opts, how, .flags = xdp->link.kind[0] ? XDP_FLAGS_DRV_MODE : 0);

	/* The link's descriptor stays open for as long as we live. */
	if (bpf_link_create(bpf_program__fd(xdp->skeleton->progs.xsk_def_prog), xdp->link.index,
			    BPF_XDP, &how) >= 0)
		return true;
	if (errno == EOPNOTSUPP && xdp->link.kind[0])
		return fail("%s is a %s device, which has no XDP; choose a NIC or a veth", name,
			    xdp->link.kind);
	return fail("cannot attach the XDP program to %s: %s; %s", name, strerror(errno),
		    errno == EBUSY || errno == EEXIST
			    ? "stop the acceld or other XDP program that uses it"
		    : errno == EPERM ? GIVE_PRIVILEGES
				     : "lower its MTU, and that of a veth's peer, to 1500");
}

static bool xdp_open(struct netdev *netdev)
{
	struct xdp_state *xdp = &netdev->xdp;
	const char *name = netdev->name;

	if (!link_get(&netdev->netns->rtnetlink, name, &xdp->link))
		log_line("cannot use the interface %s: %s; choose one that 'ip link' lists", name,
			 strerror(errno));
	else if (!xdp->link.ethernet)
		log_line("%s is not an Ethernet interface; choose one, or none to serve only this "
			 "host",
			 name);
	else if (!xdp->link.up)
		log_line("the interface %s is down; run 'ip link set %s up'", name, name);
	else if (xdp->link.rx_queues > XDP_QUEUES_MAX)
		log_line("%s has %u receive queues, and the limit is %u; lower them with 'ethtool "
			 "-L'",
			 name, xdp->link.rx_queues, XDP_QUEUES_MAX);
	else
		return load(xdp, name) &&
		       inject_open(netdev, bpf_program__fd(xdp->skeleton->progs.give_back)) &&
		       attach(xdp, name);
	return false;
}

static void xdp_prepare(struct netdev *netdev, char devargs[LINK_TEXT_MAX])
{
	/* Between the two ends of a veth the kernel never finishes a checksum. */
	netdev->stack->shm->partial_checksums = !strcmp(netdev->xdp.link.kind, "veth");
	snprintf(devargs, LINK_TEXT_MAX, "net_af_xdp0,iface=%s,queue_count=%u", netdev->name,
		 netdev->xdp.link.rx_queues);
}

static bool steer_flow(struct netdev *netdev, const struct tuple *tuple, bool on)
{
	const uint32_t present = 1;
	int flows = bpf_map__fd(netdev->xdp.skeleton->maps.flows);

	return !(on ? bpf_map_update_elem(flows, tuple, &present, BPF_ANY)
		    : bpf_map_delete_elem(flows, tuple));
}

static bool change_entry(int listeners, const struct address *address, uint16_t port, int change,
			 uint64_t until)
{
	struct steer_listener entry = { .port = port };
	struct steer_listening value = { 0 };

	memcpy(entry.address, address, sizeof(entry.address));
	if (bpf_map_lookup_elem(listeners, &entry, &value) && change <= 0)
		return false;
	value.count += (uint64_t)change;
	value.cookies_until = max_of(value.cookies_until, until * 1000);
	return !(value.count ? bpf_map_update_elem(listeners, &entry, &value, BPF_ANY)
			     : bpf_map_delete_elem(listeners, &entry));
}

/* A dual-stack wildcard has an entry for each family. */
static bool change_listener(struct netdev *netdev, const struct listen_key *key, int change,
			    uint64_t until)
{
	const struct address any_v4 = address_from_v4(0);
	int listeners = bpf_map__fd(netdev->xdp.skeleton->maps.listeners);

	if (!change_entry(listeners, &key->address, key->port, change, until))
		return false;
	if (key->v6_only || address_is_v4(&key->address) || !address_is_any(&key->address) ||
	    change_entry(listeners, &any_v4, key->port, change, until))
		return true;
	change_entry(listeners, &key->address, key->port, -change, 0);
	return false;
}

static bool steer_listener(struct netdev *netdev, const struct listen_key *key, bool on)
{
	return change_listener(netdev, key, on ? 1 : -1, 0);
}

static void steer_cookies(struct netdev *netdev, const struct listen_key *key, uint64_t until)
{
	change_listener(netdev, key, 0, until);
}

const struct netdev_ops xdp_ops = {
	.kernel_owned = true,
	.open = xdp_open,
	.prepare = xdp_prepare,
	.steer_flow = steer_flow,
	.steer_listener = steer_listener,
	.steer_cookies = steer_cookies,
	.to_kernel = inject,
};
