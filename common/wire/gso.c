#include "common/wire/gso.h"

#include "common/wire/headers.h"

typedef uint64_t lanes __attribute__((vector_size(16), aligned(1), may_alias));

static void mark_fixed_bits(struct gso_template *template, bool v6)
{
	struct ipv4_header *ip = (struct ipv4_header *)(template->fixed + ETHERNET_BYTES);
	struct tcp_header *tcp = (struct tcp_header *)(template->fixed + template->tcp_offset);

	memset(template->fixed, 0, sizeof(template->fixed));
	memset(template->fixed, 0xff, template->payload_offset);
	if (!v6)
		ip->id = ip->checksum = 0;
	tcp->seq = tcp->checksum = 0;
	tcp->flags = (uint8_t)~SEG_PSH;
}

bool gso_template_begin(struct gso_template *template, const uint8_t *frame, uint32_t length)
{
	const struct ipv4_header *ip4 = (const struct ipv4_header *)(frame + ETHERNET_BYTES);
	const struct ipv6_header *ip6 = (const struct ipv6_header *)ip4;
	bool v6 = wire_is_ipv6(frame);
	struct tcp_header *tcp;
	uint32_t header, total;

	if (length < GSO_PATTERN_BYTES || (!v6 && ipv4_header_length(ip4) != IPV4_BYTES))
		return false;
	memcpy(template->pattern, frame, GSO_PATTERN_BYTES);
	template->tcp_offset = ETHERNET_BYTES + (v6 ? IPV6_BYTES : IPV4_BYTES);
	tcp = (struct tcp_header *)(template->pattern + template->tcp_offset);
	header = tcp_header_length(tcp);
	total = v6 ? ntohs(ip6->length) : ntohs(ip4->length) - IPV4_BYTES;
	template->payload_offset = template->tcp_offset + header;
	if (template->payload_offset > GSO_PATTERN_BYTES || template->tcp_offset + total != length)
		return false;

	template->length = total - header;
	template->seq = ntohl(tcp->seq) + template->length;
	template->pushed = false;
	tcp->seq = tcp->checksum = 0;
	tcp->flags &= ~SEG_PSH;
	template->pseudo_sum =
		checksum_fold(v6 ? ipv6_pseudo_sum(ip6, total) : ipv4_pseudo_sum(ip4, total));
	template->fixed_sum = checksum_add(template->pseudo_sum, (uint8_t *)tcp, header);
	mark_fixed_bits(template, v6);
	return true;
}

void gso_template_write(struct gso_template *template, uint8_t *frame, const uint8_t *payload,
			bool partial_checksum)
{
	struct tcp_header *tcp = (struct tcp_header *)(frame + template->tcp_offset);
	uint32_t seq = htonl(template->seq);
	uint8_t *to = frame + template->payload_offset;

	memcpy(frame, template->pattern, GSO_PATTERN_BYTES);
	tcp->seq = seq;
	if (partial_checksum) {
		memcpy(to, payload, template->length);
		tcp->checksum = template->pseudo_sum;
	} else {
		tcp->checksum = (uint16_t)~checksum_fold(
			template->fixed_sum + seq + checksum_copy(to, payload, template->length));
	}
	template->seq += template->length;
}

static bool fits_pattern(const struct gso_template *template, const uint8_t *frame)
{
	lanes differences = { 0 };

	for (uint32_t at = 0; at < GSO_PATTERN_BYTES; at += sizeof(lanes))
		differences |=
			(*(const lanes *)(frame + at) ^ *(const lanes *)(template->pattern + at)) &
			*(const lanes *)(template->fixed + at);
	return !(differences[0] | differences[1]);
}

bool gso_template_read(struct gso_template *template, const uint8_t *frame, uint32_t length,
		       enum checksum_state checksum, uint8_t *to)
{
	const struct tcp_header *tcp = (const struct tcp_header *)(frame + template->tcp_offset);
	const uint8_t *payload = frame + template->payload_offset;

	if (length != template->payload_offset + template->length ||
	    tcp->seq != htonl(template->seq) || !fits_pattern(template, frame))
		return false;
	if (checksum != CHECKSUM_VERIFIED && !wire_is_ipv6(frame) &&
	    !checksum_holds(checksum_add(0, frame + ETHERNET_BYTES, IPV4_BYTES)))
		return false;
	if (checksum == CHECKSUM_VERIFIED ||
	    (checksum == CHECKSUM_MAY_BE_PARTIAL && tcp->checksum == template->pseudo_sum))
		memcpy(to, payload, template->length);
	else if (!checksum_holds(template->fixed_sum + tcp->seq + htons(tcp->flags & SEG_PSH) +
				 tcp->checksum + checksum_copy(to, payload, template->length)))
		return false;
	template->pushed |= tcp->flags &SEG_PSH;
	template->seq += template->length;
	return true;
}
