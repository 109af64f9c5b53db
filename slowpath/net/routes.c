#include "slowpath/net/routes.h"

#include <errno.h>
#include <linux/fib_rules.h>
#include <linux/neighbour.h>
#include <linux/pkt_sched.h>

#include "slowpath/net/netdev.h"
#include "slowpath/net/tc_filter.h"

/* Neighbour states: a settled entry needs no confirming, and a usable one has a MAC address. */
#define NUD_SETTLED (NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_DELAY | NUD_PROBE)
#define NUD_USABLE (NUD_SETTLED | NUD_STALE)

static uint32_t slot_of(const struct address *address)
{
	return ntohl(address->words[3]) % ROUTE_CACHE_SLOTS;
}

static void put_address(struct nlmsghdr *request, uint16_t type, const struct address *address)
{
	if (address_is_v4(address))
		mnl_attr_put_u32(request, type, address->words[3]);
	else
		mnl_attr_put(request, type, sizeof(*address), address);
}

static struct address get_address(const struct nlattr *attribute, const struct address *otherwise)
{
	struct address address = *otherwise;

	if (attribute && mnl_attr_get_payload_len(attribute) == sizeof(uint32_t))
		address = address_from_v4(mnl_attr_get_u32(attribute));
	else if (attribute && mnl_attr_get_payload_len(attribute) == sizeof(address))
		memcpy(&address, mnl_attr_get_payload(attribute), sizeof(address));
	return address;
}

static bool is_link_local(const struct address *address)
{
	return (ntohl(address->words[0]) & 0xffc00000) == 0xfe800000;
}

/* Returns a metric of a route, capped at @most, or 0 if the route does not have it. */
static uint32_t metric(const struct nlattr *metrics, uint16_t type, uint32_t most)
{
	const struct nlattr *attribute = netlink_nested(metrics, type);

	return attribute ? min_of(mnl_attr_get_u32(attribute), most) : 0;
}

static struct route_metrics read_metrics(const struct nlattr *metrics)
{
	const struct nlattr *name = netlink_nested(metrics, RTAX_CC_ALGO);
	enum congestion congestion =
		name ? congestion_named(mnl_attr_get_str(name), mnl_attr_get_payload_len(name))
		     : CONGESTION_DEFAULT;
	uint32_t locks = metric(metrics, RTAX_LOCK, UINT32_MAX);

	return (struct route_metrics){
		/* Linux heeds rto_min only if it is locked, which `ip route` does by itself. */
		.rto_min_ms =
			locks & 1u << RTAX_RTO_MIN ? metric(metrics, RTAX_RTO_MIN, UINT32_MAX) : 0,
		.advmss = (uint16_t)metric(metrics, RTAX_ADVMSS, UINT16_MAX),
		.initcwnd = (uint16_t)metric(metrics, RTAX_INITCWND, STREAM_MAX / NETDEV_MTU),
		.initrwnd = (uint16_t)metric(metrics, RTAX_INITRWND, UINT16_MAX),
		.reordering = (uint16_t)metric(metrics, RTAX_REORDERING, UINT16_MAX),
		.hoplimit = (uint8_t)metric(metrics, RTAX_HOPLIMIT, UINT8_MAX),
		.congestion = (uint8_t)congestion,
		.congestion_unknown = name && !congestion,
		.congestion_locked = locks & 1u << RTAX_CC_ALGO,
		.mtu_locked = locks & 1u << RTAX_MTU,
		.unmodelled = metric(metrics, RTAX_WINDOW, 1) || metric(metrics, RTAX_CWND, 1) ||
			      metric(metrics, RTAX_SSTHRESH, 1) ||
			      metric(metrics, RTAX_FEATURES, 1),
	};
}

static void put_selectors(struct nlmsghdr *request, const struct route_query *query)
{
	const struct socket_origin *origin = &query->origin;

	mnl_attr_put_u32(request, RTA_UID, origin->owner);
	mnl_attr_put_u32(request, RTA_MARK, origin->mark);
	mnl_attr_put_u32(request, RTA_OIF, (uint32_t)origin->device);
	mnl_attr_put_u8(request, RTA_IP_PROTO, IPPROTO_TCP);
	mnl_attr_put_u16(request, RTA_SPORT, query->tuple.local_port);
	mnl_attr_put_u16(request, RTA_DPORT, query->tuple.remote_port);
}

