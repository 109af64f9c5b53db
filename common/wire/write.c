/* Writes the headers and checksums of outgoing frames. */
#include "common/wire/headers.h"

#define DONT_FRAGMENT 0x4000
#define TWO_NOPS (KIND_NOP << 24 | KIND_NOP << 16)

/*
 * Options are added to the checksum as they are written. Reading them back would stall the CPU on
 * the recent stores.
 */
struct options_writer {
	uint8_t *at;
	uint64_t sum;
};

ALWAYS_INLINE void put32(struct options_writer *writer, uint32_t value)
{
	value = htonl(value);
	memcpy(writer->at, &value, sizeof(value));
	writer->at += sizeof(value);
	writer->sum += value;
}

ALWAYS_INLINE void write_options(struct options_writer *writer, const struct segment *segment)
{
	if (unlikely(segment->options & OPTION_MSS))
		put32(writer, KIND_MSS << 24 | 4 << 16 | segment->mss);
	if (unlikely(segment->options & OPTION_SCALE))
		put32(writer, KIND_NOP << 24 | KIND_SCALE << 16 | 3 << 8 | segment->scale);
	if (unlikely(segment->options & OPTION_SACK))
		put32(writer, TWO_NOPS | KIND_SACK_PERMITTED << 8 | 2);
	if (likely(segment->options & OPTION_TIMESTAMP)) {
		put32(writer, ALIGNED_TIMESTAMP);
		put32(writer, segment->ts_value);
		put32(writer, segment->ts_echo);
	}
	if (unlikely(segment->sack_count))
		put32(writer, TWO_NOPS | KIND_SACK << 8 | (2 + 8 * segment->sack_count));
	for (uint32_t i = 0; i < segment->sack_count; i++) {
		put32(writer, segment->sacks[i].start);
		put32(writer, segment->sacks[i].end);
	}
}

/* These write the header for @length bytes of TCP, and return the sum of the pseudo-header. */

ALWAYS_INLINE uint64_t write_ipv4(struct ipv4_header *ip, const struct segment *segment,
				  uint32_t length)
{
	uint16_t total = (uint16_t)(IPV4_BYTES + length);
	uint32_t source = segment->tuple.local.words[3],
		 destination = segment->tuple.remote.words[3];
	uint64_t sum = (uint64_t)source + destination + htons(0x4500 | segment->tos) +
		       htons(total) + htons(DONT_FRAGMENT) +
		       htons((uint16_t)(segment->ttl << 8 | IPPROTO_TCP));

	/* A datagram that cannot be fragmented needs no id (RFC 6864). */
	*ip = (struct ipv4_header){
		.version_length = 0x45,
		.tos = segment->tos,
		.length = htons(total),
		.fragment = htons(DONT_FRAGMENT),
		.ttl = segment->ttl,
		.protocol = IPPROTO_TCP,
		.checksum = (uint16_t)~checksum_fold(sum),
		.source = source,
		.destination = destination,
	};
	return ipv4_pseudo_sum(ip, length);
}

static uint64_t write_ipv6(struct ipv6_header *ip, const struct segment *segment, uint32_t length)
{
	*ip = (struct ipv6_header){
		.version_class_label = htonl(6u << 28 | (uint32_t)segment->tos << 20),
		.length = htons((uint16_t)length),
		.protocol = IPPROTO_TCP,
		.ttl = segment->ttl,
		.source = segment->tuple.local,
		.destination = segment->tuple.remote,
	};
	return ipv6_pseudo_sum(ip, length);
}

