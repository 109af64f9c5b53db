/* Writes and checks frames without the product's code, so that faults cannot cancel out. */
#ifndef FUZZ_PACKET_H
#define FUZZ_PACKET_H

#include "common/wire/wire.h"
#include "tests/fuzz/harness/input.h"

/* A network device can deliver more than FRAME_MAX. */
#define PACKET_MAX 2048u
#define OPTIONS_MAX 40u

struct packet {
	uint32_t length;
	uint8_t bytes[PACKET_MAX];
};

/* A segment for the host. The tuple is as the host sees it. */
struct draft {
	struct tuple tuple;
	uint32_t seq, ack, length;
	uint16_t window;
	uint8_t flags, ecn;
	uint8_t options_length, options[OPTIONS_MAX];
};

/* packet.c */

/* Appends an option of @count numbers, each @width bytes, if there is room. */
void draft_option(struct draft *draft, enum option_kind kind, const uint32_t *values,
		  uint32_t count, uint32_t width);
/* These leave the payload zero, and the checksums to packet_seal(). */
void packet_from_draft(struct packet *packet, const struct mac *to, const struct draft *draft);
/* An ICMP or ICMPv6 error that quotes @quoted bytes of the host's segment at @seq. */
void packet_from_error(struct packet *packet, const struct mac *to, const struct tuple *tuple,
		       uint32_t seq, uint16_t type_and_code, uint32_t mtu, uint32_t quoted);
/* Fills in the checksums, as far as the frame's length fields allow. Those may hold anything. */
void packet_seal(struct packet *packet);

/* The checksum of the @length bytes at @transport, behind the IP header at @ip. 0 means valid. */
uint16_t transport_checksum(const uint8_t *ip, const uint8_t *transport, uint32_t length);
uint16_t plain_checksum(const uint8_t *bytes, uint32_t length);

static inline uint32_t get_number(const uint8_t *at, uint32_t width)
{
	uint32_t value = 0;

	while (width--)
		value = value << 8 | *at++;
	return value;
}

/* well_formed.c: fails unless a host with @mac may send this. The tuple is as that host sees it. */
struct segment check_sent_frame(const uint8_t *frame, uint32_t length, const struct mac *mac);

#endif
