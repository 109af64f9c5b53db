/*
 * How a stack reaches the network: through interfaces that it shares with the kernel, or through a
 * DPDK port, whose only interface is the tap. A stack that serves only connections inside the host
 * has a netdev too, with no interface and with no_device_ops.
 */
#ifndef ACCEL_NETDEV_H
#define ACCEL_NETDEV_H

#include <net/if.h>

#include "common/daemons/link.h"
#include "slowpath/net/netns.h"
#include "slowpath/net/routes.h"
#include "slowpath/net/sysctl_reader.h"
#include "slowpath/util/run_state.h"

struct netdev;

/* One of the kernel's interfaces. Its place in netdev.interfaces names it to the stack. */
struct interface {
	/* The owner sets link.name. All is then kept current. A deleted interface has no index. */
	struct link_info link;
	/* Why the steering does not work here, as "cause; remedy", or empty. The ops set it. */
	char obstacle[INTERFACE_TEXT_MAX];
	/* What the operator is shown: the obstacle, or a fault of the link. */
	struct interface_report report;

	/* For tc.c. */
	int filtered_index; /* the device on which we have tried to put our filter, or 0 */
	bool made_qdisc, was_probed;
};

/*
 * What differs between kinds of device. Any function may be NULL. Those that can fail log why.
 */
struct netdev_ops {
	/* The kernel drives the interfaces, and opens every connection. */
	bool kernel_owned;
	/* The steering can move to a new interface that has the name of a deleted one. */
	bool survives_deletion;

	bool (*open)(struct netdev *netdev);
	/* Called before each start of the fast path, to name its DPDK port, if it has one. */
	void (*prepare)(struct netdev *netdev, char devargs[LINK_TEXT_MAX]);
	/* Called each time that a fast path has become ready. */
	bool (*started)(struct netdev *netdev);
	void (*close)(struct netdev *netdev);

	/* Called when an interface's link, or with @filters its tc filters, may have changed. */
	void (*follow)(struct netdev *netdev, uint32_t interface, bool filters);
	/*
	 * Returns whether frames of the interface have been seen to reach accel. If they have been
	 * seen not to, it sets *@why. It is called often, and makes no system call.
	 */
	bool (*is_proven)(struct netdev *netdev, uint32_t interface, const char **why);
	/* Brings the counters of frames that the steering has dropped up to date. */
	void (*count_drops)(struct netdev *netdev);

	/* As in struct stack_io. */
	bool (*steer_flow)(struct netdev *netdev, const struct tuple *tuple, uint32_t interface,
			   bool on);
	bool (*to_kernel)(struct netdev *netdev, uint32_t interface, const uint8_t *frame,
			  uint32_t length);
};

/* --interface: a tc filter, or an XDP program, picks out accel's segments. */
extern const struct netdev_ops tc_ops, xdp_ops;
/* --port: accel owns the device, and passes what is not its own through a tap. */
extern const struct netdev_ops tap_ops;
extern const struct netdev_ops no_device_ops;

struct tap_state {
	struct watch watch;
	struct link_info link; /* with the address and MTU that the tap is to have */
	bool is_set_up;
};

struct netdev {
	/* The owner sets these, and zeroes the rest. */
	const struct netdev_ops *ops;
	struct netns *netns;
	struct stack *stack;
	struct run_state *run_state;
	const char *devargs; /* of the DPDK port, for tap_ops */
	uint32_t cores;	     /* the most that the fast path can use */
	uint32_t interface_count;
	struct interface interfaces[MAX_INTERFACES];

	bool is_unusable; /* the fast path would have nothing to open, so none runs */
	struct routes routes;
	struct sysctl_reader sysctls;

	struct steer_bpf *steering; /* for tc_ops and xdp_ops */
	/* For tc_ops. The rings' descriptors go to each fast path. */
	struct port_rings rings;
	struct watch filter_timer;
	struct tap_state tap;
};

/* Whether the stack has a fast path. */
static inline bool netdev_is_present(const struct netdev *netdev)
{
	return netdev->interface_count && !netdev->is_unusable;
}

static inline bool netdev_is_port(const struct netdev *netdev)
{
	return netdev_is_present(netdev) && !netdev->ops->kernel_owned;
}

/* The kernel's index of an interface, or 0. */
static inline int netdev_ifindex(const struct netdev *netdev, uint32_t interface)
{
	return netdev->interfaces[interface].link.index;
}

/* netdev.c */

/* Opens the device, and starts to follow its routes and sysctls. Logs a failure. */
bool netdev_open(struct netdev *netdev);
/* Also for a device that has failed to open, or has no ops yet. */
void netdev_close(struct netdev *netdev);

/* interfaces.c */

/* The place of the interface that has the kernel's index @ifindex, or -1. */
int interfaces_find(const struct netdev *netdev, int ifindex);
/* Reads all links again. @filters tells that tc filters may have changed too. */
void interfaces_refresh(struct netdev *netdev, bool filters);
/* Updates the interface's report, logs a change, and returns whether accel can use it now. */
bool interfaces_judge(struct netdev *netdev, uint32_t interface);
/* Brings all reports and counters up to date. */
void interfaces_collect(struct netdev *netdev);

#endif
