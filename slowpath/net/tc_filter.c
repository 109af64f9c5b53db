#include "slowpath/net/tc_filter.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/pkt_sched.h>
#include <unistd.h>

#include "common/base/system.h"

#define LAST_PRIORITY 0xffff

/* The attach types of tcx, which the headers of Linux 6.1 lack. */
#define TCX_INGRESS 46
#define TCX_EGRESS 47

/* The kernel disarms the filter of a killed acceld a little after that process has gone. */
#define DISARM_TIME SECOND

#define INGRESS_OF(name, index) \
	LIBBPF_OPTS(bpf_tc_hook, name, .ifindex = (index), .attach_point = BPF_TC_INGRESS)
#define OWN_FILTER(name, ...)                                                                 \
	LIBBPF_OPTS(bpf_tc_opts, name, .handle = TC_FILTER_HANDLE, .priority = LAST_PRIORITY, \
		    __VA_ARGS__)

bool tc_filter_attach(int ifindex, int program, bool *made_qdisc)
{
	INGRESS_OF(hook, ifindex);
	OWN_FILTER(filter, .prog_fd = program, .flags = BPF_TC_F_REPLACE);
	int result = bpf_tc_hook_create(&hook);

	*made_qdisc |= !result;
	return (!result || result == -EEXIST) && !bpf_tc_attach(&hook, &filter);
}

static int note_filter(const struct nlmsghdr *message UNUSED, void *found)
{
	*(bool *)found = true;
	return MNL_CB_OK;
}

static bool has_filters(struct netlink *rtnetlink, int ifindex)
{
	bool found = false;

	for (uint32_t side = TC_H_MIN_INGRESS; side <= TC_H_MIN_EGRESS; side++) {
		struct tcmsg *header;
		struct nlmsghdr *request = netlink_begin(rtnetlink, RTM_GETTFILTER, NLM_F_DUMP,
							 sizeof(*header), (void **)&header);

		header->tcm_ifindex = ifindex;
		header->tcm_parent = TC_H_MAKE(TC_H_CLSACT, side);
		if (!netlink_dump(rtnetlink, request, note_filter, &found))
			return true;
	}
	return found;
}

void tc_filter_detach(struct netlink *rtnetlink, int ifindex, bool with_qdisc)
{
	INGRESS_OF(hook, ifindex);
	OWN_FILTER(filter);

	if (bpf_tc_detach(&hook, &filter) || !with_qdisc || has_filters(rtnetlink, ifindex))
		return;
	hook.attach_point |= BPF_TC_EGRESS;
	bpf_tc_hook_destroy(&hook);
}

/* The id of the program in accel's filter, or 0. */
static uint32_t attached_program(int ifindex)
{
	INGRESS_OF(hook, ifindex);
	OWN_FILTER(filter);

	return bpf_tc_query(&hook, &filter) ? 0 : filter.prog_id;
}

bool tc_filter_is(int ifindex, int program)
{
	struct bpf_prog_info info = { 0 };
	uint32_t size = sizeof(info);

	return !bpf_obj_get_info_by_fd(program, &info, &size) &&
	       info.id == attached_program(ifindex);
}

/* The filter's only map is `while_alive` of steer.bpf.c. */
static bool is_armed(int ifindex)
{
	uint32_t map_id = 0, size = sizeof(struct bpf_prog_info), first = 0, target;
	struct bpf_prog_info info = { .nr_map_ids = 1, .map_ids = (uintptr_t)&map_id };
	int program = bpf_prog_get_fd_by_id(attached_program(ifindex)), map;
	bool armed;

	if (program < 0)
		return false;
	bpf_obj_get_info_by_fd(program, &info, &size);
	close(program);
	map = bpf_map_get_fd_by_id(map_id);
	if (map < 0)
		return false;
	armed = !bpf_map_lookup_elem(map, &first, &target);
	close(map);
	return armed;
}

bool tc_filter_is_in_use(int ifindex)
{
	const struct timespec nap = to_timespec(5 * MILLISECOND);
	uint64_t deadline = clock_now() + DISARM_TIME;

	while (is_armed(ifindex)) {
		if (clock_now() > deadline)
			return true;
		nanosleep(&nap, NULL);
	}
	return false;
}

bool tc_has_programs(struct netlink *rtnetlink, int ifindex)
{
	for (int type = TCX_INGRESS; type <= TCX_EGRESS; type++) {
		uint32_t count = 0;

		if (!bpf_prog_query(ifindex, (enum bpf_attach_type)type, 0, NULL, NULL, &count) &&
		    count)
			return true;
	}
	return has_filters(rtnetlink, ifindex);
}
