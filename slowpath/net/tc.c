/* tc_ops: a filter on each interface copies accel's frames into rings that the fast path reads. */
#include <errno.h>
#include <stdio.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/system.h"
#include "slowpath/net/steering.h"
#include "slowpath/net/tc_filter.h"

_Static_assert(FRAME_RINGS_MAX == MAX_CORES, "each core can have a ring");

/* The rings share the first amount, but each has at least the second. */
#define ALL_RINGS_BYTES (16 * MIB)
#define LEAST_RING_BYTES (4 * MIB)

/* A probe usually arrives before its injection returns. This allows for a busy CPU. */
#define PROBE_TIME (50 * MILLISECOND)

/*
 * How long after a change of an interface's filters ours is put back and probed again. A script
 * that deletes the qdisc to add its own would fail if we were quicker.
 */
#define SETTLING_TIME SECOND

static int filter_program(const struct netdev *netdev)
{
	return bpf_program__fd(netdev->steering->progs.accel_filter);
}

static bool has_been_reached(const struct netdev *netdev, uint32_t place)
{
	return __atomic_load_n(&netdev->steering->bss->interfaces[place].reached, __ATOMIC_RELAXED);
}

/*
 * Injects a TCP segment before all of the interface's ingress programs, and waits for it to reach
 * ours. It is an ACK with zero addresses, which does nothing if it reaches the kernel instead.
 */
static void probe(struct netdev *netdev, uint32_t place)
{
	struct interface *interface = &netdev->interfaces[place];
	const struct segment ack = { .tuple = { address_from_v4(0), address_from_v4(0) },
				     .flags = SEG_ACK,
				     .ttl = 1,
				     .peer_mac = interface->link.mac };
	const struct timespec nap = to_timespec(MILLISECOND);
	uint64_t deadline = clock_now() + PROBE_TIME;
	uint8_t frame[FRAME_MAX];
	uint32_t length = wire_write_headers(frame, &interface->link.mac, &ack);

	wire_finish_checksum(frame);
	interface->was_probed = true;
	netdev->steering->bss->interfaces[place].reached = false;
	if (!steering_inject(netdev, place, TAG_PROBE, frame, length))
		return;
	while (!has_been_reached(netdev, place) && clock_now() < deadline)
		nanosleep(&nap, NULL);
}

static void attach(struct netdev *netdev, uint32_t place)
{
	struct interface *interface = &netdev->interfaces[place];

	interface->filtered_index = interface->link.index;
	interface->was_probed = false;
	interface->obstacle[0] = '\0';
	/* The fast path's socket for this interface is of one kind for good. */
	if (interface->link.ethernet != netdev->stack->shm->interfaces[place].has_ethernet ||
	    (!interface->link.ethernet && !interface->link.point_to_point))
		snprintf(interface->obstacle, sizeof(interface->obstacle),
			 "it has become another kind of device; restart acceld");
	else if (!tc_filter_attach(interface->link.index, filter_program(netdev),
				   &interface->made_qdisc))
		snprintf(interface->obstacle, sizeof(interface->obstacle),
			 "it takes no tc filter: %s; load the modules sch_ingress and cls_bpf, and "
			 "leave the priority %u free",
			 strerror(errno), UINT16_MAX);
}

static void on_filters_changed(struct netdev *netdev, struct interface *interface)
{
	const struct itimerspec later = { .it_value = to_timespec(SETTLING_TIME) };

	if (!interface->obstacle[0] && !tc_filter_is(interface->link.index, filter_program(netdev)))
		snprintf(interface->obstacle, sizeof(interface->obstacle),
			 "accel's tc filter has been removed; wait a second for it to return");
	timerfd_settime(netdev->filter_timer.fd, 0, &later, NULL);
}

static void tc_follow(struct netdev *netdev, uint32_t place, bool filters)
{
	struct interface *interface = &netdev->interfaces[place];

	steering_describe(netdev, place);
	if (!interface->link.index) {
		interface->filtered_index = 0;
		interface->made_qdisc = false;
		return;
	}
	if (interface->filtered_index != interface->link.index)
		attach(netdev, place);
	else if (filters)
		on_filters_changed(netdev, interface);
	if (!interface->link.running)
		interface->was_probed = false;
	else if (!interface->was_probed && !interface->obstacle[0])
		probe(netdev, place);
}

static void on_filters_settled(struct watch *watch)
{
	struct netdev *netdev = container_of(watch, struct netdev, filter_timer);
	uint64_t expiries;

	if (read(watch->fd, &expiries, sizeof(expiries)) < 0)
		return;
	for (uint32_t place = 0; place < netdev->interface_count; place++) {
		struct interface *interface = &netdev->interfaces[place];

		interface->was_probed = false;
		if (interface->obstacle[0])
			interface->filtered_index = 0;
	}
	routes_review(netdev, false);
}

static bool tc_is_proven(struct netdev *netdev, uint32_t place, const char **why)
{
	if (has_been_reached(netdev, place))
		return true;
	*why = "its frames do not reach accel's tc filter, which runs last; have the other "
	       "ingress programs end with TC_ACT_UNSPEC, or 'continue'";
	return false;
}

static bool make_rings(struct netdev *netdev)
{
	struct port_rings *rings = &netdev->rings;
	int table = bpf_map__fd(netdev->steering->maps.rings);

	rings->readers = bpf_map__fd(netdev->steering->maps.readers);
	rings->bytes = ALL_RINGS_BYTES;
	while (rings->bytes > LEAST_RING_BYTES && rings->bytes * netdev->cores > ALL_RINGS_BYTES)
		rings->bytes /= 2;
	for (; rings->count < netdev->cores; rings->count++) {
		int *ring = &rings->fds[rings->count];

		*ring = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "accel_frames", 0, 0, rings->bytes,
				       NULL);
		if (*ring < 0 || bpf_map_update_elem(table, &rings->count, ring, BPF_ANY))
			return false;
	}
	return true;
}

static bool arm_filter(struct steer_bpf *steering)
{
	const int first = 0, program = bpf_program__fd(steering->progs.steer_by_tc);

	return !bpf_map_update_elem(bpf_map__fd(steering->maps.while_alive), &first, &program,
				    BPF_ANY);
}

/* The filters are attached by the first call of tc_follow(). */
static bool tc_open(struct netdev *netdev)
{
	/* Frames that acceld gives to the kernel may have come with unfinished checksums. */
	netdev->stack->shm->partial_checksums = true;
	if (!steering_open(netdev, true))
		return false;
	return (make_rings(netdev) && arm_filter(netdev->steering) &&
		loop_add(&netdev->filter_timer,
			 timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
			 on_filters_settled)) ||
	       fail("cannot make the rings for the fast path's frames: %s; check acceld's limits",
		    strerror(errno));
}

static void tc_close(struct netdev *netdev)
{
	for (uint32_t place = 0; place < netdev->interface_count; place++) {
		const struct interface *interface = &netdev->interfaces[place];

		if (interface->filtered_index &&
		    tc_filter_is(interface->filtered_index, filter_program(netdev)))
			tc_filter_detach(&netdev->netns->rtnetlink, interface->filtered_index,
					 interface->made_qdisc);
	}
}

const struct netdev_ops tc_ops = {
	.kernel_owned = true,
	.survives_deletion = true,
	.open = tc_open,
	.close = tc_close,
	.follow = tc_follow,
	.is_proven = tc_is_proven,
	.count_drops = steering_count_drops,
	.steer_flow = steering_set_flow,
	.to_kernel = steering_to_kernel,
};
