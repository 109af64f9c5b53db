/* TCP over IPv4 or IPv6 over Ethernet, to and from bytes. */
#ifndef ACCEL_WIRE_H
#define ACCEL_WIRE_H

#include "common/wire/address.h"

/* Ethernet's usual MTU, and room for such a frame. */
#define NETDEV_MTU 1500u
#define FRAME_MAX 1536u
/* The same for the longest packets that accel sends. Received ones may be longer still. */
#define MTU_MAX 9216u
#define JUMBO_FRAME_MAX 9280u

#define ETHERNET_BYTES 14u
#define IPV4_BYTES 20u
#define IPV6_BYTES 40u
#define TCP_BYTES 20u
#define TIMESTAMP_BYTES 12u

enum segment_flag {
	SEG_FIN = 0x01,
	SEG_SYN = 0x02,
	SEG_RST = 0x04,
	SEG_PSH = 0x08,
	SEG_ACK = 0x10,
	SEG_URG = 0x20,
	SEG_ECE = 0x40,
	SEG_CWR = 0x80,
};

/* The ECN field: the low bits of `tos`. */
enum {
	ECN_CAPABLE = 2,
	ECN_MARKED = 3,
	ECN_MASK = 3,
};

/* TCP options, as they are numbered on the wire. */
enum option_kind {
	KIND_END,
	KIND_NOP,
	KIND_MSS,
	KIND_SCALE,
	KIND_SACK_PERMITTED,
	KIND_SACK,
	KIND_TIMESTAMP = 8
};

enum segment_option {
	OPTION_MSS = 1,
	OPTION_SCALE = 2,
	OPTION_TIMESTAMP = 4,
	OPTION_SACK = 8, /* SACK-permitted, in a SYN */
};

#define MAX_SACKS 4u

struct interval {
	uint32_t start, end;
};

struct mac {
	uint8_t bytes[6];
};

/* The tuple is always as this host sees it, whichever way the segment travels. */
struct segment {
	struct tuple tuple;
	uint32_t seq, ack;
	uint32_t ts_value, ts_echo;
	uint16_t window, mss;
	uint8_t flags, options, scale;
	uint8_t ttl, tos;
	struct mac peer_mac;
	uint8_t sack_count;
	uint8_t interface; /* by which it leaves, as an index of daemon_shm.interfaces */
	uint32_t length;
	const uint8_t *payload;
	struct interval sacks[MAX_SACKS];
};

/* An ICMP error about a segment that this host sent. */
struct path_error {
	struct tuple tuple;
	uint32_t seq;
	int error;    /* an errno */
	uint32_t mtu; /* with EMSGSIZE */
};

/* The bytes of a packet that are not payload or TCP options. */
static inline uint32_t header_bytes_to(const struct address *peer)
{
	return (address_is_v4(peer) ? IPV4_BYTES : IPV6_BYTES) + TCP_BYTES;
}

enum checksum_state {
	CHECKSUM_UNCHECKED,
	CHECKSUM_VERIFIED,
	/* A sender on the same machine may have left only the pseudo-header sum in the field. */
	CHECKSUM_MAY_BE_PARTIAL,
};

enum wire_verdict {
	WIRE_TCP,
	WIRE_OTHER, /* not an unfragmented TCP segment for this MAC: left to the kernel */
	WIRE_MALFORMED,
	WIRE_BAD_CHECKSUM,
};

/* If @own_mac is NULL, the frame may be for any address. */
enum wire_verdict wire_parse(const uint8_t *frame, uint32_t length, const struct mac *own_mac,
			     enum checksum_state checksum, struct segment *segment);

/* Parses an ICMP error about a TCP segment. Returns false if the frame is anything else. */
bool wire_parse_error(const uint8_t *frame, uint32_t length, const struct mac *own_mac,
		      struct path_error *error);

/*
 * Writes the headers of @segment and returns their length. The caller appends segment->length
 * bytes. The TCP checksum is left partial, as offloading hardware wants it.
 */
uint32_t wire_write_headers(uint8_t *frame, const struct mac *own_mac,
			    const struct segment *segment);

/* Writes the payload too, and the finished checksum. Returns the length of the frame. */
uint32_t wire_write_frame(uint8_t *frame, const struct mac *own_mac, const struct segment *segment);

/* Changes headers from wire_write_headers() into those of a segment at @seq with @length bytes. */
void wire_renumber(uint8_t *frame, uint32_t seq, uint32_t length);

bool wire_is_ipv6(const uint8_t *frame);

/* Computes the TCP checksum of a frame that wire_parse() accepted or that was written here. */
void wire_finish_checksum(uint8_t *frame);

#endif
