#include "common/wire/tso.h"

#include "common/wire/headers.h"

/* Segmentation leaves these on the last piece only. */
#define CLOSING_FLAGS (SEG_PSH | SEG_FIN)

static struct tcp_header *tcp_of(struct tso_frame *run)
{
	return (struct tcp_header *)(run->headers + run->tcp_offset);
}

void tso_frame_begin(struct tso_frame *run, const uint8_t *frame, uint32_t length)
{
	const struct tcp_header *tcp;

	run->tcp_offset = ETHERNET_BYTES + (wire_is_ipv6(frame) ? IPV6_BYTES : IPV4_BYTES);
	tcp = (const struct tcp_header *)(frame + run->tcp_offset);
	run->payload_offset = run->tcp_offset + tcp_header_length(tcp);
	run->segment_size = run->length = length - run->payload_offset;
	memcpy(run->headers, frame, run->payload_offset);
}

static bool is_open(struct tso_frame *run)
{
	return run->length && run->length % run->segment_size == 0 &&
	       (tcp_of(run)->flags & ~SEG_ECE) == SEG_ACK &&
	       run->payload_offset + run->length + run->segment_size <= UINT16_MAX;
}

bool tso_frame_extend(struct tso_frame *run, const uint8_t *frame, uint32_t length)
{
	const struct tcp_header *tcp = (const struct tcp_header *)(frame + run->tcp_offset);
	uint32_t payload = length - run->payload_offset;
	uint8_t expected[HEADERS_MAX];

	if (length <= run->payload_offset || payload > run->segment_size || !is_open(run))
		return false;
	memcpy(expected, run->headers, run->payload_offset);
	wire_renumber(expected, ntohl(tcp_of(run)->seq) + run->length, payload);
	((struct tcp_header *)(expected + run->tcp_offset))->flags |= tcp->flags & CLOSING_FLAGS;
	if (memcmp(expected, frame, run->payload_offset) != 0)
		return false;
	tcp_of(run)->flags = tcp->flags;
	run->length += payload;
	return true;
}

void tso_frame_end(struct tso_frame *run)
{
	if (run->length != run->segment_size)
		wire_renumber(run->headers, ntohl(tcp_of(run)->seq), run->length);
}
