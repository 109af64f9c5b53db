/*
 * A network namespace: the sockets through which acceld asks the kernel about it, and the cached
 * answers. Some sockets are opened at their first use, so the calling thread must be in the
 * namespace whenever it uses this object.
 */
#ifndef ACCEL_NETNS_H
#define ACCEL_NETNS_H

#include "slowpath/net/diag.h"
#include "slowpath/net/history.h"
#include "slowpath/net/loopback.h"
#include "slowpath/net/mute.h"
#include "slowpath/policy/firewall.h"
#include "slowpath/util/nfnetlink.h"

struct netns {
	uint64_t cookie; /* SO_NETNS_COOKIE of its sockets */
	struct netlink rtnetlink;
	struct nfnetlink netfilter;
	struct diag diag;
	struct firewall firewall; /* started apart, by firewall_start() */
	struct history_key history_key;
	/* These two are opened by takeovers_start(), if there is a network device. */
	struct muter muter;
	struct loopback loopback;
	/* The errors last logged, which are not logged again while they repeat. */
	int conntrack_error, repair_error;
};

/* Makes the zeroed @netns stand for the caller's namespace. Returns false with errno set. */
bool netns_open(struct netns *netns);

bool netns_has_socket(const struct netns *netns, int fd);

/* The size of net.ipv4.ip_local_port_range in the caller's namespace. */
uint32_t count_ephemeral_ports(void);

#endif
