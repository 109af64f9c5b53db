/*
 * Joins frames from wire_write_headers() into one, for a port with segmentation offload. Cutting
 * that up again gives back the same frames.
 */
#ifndef ACCEL_TSO_H
#define ACCEL_TSO_H

#include "common/wire/wire.h"

#define HEADERS_MAX (ETHERNET_BYTES + IPV6_BYTES + 60)

struct tso_frame {
	uint32_t tcp_offset, payload_offset;
	uint32_t segment_size; /* the first frame's payload */
	uint32_t length;       /* all of the payload */
	uint8_t headers[HEADERS_MAX];
};

void tso_frame_begin(struct tso_frame *tso, const uint8_t *frame, uint32_t length);

/* Returns whether the frame has joined. Its payload is then at payload_offset too. */
bool tso_frame_extend(struct tso_frame *tso, const uint8_t *frame, uint32_t length);

/* Makes the headers describe the whole. The TCP checksum stays partial. */
void tso_frame_end(struct tso_frame *tso);

#endif
