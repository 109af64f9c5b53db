#include "slowpath/net/inject.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/net/tap.h"

/*
 * Too small for IPv6, so the tap gets no address and no route. It does not limit the frames that
 * acceld writes.
 */
#define TAP_MTU 576

bool inject_open(struct netdev *netdev, int program)
{
	char name[IFNAMSIZ] = "accel-back%d";
	struct link_info link;
	LIBBPF_OPTS(bpf_tc_hook, hook, .attach_point = BPF_TC_INGRESS);
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program);

	netdev->xdp.inject_tap = tap_attach(&netdev->netns->rtnetlink, name, &link);
	if (netdev->xdp.inject_tap < 0)
		return false;
	hook.ifindex = link.index;
	link.mtu = TAP_MTU;
	return (!bpf_tc_hook_create(&hook) && !bpf_tc_attach(&hook, &filter) &&
		link_bring_up(&netdev->netns->rtnetlink, &link)) ||
	       fail("cannot put a filter on the tap %s: %s; load the modules sch_ingress and "
		    "cls_bpf",
		    name, strerror(errno));
}

bool inject(struct netdev *netdev, const uint8_t *frame, uint32_t length)
{
	return write(netdev->xdp.inject_tap, frame, length) > 0;
}
