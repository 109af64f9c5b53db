/* The layout of packet headers, for the code that parses and writes them. */
#ifndef ACCEL_HEADERS_H
#define ACCEL_HEADERS_H

#include "common/wire/checksum.h"
#include "common/wire/wire.h"

#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_IPV6 0x86dd

/* NOP, NOP, timestamp kind, length: the layout of RFC 7323 appendix A. */
#define ALIGNED_TIMESTAMP 0x0101080a

struct __attribute__((packed, may_alias)) ethernet_header {
	struct mac destination, source;
	uint16_t type;
};

struct __attribute__((packed, may_alias)) ipv4_header {
	uint8_t version_length, tos;
	uint16_t length, id, fragment;
	uint8_t ttl, protocol;
	uint16_t checksum;
	uint32_t source, destination;
};

struct __attribute__((packed, may_alias)) ipv6_header {
	uint32_t version_class_label;
	uint16_t length;
	uint8_t protocol, ttl;
	struct address source, destination;
};

struct __attribute__((packed, may_alias)) tcp_header {
	uint16_t source, destination;
	uint32_t seq, ack;
	uint8_t offset, flags;
	uint16_t window, checksum, urgent;
};

static inline uint32_t ipv4_header_length(const struct ipv4_header *ip)
{
	return (ip->version_length & 0xfu) * 4;
}

static inline uint32_t tcp_header_length(const struct tcp_header *tcp)
{
	return (tcp->offset >> 4) * 4u;
}

/* The sums of the pseudo-headers, for @length bytes of payload. */
static inline uint64_t ipv4_pseudo_sum(const struct ipv4_header *ip, uint32_t length)
{
	return (uint64_t)ip->source + ip->destination + htons(ip->protocol) +
	       htons((uint16_t)length);
}

static inline uint64_t ipv6_pseudo_sum(const struct ipv6_header *ip, uint32_t length)
{
	return checksum_add((uint64_t)htons(ip->protocol) + htons((uint16_t)length),
			    (const uint8_t *)ip + offsetof(struct ipv6_header, source),
			    2 * sizeof(struct address));
}

#endif
