#include "slowpath/net/steering.h"

#include <errno.h>

#include "common/base/log.h"
#include "slowpath/net/tc_filter.h"

_Static_assert(sizeof(struct steer_flow) == sizeof(struct tuple), "a tuple is the map's key");
_Static_assert(STEER_FLOWS >= MAX_CONNECTIONS, "the map holds every connection");
_Static_assert(STEER_INTERFACES == MAX_INTERFACES, "the programs know every interface");

/* The kernel takes an injected frame of somewhat less than a page. */
#define LONGEST_INJECTED (3 * KIB)
#define INJECTED_PAYLOAD (2 * KIB)

static bool find_interface(struct netdev *netdev, uint32_t place)
{
	struct link_info *link = &netdev->interfaces[place].link, found;

	if (!link_get(&netdev->netns->rtnetlink, 0, link->name, &found))
		return fail("cannot use the interface %s: %s; choose one that 'ip link' lists",
			    link->name, strerror(errno));
	if (interfaces_find(netdev, found.index) >= 0)
		return fail("%s is another name of %s; give that interface once", link->name,
			    found.name);
	/* Any other tunnel finds its far end by a route, which a packet socket's frames lack. */
	if (!found.ethernet && !found.point_to_point)
		return fail(
			"%s is not an Ethernet or point-to-point interface; choose one, or none "
			"to serve only this host",
			link->name);
	*link = found;
	netdev->stack->shm->interfaces[place].has_ethernet = found.ethernet;
	return true;
}

static bool load(struct netdev *netdev, bool by_tc)
{
	struct steer_bpf *steering;

	libbpf_set_print(NULL);
	steering = steer_bpf__open();
	if (steering) {
		bpf_program__set_autoload(steering->progs.steer_by_tc, by_tc);
		bpf_program__set_autoload(steering->progs.accel_filter, by_tc);
		bpf_program__set_autoload(steering->progs.xsk_def_prog, !by_tc);
		bpf_map__set_autocreate(steering->maps.xsks_map, !by_tc);
	}
	if (!steering || steer_bpf__load(steering)) {
		log_line("cannot load the program that steers %s: %s; %s",
			 netdev->interfaces[0].link.name, strerror(errno),
			 errno == EPERM ? "run acceld as root, or give it CAP_NET_ADMIN, "
					  "CAP_NET_RAW, CAP_SYS_ADMIN and CAP_IPC_LOCK"
					: "use a kernel with BPF, 6.1 or later");
		steer_bpf__destroy(steering);
		return false;
	}
	netdev->steering = steering;
	return true;
}

bool steering_open(struct netdev *netdev, bool by_tc)
{
	for (uint32_t place = 0; place < netdev->interface_count; place++) {
		if (!find_interface(netdev, place))
			return false;
	}
	if (!load(netdev, by_tc))
		return false;
	for (uint32_t place = 0; place < netdev->interface_count; place++) {
		if (tc_filter_is_in_use(netdev_ifindex(netdev, place)))
			return fail("another acceld serves %s; stop that one first",
				    netdev->interfaces[place].link.name);
	}
	return true;
}

struct steer_interface *steering_describe(struct netdev *netdev, uint32_t interface)
{
	struct steer_interface *described = &netdev->steering->bss->interfaces[interface];
	const struct link_info *link = &netdev->interfaces[interface].link;

	memcpy(described->mac, &link->mac, sizeof(described->mac));
	described->has_ethernet = link->ethernet;
	described->is_veth = !strcmp(link->kind, "veth");
	described->index = (uint32_t)link->index;
	return described;
}

bool steering_set_flow(struct netdev *netdev, const struct tuple *tuple, uint32_t interface,
		       bool on)
{
	struct steer_entry entry = { (uint8_t)interface };
	int flows = bpf_map__fd(netdev->steering->maps.flows);
	struct daemon_shm *shm = netdev->stack->shm;

	if (!on)
		return !bpf_map_delete_elem(flows, tuple);
	/* The ring is the flow's receive queue, from which its home follows. */
	if (netdev->rings.count) {
		uint32_t hash = tuple_hash(shm, tuple);

		entry.ring = (uint8_t)(scatter(hash) % netdev->rings.count);
		store_relaxed(queue_hint(shm, hash), entry.ring);
	}
	return !bpf_map_update_elem(flows, tuple, &entry, BPF_ANY);
}

bool steering_inject(struct netdev *netdev, uint32_t interface, uint32_t tag, const uint8_t *frame,
		     uint32_t length)
{
	const struct __sk_buff context = { .cb = { (uint32_t)netdev_ifindex(netdev, interface),
						   tag } };
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = length,
		    .ctx_in = &context, .ctx_size_in = sizeof(context));

	return !bpf_prog_test_run_opts(bpf_program__fd(netdev->steering->progs.inject), &run) &&
	       !run.retval;
}

/* Cuts a segment that is too long to inject into several, as a NIC would. */
static bool inject_in_parts(struct netdev *netdev, uint32_t interface, const struct segment *whole)
{
	struct segment part = *whole;
	uint8_t frame[LONGEST_INJECTED];

	part.tuple = tuple_reversed(&whole->tuple);
	part.peer_mac = netdev->interfaces[interface].link.mac;
	part.options &= OPTION_TIMESTAMP;
	for (uint32_t done = 0; done < whole->length; done += part.length) {
		part.seq = whole->seq + done;
		part.payload = whole->payload + done;
		part.length = min_of(whole->length - done, (uint32_t)INJECTED_PAYLOAD);
		part.flags = whole->flags;
		if (done + part.length < whole->length)
			part.flags &= ~(SEG_PSH | SEG_FIN);
		if (!steering_inject(netdev, interface, TAG_FOR_KERNEL, frame,
				     wire_write_frame(frame, &whole->peer_mac, &part)))
			return false;
	}
	return true;
}

bool steering_to_kernel(struct netdev *netdev, uint32_t interface, const uint8_t *frame,
			uint32_t length)
{
	struct segment segment;

	if (length <= LONGEST_INJECTED)
		return steering_inject(netdev, interface, TAG_FOR_KERNEL, frame, length);
	/* The parts would have no urgent pointer, so such a segment is left for its sender to
	 * repeat. */
	return wire_parse(frame, length, NULL, CHECKSUM_VERIFIED, &segment) == WIRE_TCP &&
	       !(segment.flags & SEG_URG) && inject_in_parts(netdev, interface, &segment);
}

void steering_count_drops(struct netdev *netdev)
{
	struct stats *stats = netdev->stack->stats;

	stat_add(stats, dropped_port_full,
		 __atomic_exchange_n(&netdev->steering->bss->dropped_port_full, 0,
				     __ATOMIC_RELAXED));
	stat_add(
		stats, dropped_too_long,
		__atomic_exchange_n(&netdev->steering->bss->dropped_too_long, 0, __ATOMIC_RELAXED));
}
