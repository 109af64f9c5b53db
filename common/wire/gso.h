/*
 * A train is a row of equally long segments of one flow, whose headers differ only where they must.
 * After the first, each is written or recognised from the same pattern, with no parsing.
 */
#ifndef ACCEL_GSO_H
#define ACCEL_GSO_H

#include "common/wire/wire.h"

/* Holds IPv6 with timestamps. Longer headers, and frames shorter than this, form no train. */
#define GSO_PATTERN_BYTES 96u

struct gso_template {
	_Alignas(16) uint8_t pattern[GSO_PATTERN_BYTES];
	uint8_t fixed[GSO_PATTERN_BYTES]; /* the bits that all share */
	uint32_t tcp_offset, payload_offset;
	uint32_t length; /* of each payload */
	uint32_t seq;	 /* of the next */
	bool pushed;	 /* one that was taken had PSH */
	uint16_t pseudo_sum;
	uint64_t fixed_sum; /* of the pseudo-header, and the fixed part of TCP's */
};

/* @frame has passed wire_parse(), or was written here. Returns whether a train can follow it. */
bool gso_template_begin(struct gso_template *template, const uint8_t *frame, uint32_t length);

/* Writes the next frame, without PSH. With @partial_checksum the port finishes the checksum. */
void gso_template_write(struct gso_template *template, uint8_t *frame, const uint8_t *payload,
			bool partial_checksum);

/*
 * Returns whether @frame is the next, and sound. Its payload is then at @to. The checksum is found
 * during the copy, so a frame that is refused may have been copied too.
 */
bool gso_template_read(struct gso_template *template, const uint8_t *frame, uint32_t length,
		       enum checksum_state checksum, uint8_t *to);

#endif
