/* Requests to netfilter. Each makes the kernel load the module that serves it. */
#ifndef ACCEL_NFNETLINK_H
#define ACCEL_NFNETLINK_H

#include <linux/netfilter/nfnetlink.h>

#include "slowpath/util/netlink.h"

/* The kernel fills no more than this at a time. */
#define NFNETLINK_BUFFER (32 * KIB)

/* Zero it to begin. The first request opens the socket, in the caller's network namespace. */
struct nfnetlink {
	struct mnl_socket *socket;
	uint32_t sequence;
	_Alignas(struct nlmsghdr) char buffer[NFNETLINK_BUFFER];
};

typedef void nfnetlink_fn(const struct nlmsghdr *answer, void *context);

/* @flags has NLM_F_DUMP or NLM_F_ACK, so that the answers have an end. */
struct nlmsghdr *nfnetlink_begin(struct nfnetlink *netfilter, uint8_t subsystem, uint8_t type,
				 uint16_t flags, uint8_t family);

/* Gives each answer to @take, which may be NULL and makes no request. Returns 0 or -errno. */
int nfnetlink_ask(struct nfnetlink *netfilter, const struct nlmsghdr *request, nfnetlink_fn *take,
		  void *context);

#endif
