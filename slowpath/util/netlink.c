#include "slowpath/util/netlink.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <sys/ioctl.h>

bool netlink_open(struct netlink *netlink, int protocol)
{
	netlink->socket = mnl_socket_open2(protocol, SOCK_CLOEXEC | SOCK_NONBLOCK);
	return netlink->socket && !mnl_socket_bind(netlink->socket, 0, MNL_SOCKET_AUTOPID);
}

void netlink_close(struct netlink *netlink)
{
	if (netlink->socket)
		mnl_socket_close(netlink->socket);
	netlink->socket = NULL;
}

struct nlmsghdr *netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags, size_t size,
			       void **header)
{
	struct nlmsghdr *request = mnl_nlmsg_put_header(netlink->buffer);

	request->nlmsg_type = type;
	request->nlmsg_flags = NLM_F_REQUEST | flags;
	request->nlmsg_seq = ++netlink->sequence;
	*header = mnl_nlmsg_put_extra_header(request, size);
	return request;
}

const struct nlmsghdr *netlink_ask(struct netlink *netlink, struct nlmsghdr *request)
{
	const struct nlmsghdr *answer = (const struct nlmsghdr *)netlink->buffer;
	uint32_t sequence = request->nlmsg_seq;

	if (mnl_socket_sendto(netlink->socket, request, request->nlmsg_len) < 0)
		return NULL;
	/* The kernel has answered by the time the send returns. */
	do {
		if (mnl_socket_recvfrom(netlink->socket, netlink->buffer, sizeof(netlink->buffer)) <
		    0)
			return NULL;
	} while (answer->nlmsg_seq != sequence);
	if (answer->nlmsg_type != NLMSG_ERROR)
		return answer;
	errno = -((const struct nlmsgerr *)mnl_nlmsg_get_payload(answer))->error;
	return errno ? NULL : answer;
}

bool netlink_dump(struct netlink *netlink, struct nlmsghdr *request, mnl_cb_t take, void *context)
{
	ssize_t got = mnl_socket_sendto(netlink->socket, request, request->nlmsg_len);

	while (got > 0) {
		got = mnl_socket_recvfrom(netlink->socket, netlink->buffer,
					  sizeof(netlink->buffer));
		if (got > 0)
			got = mnl_cb_run(netlink->buffer, (size_t)got, 0, 0, take, context);
	}
	return !got;
}

void netlink_attributes(const struct nlmsghdr *message, size_t size,
			const struct nlattr *table[ATTRIBUTES_MAX])
{
	const struct nlattr *attribute;

	for (int type = 0; type < ATTRIBUTES_MAX; type++)
		table[type] = NULL;
	mnl_attr_for_each(attribute, message, size) {
		if (mnl_attr_get_type(attribute) < ATTRIBUTES_MAX)
			table[mnl_attr_get_type(attribute)] = attribute;
	}
}

const struct nlattr *netlink_nested(const struct nlattr *nest, uint16_t type)
{
	const struct nlattr *attribute;

	if (!nest)
		return NULL;
	mnl_attr_for_each_nested(attribute, nest) {
		if (mnl_attr_get_type(attribute) == type)
			return attribute;
	}
	return NULL;
}

/* How many receive queues are in use. Netlink would only tell how many there could be. */
static uint32_t count_rx_queues(struct netlink *netlink, const char *name)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	struct ifreq request = { .ifr_data = (char *)&channels };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (ioctl(mnl_socket_get_fd(netlink->socket), SIOCETHTOOL, &request))
		return 1;
	return max_of(channels.rx_count + channels.combined_count, 1u);
}

bool link_get(struct netlink *netlink, int index, const char *name, struct link_info *info)
{
	const struct nlattr *attributes[ATTRIBUTES_MAX], *kind;
	struct ifinfomsg *link;
	struct nlmsghdr *request =
		netlink_begin(netlink, RTM_GETLINK, 0, sizeof(*link), (void **)&link);
	const struct nlmsghdr *answer;

	link->ifi_index = index;
	if (!index)
		mnl_attr_put_strz(request, IFLA_IFNAME, name);
	answer = netlink_ask(netlink, request);
	if (!answer)
		return false;
	link = mnl_nlmsg_get_payload(answer);
	netlink_attributes(answer, sizeof(*link), attributes);
	kind = netlink_nested(attributes[IFLA_LINKINFO], IFLA_INFO_KIND);
	*info = (struct link_info){
		.index = link->ifi_index,
		.mtu = attributes[IFLA_MTU] ? mnl_attr_get_u32(attributes[IFLA_MTU]) : NETDEV_MTU,
		.running = link->ifi_flags & IFF_RUNNING,
		.point_to_point = link->ifi_flags & IFF_POINTOPOINT,
		.has_master = attributes[IFLA_MASTER],
		.ethernet = link->ifi_type == ARPHRD_ETHER && attributes[IFLA_ADDRESS],
	};
	if (attributes[IFLA_IFNAME])
		snprintf(info->name, sizeof(info->name), "%s",
			 mnl_attr_get_str(attributes[IFLA_IFNAME]));
	info->rx_queues = count_rx_queues(netlink, info->name);
	if (kind)
		snprintf(info->kind, sizeof(info->kind), "%s", mnl_attr_get_str(kind));
	if (info->ethernet)
		memcpy(&info->mac, mnl_attr_get_payload(attributes[IFLA_ADDRESS]),
		       sizeof(info->mac));
	return true;
}

bool link_bring_up(struct netlink *netlink, const struct link_info *info)
{
	struct ifinfomsg *link;
	struct nlmsghdr *request =
		netlink_begin(netlink, RTM_NEWLINK, NLM_F_ACK, sizeof(*link), (void **)&link);

	link->ifi_index = info->index;
	link->ifi_flags = link->ifi_change = IFF_UP;
	mnl_attr_put(request, IFLA_ADDRESS, sizeof(info->mac), &info->mac);
	mnl_attr_put_u32(request, IFLA_MTU, info->mtu);
	return netlink_ask(netlink, request);
}
