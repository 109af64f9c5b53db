/*
 * GSO and GRO in software, for consecutive segments of one flow that have the same length and whose
 * headers differ only in sequence number, checksums, IP id and PSH. The first segment's headers
 * become a template. Each further segment is written from it (GSO) or compared with it (GRO), with
 * no parsing.
 */
#ifndef ACCEL_GSO_H
#define ACCEL_GSO_H

#include "common/wire/wire.h"

/*
 * Enough for IPv6 with timestamps. Longer headers, and frames shorter than this, get no template.
 */
#define GSO_PATTERN_BYTES 96u

struct gso_template {
	_Alignas(16) uint8_t pattern[GSO_PATTERN_BYTES];
	uint8_t fixed[GSO_PATTERN_BYTES]; /* a mask of the bits that must match `pattern` */
	uint32_t tcp_offset, payload_offset;
	uint32_t length; /* of each segment's payload */
	uint32_t seq;	 /* of the next segment */
	bool pushed;	 /* a segment that gso_template_read() accepted had PSH */
	uint16_t pseudo_sum;
	uint64_t fixed_sum; /* the sum of the pseudo-header and of the TCP header's fixed bits */
};

/*
 * Makes a template from @frame, which has passed wire_parse() or was written by accel. Returns
 * false if the frame is not suitable.
 */
bool gso_template_begin(struct gso_template *template, const uint8_t *frame, uint32_t length);

/* Writes the next frame, without PSH. With @partial_checksum the NIC must finish the checksum. */
void gso_template_write(struct gso_template *template, uint8_t *frame, const uint8_t *payload,
			bool partial_checksum);

/*
 * Returns whether @frame is the next segment and has valid checksums. Its payload is then at @to.
 * The checksum is computed during the copy, so a refused frame may have been copied too.
 */
bool gso_template_read(struct gso_template *template, const uint8_t *frame, uint32_t length,
		       enum checksum_state checksum, uint8_t *to);

#endif
