/*
 * A network device whose traffic a stack shares with the kernel. A stack that serves only
 * connections inside the host has one too, with no name and with no_device_ops.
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

/*
 * What differs between kinds of device. Any function may be NULL, except that a real device has
 * prepare(). Those that can fail log why.
 */
struct netdev_ops {
	/* The kernel drives the device and chooses its address. The fast path uses AF_XDP. */
	bool kernel_owned;

	/* Whatever open() attaches to the device goes away when acceld ends. */
	bool (*open)(struct netdev *netdev);
	/* Called before each start of the fast path, to name the DPDK port that it must open. */
	void (*prepare)(struct netdev *netdev, char devargs[LINK_TEXT_MAX]);
	/* Called each time that a fast path has become ready. */
	bool (*started)(struct netdev *netdev);
	void (*close)(struct netdev *netdev);

	/* As in struct stack_io. */
	bool (*steer_flow)(struct netdev *netdev, const struct tuple *tuple, bool on);
	bool (*steer_listener)(struct netdev *netdev, const struct listen_key *key, bool on);
	void (*steer_cookies)(struct netdev *netdev, const struct listen_key *key, uint64_t until);
	bool (*to_kernel)(struct netdev *netdev, const uint8_t *frame, uint32_t length);
};

/* --interface: the kernel owns the device, and an XDP program picks out accel's segments. */
extern const struct netdev_ops xdp_ops;
/* --port: accel owns the device, and passes what is not its own through a tap. */
extern const struct netdev_ops tap_ops;
extern const struct netdev_ops no_device_ops;

struct xdp_state {
	struct link_info link; /* as it was when the device was opened */
	struct steer_bpf *skeleton;
	int inject_tap; /* see inject.h */
};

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
	char name[IFNAMSIZ]; /* of the kernel's interface, which for tap_ops is the tap */
	const char *devargs; /* of the DPDK port, for tap_ops */

	struct link_info link; /* kept current by routes.c. Zero when there is no device. */
	struct routes routes;
	struct sysctl_reader sysctls;
	union {
		struct xdp_state xdp;
		struct tap_state tap;
	};
};

static inline bool netdev_is_present(const struct netdev *netdev)
{
	return netdev->name[0];
}

/* Opens the device, and starts to follow its routes and sysctls. Logs a failure. */
bool netdev_open(struct netdev *netdev);
/* Also for a device that has failed to open, or has no ops yet. */
void netdev_close(struct netdev *netdev);

#endif