static struct route ask_route(struct netdev *netdev, const struct route_query *query)
{
	const struct address *source = &query->tuple.local, *destination = &query->tuple.remote;
	const struct nlattr *attributes[ATTRIBUTES_MAX];
	bool v4 = address_is_v4(destination);
	struct route route = { .kind = ROUTE_NONE };
	struct rtmsg *header;
	struct nlmsghdr *request = netlink_begin(&netdev->netns->rtnetlink, RTM_GETROUTE, 0,
						 sizeof(*header), (void **)&header);
	const struct nlmsghdr *answer;
	int place = -1;

	header->rtm_family = v4 ? AF_INET : AF_INET6;
	header->rtm_dst_len = v4 ? 32 : 128;
	header->rtm_tos = query->tos;
	put_selectors(request, query);
	put_address(request, RTA_DST, destination);
	if (!address_is_any(source)) {
		if (address_is_v4(source) != v4)
			return route;
		header->rtm_src_len = header->rtm_dst_len;
		put_address(request, RTA_SRC, source);
	}
	answer = netlink_ask(&netdev->netns->rtnetlink, request);
	if (!answer)
		return route;
	header = mnl_nlmsg_get_payload(answer);
	netlink_attributes(answer, sizeof(*header), attributes);
	route.source = get_address(attributes[RTA_PREFSRC], source);
	route.next_hop = get_address(attributes[RTA_GATEWAY], destination);
	route.mtu = NETDEV_MTU;
	route.kind = ROUTE_ELSEWHERE;
	if (attributes[RTA_OIF])
		place = interfaces_find(netdev, (int)mnl_attr_get_u32(attributes[RTA_OIF]));

	if (header->rtm_type == RTN_LOCAL) {
		route.kind = ROUTE_LOCAL;
	} else if (header->rtm_type == RTN_UNICAST && !attributes[RTA_ENCAP] &&
		   !attributes[RTA_VIA] && place >= 0) {
		uint32_t link_mtu = netdev->interfaces[place].link.mtu;

		route.kind = ROUTE_NETDEV;
		route.interface = (uint8_t)place;
		route.mtu = metric(attributes[RTA_METRICS], RTAX_MTU, link_mtu) ?: link_mtu;
		route.metrics = read_metrics(attributes[RTA_METRICS]);
	}
	/* A link-local address means nothing without the scope that a tuple lacks. */
	if (address_is_any(&route.source) || is_link_local(destination) || is_link_local(source))
		route.kind = ROUTE_ELSEWHERE;
	return route;
}

/* As ask_route(), but the source must be local. Linux checks that only for IPv4. */
static struct route ask_route_from_us(struct netdev *netdev, const struct route_query *query)
{
	const struct address *source = &query->tuple.local;

	if (!address_is_v4(source) && !address_is_any(source) &&
	    ask_route(netdev, &(struct route_query){ .tuple.remote = *source }).kind != ROUTE_LOCAL)
		return (struct route){ .kind = ROUTE_NONE };
	return ask_route(netdev, query);
}

static struct route recall_route(struct netdev *netdev, const struct route_query *query)
{
	const struct address *source = &query->tuple.local, *destination = &query->tuple.remote;
	struct cached_route *cached =
		&netdev->routes
			 .cache[(slot_of(source) * 31 + slot_of(destination)) % ROUTE_CACHE_SLOTS];

	if (!cached->valid || !address_equal(&cached->source, source) ||
	    !address_equal(&cached->destination, destination))
		*cached = (struct cached_route){ true, *source, *destination,
						 ask_route_from_us(netdev, query) };
	return cached->route;
}

void routes_find(struct netdev *netdev, const struct route_query *query, struct route *route)
{
	bool addresses_decide =
		!netdev->routes.has_fine_rules && !query->tos && !query->origin.device;

	*route = addresses_decide ? recall_route(netdev, query) : ask_route_from_us(netdev, query);
	if (route->kind == ROUTE_NETDEV && !interfaces_judge(netdev, route->interface))
		route->kind = ROUTE_ELSEWHERE;
}

