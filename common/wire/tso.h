/*
 * Joins frames from wire_write_headers() into one large frame, for a network device with TCP
 * segmentation offload (TSO). The device cuts that up into the same frames again.
 */
#ifndef ACCEL_TSO_H
#define ACCEL_TSO_H

#include "common/wire/wire.h"

#define HEADERS_MAX (ETHERNET_BYTES + IPV6_BYTES + 60)

struct tso_frame {
	uint32_t tcp_offset, payload_offset;
	uint32_t segment_size; /* the length of the first frame's payload */
	uint32_t length;       /* the length of all payloads together */
	uint8_t headers[HEADERS_MAX];
};

void tso_frame_begin(struct tso_frame *tso, const uint8_t *frame, uint32_t length);

/*
 * Adds @frame if it is the next segment and its headers match, and returns whether it did. Its
 * payload then starts at payload_offset, like that of the first frame.
 */
bool tso_frame_extend(struct tso_frame *tso, const uint8_t *frame, uint32_t length);

/* Makes `headers` describe the joined frame. The TCP checksum stays partial. */
void tso_frame_end(struct tso_frame *tso);

#endif
