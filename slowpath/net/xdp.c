/* Loads and feeds steer.bpf.c. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <stdio.h>

#include "common/base/log.h"
#include "slowpath/daemon.h"
#include "slowpath/net/device.h"
#include "slowpath/net/inject.h"
#include "slowpath/net/steer.h"
#include "slowpath/util/netlink.h"
#include "steer.skel.h"

_Static_assert(sizeof(struct steer_flow) == sizeof(struct tuple), "a tuple is the map's key");
_Static_assert(STEER_FLOWS >= MAX_CONNECTIONS, "the map holds every connection");

/* The fast path opens no more. */
#define XDP_QUEUES_MAX 16u

#define GIVE_PRIVILEGES                                                                 \
	"run acceld as root, or give it CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN and " \
	"CAP_IPC_LOCK"

static struct link_info interface;
static struct steer_bpf *skeleton;
static int flows, listeners;

static bool load(const char *name)
{
	libbpf_set_print(NULL);
	skeleton = steer_bpf__open();
	if (skeleton)
		skeleton->rodata->interface_index = (uint32_t)interface.index;
	if (!skeleton || steer_bpf__load(skeleton))
		return fail("cannot load the XDP program for %s: %s; %s", name, strerror(errno),
			    errno == EPERM ? GIVE_PRIVILEGES
					   : "use a kernel with XDP sockets, 6.1 or later");
	flows = bpf_map__fd(skeleton->maps.flows);
	listeners = bpf_map__fd(skeleton->maps.listeners);
	return true;
}

static bool attach(const char *name)
{
	/*
	 * The kernel's generic XDP suits a NIC. On a bridge, a VLAN or a macvlan it would bring us
	 * merged segments that fit no buffer, and connections would hang.
	 */
	LIBBPF_OPTS(bpf_link_create_opts, how, .flags = interface.kind[0] ? XDP_FLAGS_DRV_MODE : 0);

	/* The link's descriptor stays open for as long as we live. */
	if (bpf_link_create(bpf_program__fd(skeleton->progs.xsk_def_prog), interface.index, BPF_XDP,
			    &how) >= 0)
		return true;
	if (errno == EOPNOTSUPP && interface.kind[0])
		return fail("%s is a %s device, which has no XDP; choose a NIC or a veth", name,
			    interface.kind);
	return fail("cannot attach the XDP program to %s: %s; %s", name, strerror(errno),
		    errno == EBUSY || errno == EEXIST
			    ? "stop the acceld or other XDP program that uses it"
		    : errno == EPERM ? GIVE_PRIVILEGES
				     : "lower its MTU, and that of a veth's peer, to 1500");
}

static const char *xdp_open(void)
{
	const char *name = acceld.options.interface;

	if (!link_get(name, &interface))
		log_line("cannot use the interface %s: %s; choose one that 'ip link' lists", name,
			 strerror(errno));
	else if (!interface.ethernet)
		log_line("%s is not an Ethernet interface; choose one, or none for local "
			 "connections",
			 name);
	else if (!interface.up)
		log_line("the interface %s is down; run 'ip link set %s up'", name, name);
	else if (interface.rx_queues > XDP_QUEUES_MAX)
		log_line("%s has %u receive queues, and the limit is %u; lower them with 'ethtool "
			 "-L'",
			 name, interface.rx_queues, XDP_QUEUES_MAX);
	else if (load(name) && inject_open(bpf_program__fd(skeleton->progs.give_back)) &&
		 attach(name))
		return name;
	return NULL;
}

static void xdp_prepare(char devargs[LINK_TEXT_MAX])
{
	/* Between the two ends of a veth the kernel never finishes a checksum. */
	acceld.shm->partial_checksums = !strcmp(interface.kind, "veth");
	snprintf(devargs, LINK_TEXT_MAX, "net_af_xdp0,iface=%s,queue_count=%u",
		 acceld.options.interface, interface.rx_queues);
}

static bool steer_flow(const struct tuple *tuple, bool on)
{
	const uint32_t present = 1;

	return !(on ? bpf_map_update_elem(flows, tuple, &present, BPF_ANY)
		    : bpf_map_delete_elem(flows, tuple));
}

static bool change_entry(const struct address *address, uint16_t port, int change, uint64_t until)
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
static bool change_listener(const struct listen_key *key, int change, uint64_t until)
{
	const struct address any_v4 = address_from_v4(0);

	if (!change_entry(&key->address, key->port, change, until))
		return false;
	if (key->v6_only || address_is_v4(&key->address) || !address_is_any(&key->address) ||
	    change_entry(&any_v4, key->port, change, until))
		return true;
	change_entry(&key->address, key->port, -change, 0);
	return false;
}

static bool steer_listener(const struct listen_key *key, bool on)
{
	return change_listener(key, on ? 1 : -1, 0);
}

static void steer_cookies(const struct listen_key *key, uint64_t until)
{
	change_listener(key, 0, until);
}

const struct device xdp_device = {
	.open = xdp_open,
	.prepare = xdp_prepare,
	.steer_flow = steer_flow,
	.steer_listener = steer_listener,
	.steer_cookies = steer_cookies,
	.to_kernel = inject,
};
