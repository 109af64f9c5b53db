#include "common/wire/gso.h"

#include "common/wire/headers.h"

typedef uint64_t lanes __attribute__((vector_size(16), aligned(1), may_alias));

static void mark_fixed_bits(struct gso_template *train, bool v6)
{
	struct ipv4_header *ip = (struct ipv4_header *)(train->fixed + ETHERNET_BYTES);
	struct tcp_header *tcp = (struct tcp_header *)(train->fixed + train->tcp_offset);

	memset(train->fixed, 0, sizeof(train->fixed));
	memset(train->fixed, 0xff, train->payload_offset);
	if (!v6)
		ip->id = ip->checksum = 0;
	tcp->seq = tcp->checksum = 0;
	tcp->flags = (uint8_t)~SEG_PSH;
}

bool gso_template_begin(struct gso_template *train, const uint8_t *frame, uint32_t length)
{
	const struct ipv4_header *ip4 = (const struct ipv4_header *)(frame + ETHERNET_BYTES);
	const struct ipv6_header *ip6 = (const struct ipv6_header *)ip4;
	bool v6 = wire_is_ipv6(frame);
	struct tcp_header *tcp;
	uint32_t header, total;

	if (length < TRAIN_PATTERN || (!v6 && ipv4_header_length(ip4) != IPV4_BYTES))
		return false;
	memcpy(train->pattern, frame, TRAIN_PATTERN);
	train->tcp_offset = ETHERNET_BYTES + (v6 ? IPV6_BYTES : IPV4_BYTES);
	tcp = (struct tcp_header *)(train->pattern + train->tcp_offset);
	header = tcp_header_length(tcp);
	total = v6 ? ntohs(ip6->length) : ntohs(ip4->length) - IPV4_BYTES;
	train->payload_offset = train->tcp_offset + header;
	if (train->payload_offset > TRAIN_PATTERN || train->tcp_offset + total != length)
		return false;

	train->length = total - header;
	train->seq = ntohl(tcp->seq) + train->length;
	train->pushed = false;
	tcp->seq = tcp->checksum = 0;
	tcp->flags &= ~SEG_PSH;
	train->pseudo_sum =
		checksum_fold(v6 ? ipv6_pseudo_sum(ip6, total) : ipv4_pseudo_sum(ip4, total));
	train->fixed_sum = checksum_add(train->pseudo_sum, (uint8_t *)tcp, header);
	mark_fixed_bits(train, v6);
	return true;
}

void gso_template_write(struct gso_template *train, uint8_t *frame, const uint8_t *payload,
			bool partial_checksum)
{
	struct tcp_header *tcp = (struct tcp_header *)(frame + train->tcp_offset);
	uint32_t seq = htonl(train->seq);
	uint8_t *to = frame + train->payload_offset;

	memcpy(frame, train->pattern, TRAIN_PATTERN);
	tcp->seq = seq;
	if (partial_checksum) {
		memcpy(to, payload, train->length);
		tcp->checksum = train->pseudo_sum;
	} else {
		tcp->checksum = (uint16_t)~checksum_fold(train->fixed_sum + seq +
							 checksum_copy(to, payload, train->length));
	}
	train->seq += train->length;
}

static bool fits_pattern(const struct gso_template *train, const uint8_t *frame)
{
	lanes differences = { 0 };

	for (uint32_t at = 0; at < TRAIN_PATTERN; at += sizeof(lanes))
		differences |=
			(*(const lanes *)(frame + at) ^ *(const lanes *)(train->pattern + at)) &
			*(const lanes *)(train->fixed + at);
	return !(differences[0] | differences[1]);
}

bool gso_template_read(struct gso_template *train, const uint8_t *frame, uint32_t length,
		       enum checksum_state checksum, uint8_t *to)
{
	const struct tcp_header *tcp = (const struct tcp_header *)(frame + train->tcp_offset);
	const uint8_t *payload = frame + train->payload_offset;

	if (length != train->payload_offset + train->length || tcp->seq != htonl(train->seq) ||
	    !fits_pattern(train, frame))
		return false;
	if (checksum != CHECKSUM_VERIFIED && !wire_is_ipv6(frame) &&
	    !checksum_holds(checksum_add(0, frame + ETHERNET_BYTES, IPV4_BYTES)))
		return false;
	if (checksum == CHECKSUM_VERIFIED ||
	    (checksum == CHECKSUM_MAY_BE_PARTIAL && tcp->checksum == train->pseudo_sum))
		memcpy(to, payload, train->length);
	else if (!checksum_holds(train->fixed_sum + tcp->seq + htons(tcp->flags & SEG_PSH) +
				 tcp->checksum + checksum_copy(to, payload, train->length)))
		return false;
	train->pushed |= tcp->flags & SEG_PSH;
	train->seq += train->length;
	return true;
}
