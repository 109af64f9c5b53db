#include "slowpath/net/netdev.h"

#include <errno.h>

#include "common/base/log.h"

const struct netdev_ops no_device_ops;

bool netdev_open(struct netdev *netdev)
{
	netdev->stack->shm->interface_count = netdev->interface_count;
	netdev->stack->shm->shares_interfaces = netdev->ops->kernel_owned;
	if (netdev->ops->open && !netdev->ops->open(netdev))
		return false;
	sysctl_reader_init(netdev);
	return routes_init(netdev) ||
	       fail("cannot follow the kernel's routes: %s; allow netlink sockets",
		    strerror(errno));
}

void netdev_close(struct netdev *netdev)
{
	if (netdev->ops && netdev->ops->close)
		netdev->ops->close(netdev);
}
