/* TCP over IPv4 over Ethernet, to and from bytes. */
#ifndef ACCEL_WIRE_H
#define ACCEL_WIRE_H

#include "common/address.h"

#define PORT_MTU 1500u
#define FRAME_MAX 1536u
#define ETHERNET_BYTES 14u
#define IPV4_BYTES 20u
#define TCP_BYTES 20u
#define TIMESTAMP_BYTES 12u

enum segment_flag {
	SEG_FIN = 0x01,
	SEG_SYN = 0x02,
	SEG_RST = 0x04,
	SEG_PSH = 0x08,
	SEG_ACK = 0x10,
	SEG_URG = 0x20,
};

enum segment_option {
	OPTION_MSS = 1,
	OPTION_SCALE = 2,
	OPTION_TIMESTAMP = 4,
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
	uint32_t length;
	const uint8_t *payload;
};

enum checksum_state {
	CHECKSUM_UNCHECKED,
	CHECKSUM_VERIFIED,
	/* A sender on the same machine may have left only the pseudo-header sum in the field. */
	CHECKSUM_MAY_BE_PARTIAL,
};

enum wire_verdict {
	WIRE_TCP,
	WIRE_OTHER, /* not a whole IPv4 TCP segment for this MAC: the kernel's business */
	WIRE_MALFORMED,
	WIRE_BAD_CHECKSUM,
};

enum wire_verdict wire_parse(const uint8_t *frame, uint32_t length, const struct mac *own_mac,
			     enum checksum_state checksum, struct segment *segment);

/*
 * Writes the headers of @segment and returns their length. The caller appends segment->length
 * bytes. The TCP checksum is left partial, as offloading hardware wants it.
 */
uint32_t wire_write_headers(uint8_t *frame, const struct mac *own_mac,
			    const struct segment *segment);

/* Computes the TCP checksum of a frame that wire_parse() accepted or that was written here. */
void wire_finish_checksum(uint8_t *frame);

#endif
