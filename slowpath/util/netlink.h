/* Netlink requests, and the rtnetlink requests about network devices. */
#ifndef ACCEL_NETLINK_H
#define ACCEL_NETLINK_H

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "common/wire/wire.h"

#define NETLINK_BUFFER 16384
#define ATTRIBUTES_MAX 72

struct link_info {
	int index;
	char name[16]; /* IFNAMSIZ, whose two headers clash */
	uint32_t mtu, rx_queues;
	struct mac mac;
	bool running, ethernet, point_to_point;
	bool has_master; /* it is a port of a bridge, say */
	char kind[16];	 /* of a device made in software, such as "veth"; else empty */
};

/* A socket for requests, with room for one request or its answer. */
struct netlink {
	struct mnl_socket *socket;
	uint32_t sequence;
	_Alignas(struct nlmsghdr) char buffer[NETLINK_BUFFER];
};

/* Opens the socket in the caller's network namespace. @protocol is NETLINK_ROUTE, for example. */
bool netlink_open(struct netlink *netlink, int protocol);
void netlink_close(struct netlink *netlink);

/* Starts a request with a zeroed header of @size bytes, which *@header then points at. */
struct nlmsghdr *netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags, size_t size,
			       void **header);
/* Sends @request. Returns the answer, valid until the next request, or NULL with errno set. */
const struct nlmsghdr *netlink_ask(struct netlink *netlink, struct nlmsghdr *request);

/* Sends a request with NLM_F_DUMP, and calls @take for each answer. Returns false with errno set.
 */
bool netlink_dump(struct netlink *netlink, struct nlmsghdr *request, mnl_cb_t take, void *context);

/* Indexes the attributes after a header of @size bytes by type. */
void netlink_attributes(const struct nlmsghdr *message, size_t size,
			const struct nlattr *table[ATTRIBUTES_MAX]);
const struct nlattr *netlink_nested(const struct nlattr *nest, uint16_t type);

/* These need NETLINK_ROUTE. They return false with errno set. */

/* Finds the device by its @index, or by its @name if that is 0. A failure leaves @info alone. */
bool link_get(struct netlink *netlink, int index, const char *name, struct link_info *info);
/* Brings the device up, with the address and MTU in @info. */
bool link_bring_up(struct netlink *netlink, const struct link_info *info);

#endif
