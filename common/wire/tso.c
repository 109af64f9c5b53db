#include "common/wire/tso.h"

#include "common/wire/headers.h"

/* TSO leaves these flags on the last segment only. */
#define CLOSING_FLAGS (SEG_PSH | SEG_FIN)

static struct tcp_header *tcp_of(struct tso_frame *tso)
{
	return (struct tcp_header *)(tso->headers + tso->tcp_offset);
}

void tso_frame_begin(struct tso_frame *tso, const uint8_t *frame, uint32_t length)
{
	const struct tcp_header *tcp;

	tso->tcp_offset = ETHERNET_BYTES + (wire_is_ipv6(frame) ? IPV6_BYTES : IPV4_BYTES);
	tcp = (const struct tcp_header *)(frame + tso->tcp_offset);
	tso->payload_offset = tso->tcp_offset + tcp_header_length(tcp);
	tso->segment_size = tso->length = length - tso->payload_offset;
	memcpy(tso->headers, frame, tso->payload_offset);
}

static bool is_open(struct tso_frame *tso)
{
	return tso->length && tso->length % tso->segment_size == 0 &&
	       (tcp_of(tso)->flags & ~SEG_ECE) == SEG_ACK &&
	       tso->payload_offset + tso->length + tso->segment_size <= UINT16_MAX;
}

bool tso_frame_extend(struct tso_frame *tso, const uint8_t *frame, uint32_t length)
{
	const struct tcp_header *tcp = (const struct tcp_header *)(frame + tso->tcp_offset);
	uint32_t payload = length - tso->payload_offset;
	uint8_t expected[HEADERS_MAX];

	if (length <= tso->payload_offset || payload > tso->segment_size || !is_open(tso))
		return false;
	memcpy(expected, tso->headers, tso->payload_offset);
	wire_renumber(expected, ntohl(tcp_of(tso)->seq) + tso->length, payload);
	((struct tcp_header *)(expected + tso->tcp_offset))->flags |= tcp->flags & CLOSING_FLAGS;
	if (memcmp(expected, frame, tso->payload_offset) != 0)
		return false;
	tcp_of(tso)->flags = tcp->flags;
	tso->length += payload;
	return true;
}

void tso_frame_end(struct tso_frame *tso)
{
	if (tso->length != tso->segment_size)
		wire_renumber(tso->headers, ntohl(tcp_of(tso)->seq), tso->length);
}
