/* Addresses and connection identities. An IPv4 address is held in its IPv4-mapped IPv6 form. */
#ifndef ACCEL_ADDRESS_H
#define ACCEL_ADDRESS_H

#include <netinet/in.h>
#include <string.h>

#include "common/base/base.h"

struct address {
	uint32_t words[4];
};

/* Ports are in network byte order. */
struct tuple {
	struct address local, remote;
	uint16_t local_port, remote_port;
};

union socket_name {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static inline struct address address_from_v4(uint32_t v4)
{
	return (struct address){ { 0, 0, htonl(0xffff), v4 } };
}

static inline bool address_is_v4(const struct address *address)
{
	return !address->words[0] && !address->words[1] && address->words[2] == htonl(0xffff);
}

static inline bool address_is_any(const struct address *address)
{
	return !address->words[0] && !address->words[1] && !address->words[3] &&
	       (!address->words[2] || address_is_v4(address));
}

/* 127.0.0.0/8 or ::1. */
static inline bool address_is_loopback(const struct address *address)
{
	if (address_is_v4(address))
		return ntohl(address->words[3]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return !address->words[0] && !address->words[1] && !address->words[2] &&
	       address->words[3] == htonl(1);
}

static inline bool address_equal(const struct address *a, const struct address *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline struct tuple tuple_reversed(const struct tuple *tuple)
{
	return (struct tuple){ tuple->remote, tuple->local, tuple->remote_port, tuple->local_port };
}

/* @name is of family AF_INET or AF_INET6. */
static inline void name_split(const union socket_name *name, struct address *address,
			      uint16_t *port)
{
	if (name->any.sa_family == AF_INET) {
		*address = address_from_v4(name->v4.sin_addr.s_addr);
		*port = name->v4.sin_port;
	} else {
		memcpy(address, &name->v6.sin6_addr, sizeof(*address));
		*port = name->v6.sin6_port;
	}
}

/* Returns the length of the name. */
static inline socklen_t name_join(union socket_name *name, int family,
				  const struct address *address, uint16_t port)
{
	memset(name, 0, sizeof(*name));
	name->any.sa_family = (sa_family_t)family;
	if (family == AF_INET) {
		name->v4.sin_addr.s_addr = address->words[3];
		name->v4.sin_port = port;
		return sizeof(name->v4);
	}
	memcpy(&name->v6.sin6_addr, address, sizeof(*address));
	name->v6.sin6_port = port;
	return sizeof(name->v6);
}

#endif