static struct nlmsghdr *begin_neighbour(struct netdev *netdev, uint16_t type, uint16_t flags,
					uint8_t entry_flags,
					const struct cached_neighbour *neighbour)
{
	struct ndmsg *header;
	struct nlmsghdr *request = netlink_begin(&netdev->netns->rtnetlink, type, flags,
						 sizeof(*header), (void **)&header);

	header->ndm_family = address_is_v4(&neighbour->address) ? AF_INET : AF_INET6;
	header->ndm_ifindex = netdev_ifindex(netdev, neighbour->interface);
	header->ndm_flags = entry_flags;
	put_address(request, NDA_DST, &neighbour->address);
	return request;
}

static bool parse_neighbour(const struct netdev *netdev, const struct nlmsghdr *message,
			    struct cached_neighbour *neighbour)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *attributes[ATTRIBUTES_MAX];
	int place = interfaces_find(netdev, header->ndm_ifindex);

	netlink_attributes(message, sizeof(*header), attributes);
	if ((header->ndm_family != AF_INET && header->ndm_family != AF_INET6) || place < 0 ||
	    !attributes[NDA_DST])
		return false;
	*neighbour = (struct cached_neighbour){
		.address = get_address(attributes[NDA_DST], &(struct address){ { 0 } }),
		.interface = (uint8_t)place,
		.state = message->nlmsg_type == RTM_NEWNEIGH ? header->ndm_state : NUD_NONE,
	};
	if (attributes[NDA_LLADDR] &&
	    mnl_attr_get_payload_len(attributes[NDA_LLADDR]) == sizeof(neighbour->mac))
		memcpy(&neighbour->mac, mnl_attr_get_payload(attributes[NDA_LLADDR]),
		       sizeof(neighbour->mac));
	else
		neighbour->state &= ~NUD_USABLE;
	return true;
}

static struct cached_neighbour *slot_for(struct netdev *netdev, const struct cached_neighbour *key)
{
	return &netdev->routes.neighbours[(slot_of(&key->address) + key->interface * 61u) %
					  ROUTE_CACHE_SLOTS];
}

static bool is_same_neighbour(const struct cached_neighbour *a, const struct cached_neighbour *b)
{
	return a->interface == b->interface && address_equal(&a->address, &b->address);
}

bool routes_neighbour(struct netdev *netdev, uint32_t interface, const struct address *address,
		      struct mac *mac)
{
	const struct cached_neighbour wanted = { *address, (uint8_t)interface };
	struct cached_neighbour *cached = slot_for(netdev, &wanted);

	*mac = wanted.mac;
	if (!netdev->interfaces[interface].link.ethernet)
		return true;
	if (!is_same_neighbour(cached, &wanted)) {
		const struct nlmsghdr *answer =
			netlink_ask(&netdev->netns->rtnetlink,
				    begin_neighbour(netdev, RTM_GETNEIGH, 0, 0, &wanted));

		if (!answer || !parse_neighbour(netdev, answer, cached))
			*cached = wanted;
	}
	/* The kernel sees none of our traffic, so it must be told that the entry is in use. */
	if (!(cached->state & NUD_SETTLED)) {
		netlink_ask(&netdev->netns->rtnetlink,
			    begin_neighbour(netdev, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_ACK, NTF_USE,
					    &wanted));
		if (cached->state == NUD_STALE)
			cached->state = NUD_DELAY;
	}
	*mac = cached->mac;
	return cached->state & NUD_USABLE;
}

static void on_neighbour(struct netdev *netdev, const struct nlmsghdr *message)
{
	struct cached_neighbour neighbour, *cached;
	bool known;

	if (!parse_neighbour(netdev, message, &neighbour))
		return;
	cached = slot_for(netdev, &neighbour);
	known = is_same_neighbour(cached, &neighbour) && cached->state & NUD_USABLE &&
		!memcmp(&cached->mac, &neighbour.mac, sizeof(neighbour.mac));
	*cached = neighbour;
	if (neighbour.state & NUD_USABLE && !known)
		stack_neighbour(netdev->stack, neighbour.interface, &neighbour.address,
				&neighbour.mac);
	else if (neighbour.state & NUD_FAILED)
		stack_neighbour(netdev->stack, neighbour.interface, &neighbour.address, NULL);
}

