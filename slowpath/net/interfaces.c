/*
 * Follows the interfaces of a netdev by their indexes, through renames and changes of link, and
 * decides which of them accel can use. The rest are left to the kernel.
 */
#include <errno.h>
#include <stdio.h>

#include "common/base/log.h"
#include "slowpath/net/netdev.h"

int interfaces_find(const struct netdev *netdev, int ifindex)
{
	for (uint32_t place = 0; ifindex && place < netdev->interface_count; place++) {
		if (netdev_ifindex(netdev, place) == ifindex)
			return (int)place;
	}
	return -1;
}

/* Why the link itself is of no use now, or NULL. */
static const char *fault_of(const struct link_info *link)
{
	if (!link->index)
		return "it has been deleted; make one of that name again";
	if (link->has_master)
		return "it is a port of a bridge, bond or VRF; name the interface that has the "
		       "addresses";
	if (!link->running)
		return "its link is down; bring it up, or check the cable";
	return NULL;
}

static void tell_fast_path(struct stack *stack)
{
	atomic_fetch_add(&stack->shm->interface_changes, 1);
	stack->fast_path_needed = true;
}

static void report(struct netdev *netdev, uint32_t place, const char *why)
{
	struct interface *interface = &netdev->interfaces[place];
	struct interface_report *shown = &interface->report;
	struct stack *stack = netdev->stack;

	store_relaxed(&stack->shm->interfaces[place].is_served, !why[0]);
	if (!strcmp(shown->why, why))
		return;
	stat_add(stack->stats, interfaces_unserved, (uint64_t)(!!why[0] - !!shown->why[0]));
	snprintf(shown->why, sizeof(shown->why), "%s", why);
	if (why[0])
		log_line("leaving %s to the kernel: %s", interface->link.name, why);
	else
		log_line("serving %s", interface->link.name);
	tell_fast_path(stack);
}

bool interfaces_judge(struct netdev *netdev, uint32_t place)
{
	struct interface *interface = &netdev->interfaces[place];
	const char *why = netdev->ops->kernel_owned ? fault_of(&interface->link) : NULL;

	if (!why && interface->obstacle[0])
		why = interface->obstacle;
	interface->report.is_proven =
		!why && (!netdev->ops->is_proven || netdev->ops->is_proven(netdev, place, &why));
	report(netdev, place, why ?: "");
	return interface->report.is_proven;
}

/* Returns false if the interface is gone, and the device cannot do without it. */
static bool read_link(struct netdev *netdev, struct link_info *link)
{
	struct netlink *rtnetlink = &netdev->netns->rtnetlink;
	struct link_info named;

	if (link->index && (link_get(rtnetlink, link->index, NULL, link) || errno != ENODEV))
		return true;
	if (link->index && !netdev->ops->survives_deletion)
		return false;
	link->index = 0;
	if (link_get(rtnetlink, 0, link->name, &named) && interfaces_find(netdev, named.index) < 0)
		*link = named;
	return true;
}

static void publish(struct netdev *netdev, uint32_t place)
{
	struct shm_interface *shared = &netdev->stack->shm->interfaces[place];
	struct interface *interface = &netdev->interfaces[place];

	memcpy(interface->report.name, interface->link.name, sizeof(interface->report.name));
	store_relaxed(&shared->index, interface->link.index);
	/* The fast path may have to start again with larger buffers. */
	if (atomic_exchange(&shared->mtu, interface->link.mtu) != interface->link.mtu)
		tell_fast_path(netdev->stack);
	if (netdev->ops->kernel_owned)
		shared->mac = interface->link.mac;
}

void interfaces_refresh(struct netdev *netdev, bool filters)
{
	for (uint32_t place = 0; place < netdev->interface_count; place++) {
		struct link_info *link = &netdev->interfaces[place].link;

		if (netdev->run_state->stopping)
			return;
		if (!read_link(netdev, link)) {
			log_line("the interface %s was deleted; start acceld again", link->name);
			stop_with_failure(netdev->run_state);
			return;
		}
		if (netdev->ops->follow)
			netdev->ops->follow(netdev, place, filters);
		publish(netdev, place);
		interfaces_judge(netdev, place);
	}
}

void interfaces_collect(struct netdev *netdev)
{
	for (uint32_t place = 0; place < netdev->interface_count; place++)
		interfaces_judge(netdev, place);
	if (netdev->ops->count_drops)
		netdev->ops->count_drops(netdev);
}