ALWAYS_INLINE uint32_t write_frame(uint8_t *frame, const struct mac *own_mac,
				   const struct segment *segment, bool whole)
{
	bool v4 = address_is_v4(&segment->tuple.remote);
	uint8_t *ip = frame + ETHERNET_BYTES;
	struct tcp_header *tcp = (struct tcp_header *)(ip + (v4 ? IPV4_BYTES : IPV6_BYTES));
	struct options_writer writer = { (uint8_t *)(tcp + 1) };
	uint32_t header;
	uint64_t sum;

	write_options(&writer, segment);
	header = (uint32_t)(writer.at - (uint8_t *)tcp);
	sum = likely(v4) ? write_ipv4((struct ipv4_header *)ip, segment, header + segment->length)
			 : write_ipv6((struct ipv6_header *)ip, segment, header + segment->length);
	*(struct ethernet_header *)frame =
		(struct ethernet_header){ segment->peer_mac, *own_mac,
					  htons(v4 ? ETHERTYPE_IPV4 : ETHERTYPE_IPV6) };
	*tcp = (struct tcp_header){
		.source = segment->tuple.local_port,
		.destination = segment->tuple.remote_port,
		.seq = htonl(segment->seq),
		.ack = htonl(segment->ack),
		.offset = (uint8_t)(header / 4 << 4),
		.flags = segment->flags,
		.window = htons(segment->window),
	};
	if (whole) {
		sum += writer.sum + tcp->source + tcp->destination + tcp->seq + tcp->ack +
		       tcp->window + htons((uint16_t)(tcp->offset << 8 | tcp->flags));
		tcp->checksum = (uint16_t)~checksum_fold(
			sum + checksum_copy(writer.at, segment->payload, segment->length));
	} else {
		tcp->checksum = checksum_fold(sum);
	}
	return (uint32_t)(writer.at - frame);
}

uint32_t wire_write_headers(uint8_t *frame, const struct mac *own_mac,
			    const struct segment *segment)
{
	return write_frame(frame, own_mac, segment, false);
}

uint32_t wire_write_frame(uint8_t *frame, const struct mac *own_mac, const struct segment *segment)
{
	return write_frame(frame, own_mac, segment, true) + segment->length;
}

bool wire_is_ipv6(const uint8_t *frame)
{
	return ((const struct ethernet_header *)frame)->type == htons(ETHERTYPE_IPV6);
}

void wire_renumber(uint8_t *frame, uint32_t seq, uint32_t length)
{
	uint8_t *ip = frame + ETHERNET_BYTES;
	struct ipv4_header *v4 = (struct ipv4_header *)ip;
	struct ipv6_header *v6 = (struct ipv6_header *)ip;
	bool is_v6 = wire_is_ipv6(frame);
	struct tcp_header *tcp = (struct tcp_header *)(ip + (is_v6 ? IPV6_BYTES : IPV4_BYTES));

	length += tcp_header_length(tcp);
	tcp->seq = htonl(seq);
	if (is_v6) {
		v6->length = htons((uint16_t)length);
	} else {
		v4->length = htons((uint16_t)(IPV4_BYTES + length));
		v4->checksum = 0;
		v4->checksum = (uint16_t)~checksum_fold(checksum_add(0, ip, IPV4_BYTES));
	}
	tcp->checksum =
		checksum_fold(is_v6 ? ipv6_pseudo_sum(v6, length) : ipv4_pseudo_sum(v4, length));
}

void wire_finish_checksum(uint8_t *frame)
{
	uint8_t *ip = frame + ETHERNET_BYTES;
	const struct ipv4_header *v4 = (struct ipv4_header *)ip;
	const struct ipv6_header *v6 = (struct ipv6_header *)ip;
	bool is_v6 = wire_is_ipv6(frame);
	uint32_t header = is_v6 ? IPV6_BYTES : ipv4_header_length(v4);
	uint32_t length = is_v6 ? ntohs(v6->length) : ntohs(v4->length) - header;
	struct tcp_header *tcp = (struct tcp_header *)(ip + header);
	uint64_t sum = is_v6 ? ipv6_pseudo_sum(v6, length) : ipv4_pseudo_sum(v4, length);

	/* Adding the field's complement cancels whatever it holds now. */
	sum += (uint16_t)~tcp->checksum;
	tcp->checksum = (uint16_t)~checksum_fold(checksum_add(sum, (uint8_t *)tcp, length));
}