/* Selectors that are newer than FRA_PROTOCOL begin with the protocol and the ports. */
static int note_rule(const struct nlmsghdr *message, void *found)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, message, sizeof(struct fib_rule_hdr)) {
		uint16_t type = mnl_attr_get_type(attribute);

		if (type == FRA_FWMARK || type == FRA_FWMASK || type == FRA_UID_RANGE ||
		    type > FRA_PROTOCOL)
			*(bool *)found = true;
	}
	return MNL_CB_OK;
}

/* Rules that cannot be read are taken to be such. */
static bool has_fine_rules(struct netlink *netlink)
{
	void *header;
	struct nlmsghdr *request = netlink_begin(netlink, RTM_GETRULE, NLM_F_DUMP,
						 sizeof(struct fib_rule_hdr), &header);
	bool found = false;

	return !netlink_dump(netlink, request, note_rule, &found) || found;
}

void routes_review(struct netdev *netdev, bool filters)
{
	memset(netdev->routes.cache, 0, sizeof(netdev->routes.cache));
	netdev->routes.has_fine_rules = has_fine_rules(&netdev->netns->rtnetlink);
	interfaces_refresh(netdev, filters);
	stack_routes_changed(netdev->stack);
}

static bool is_about_tc(const struct nlmsghdr *message)
{
	return (message->nlmsg_type >= RTM_NEWQDISC && message->nlmsg_type <= RTM_GETTFILTER) ||
	       (message->nlmsg_type >= RTM_NEWCHAIN && message->nlmsg_type <= RTM_GETCHAIN);
}

/* Whether a filter on one of our interfaces has gone, or someone else has added one. */
static bool changes_our_filters(const struct netdev *netdev, const struct nlmsghdr *message)
{
	const struct tcmsg *header = mnl_nlmsg_get_payload(message);

	if (interfaces_find(netdev, header->tcm_ifindex) < 0)
		return false;
	if (message->nlmsg_type == RTM_NEWTFILTER)
		return header->tcm_handle != TC_FILTER_HANDLE;
	if (message->nlmsg_type == RTM_DELQDISC)
		return header->tcm_parent == TC_H_CLSACT;
	return message->nlmsg_type == RTM_DELTFILTER || message->nlmsg_type == RTM_DELCHAIN;
}

void routes_catch_up(struct netdev *netdev)
{
	_Alignas(struct nlmsghdr) char buffer[NETLINK_BUFFER];
	bool changed = false, filters = false;
	int left;

	while ((left = (int)mnl_socket_recvfrom(netdev->routes.events, buffer, sizeof(buffer))) >
		       0 ||
	       errno == ENOBUFS) {
		/* Notifications were lost. */
		if (left <= 0) {
			memset(netdev->routes.neighbours, 0, sizeof(netdev->routes.neighbours));
			changed = filters = true;
		}
		for (const struct nlmsghdr *message = (void *)buffer; mnl_nlmsg_ok(message, left);
		     message = mnl_nlmsg_next(message, &left)) {
			if (message->nlmsg_type == RTM_NEWNEIGH ||
			    message->nlmsg_type == RTM_DELNEIGH)
				on_neighbour(netdev, message);
			else if (!is_about_tc(message))
				changed = true;
			else if (changes_our_filters(netdev, message))
				changed = filters = true;
		}
	}
	if (changed)
		routes_review(netdev, filters);
}

static void on_events(struct watch *watch)
{
	routes_catch_up(container_of(watch, struct netdev, routes.watch));
}

bool routes_init(struct netdev *netdev)
{
	const unsigned groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR |
				RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE | RTMGRP_IPV6_IFADDR |
				RTMGRP_IPV6_ROUTE | 1u << (RTNLGRP_IPV6_RULE - 1) |
				1u << (RTNLGRP_NEXTHOP - 1) |
				(netdev->ops->kernel_owned ? RTMGRP_TC : 0);

	netdev->routes.events = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (!netdev->routes.events ||
	    mnl_socket_bind(netdev->routes.events, groups, MNL_SOCKET_AUTOPID))
		return false;
	netdev->routes.has_fine_rules = has_fine_rules(&netdev->netns->rtnetlink);
	interfaces_refresh(netdev, false);
	return loop_add(&netdev->routes.watch, mnl_socket_get_fd(netdev->routes.events), on_events);
}
