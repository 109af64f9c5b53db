#include "common/wire.h"

#include "common/checksum.h"

#define ETHERTYPE_IPV4 0x0800
#define DONT_FRAGMENT 0x4000
#define FRAGMENT_BITS 0x3fff
#define SCALE_MAX 14
/* NOP, NOP, timestamp kind, length: the layout of RFC 7323 appendix A. */
#define ALIGNED_TIMESTAMP 0x0101080a

enum {
	KIND_END,
	KIND_NOP,
	KIND_MSS,
	KIND_SCALE,
	KIND_TIMESTAMP = 8
};

struct __attribute__((packed, may_alias)) ethernet_header {
	struct mac destination, source;
	uint16_t type;
};

struct __attribute__((packed, may_alias)) ipv4_header {
	uint8_t version_length, tos;
	uint16_t length, id, fragment;
	uint8_t ttl, protocol;
	uint16_t checksum;
	uint32_t source, destination;
};

struct __attribute__((packed, may_alias)) tcp_header {
	uint16_t source, destination;
	uint32_t seq, ack;
	uint8_t offset, flags;
	uint16_t window, checksum, urgent;
};

static uint32_t get32(const uint8_t *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return ntohl(value);
}

static uint8_t *put32(uint8_t *at, uint32_t value)
{
	value = htonl(value);
	memcpy(at, &value, sizeof(value));
	return at + sizeof(value);
}

static uint32_t ip_header_length(const struct ipv4_header *ip)
{
	return (ip->version_length & 0xfu) * 4;
}

static uint64_t pseudo_sum(const struct ipv4_header *ip, uint32_t tcp_length)
{
	return (uint64_t)ip->source + ip->destination + htons(IPPROTO_TCP) +
	       htons((uint16_t)tcp_length);
}

static void read_timestamp(const uint8_t *at, struct segment *segment)
{
	segment->options |= OPTION_TIMESTAMP;
	segment->ts_value = get32(at);
	segment->ts_echo = get32(at + 4);
}

static bool parse_options(const uint8_t *at, uint32_t left, struct segment *segment)
{
	segment->options = 0;
	if (likely(left == TIMESTAMP_BYTES && get32(at) == ALIGNED_TIMESTAMP)) {
		read_timestamp(at + 4, segment);
		return true;
	}
	while (left && at[0] != KIND_END) {
		uint32_t length = 1;

		if (at[0] != KIND_NOP) {
			if (left < 2 || at[1] < 2 || at[1] > left)
				return false;
			length = at[1];
		}
		if (at[0] == KIND_MSS && length == 4) {
			segment->options |= OPTION_MSS;
			segment->mss = (uint16_t)get32(at);
		} else if (at[0] == KIND_SCALE && length == 3) {
			segment->options |= OPTION_SCALE;
			segment->scale = min_of(at[2], SCALE_MAX);
		} else if (at[0] == KIND_TIMESTAMP && length == 10) {
			read_timestamp(at + 2, segment);
		}
		at += length;
		left -= length;
	}
	return true;
}

static bool tcp_checksum_holds(const struct ipv4_header *ip, const struct tcp_header *tcp,
			       uint32_t length, enum checksum_state state)
{
	uint64_t pseudo = pseudo_sum(ip, length);

	if (state == CHECKSUM_VERIFIED ||
	    (state == CHECKSUM_MAY_BE_PARTIAL && tcp->checksum == checksum_fold(pseudo)))
		return true;
	return checksum_fold(checksum_add(pseudo, (const uint8_t *)tcp, length)) == 0xffff;
}

static enum wire_verdict parse_tcp(const struct ipv4_header *ip, enum checksum_state checksum,
				   struct segment *segment)
{
	const uint8_t *start = (const uint8_t *)ip + ip_header_length(ip);
	const struct tcp_header *tcp = (const struct tcp_header *)start;
	uint32_t length = ntohs(ip->length) - ip_header_length(ip), header;

	if (length < TCP_BYTES)
		return WIRE_MALFORMED;
	header = (tcp->offset >> 4) * 4u;
	if (header < TCP_BYTES || header > length ||
	    !parse_options(start + TCP_BYTES, header - TCP_BYTES, segment))
		return WIRE_MALFORMED;
	if (!tcp_checksum_holds(ip, tcp, length, checksum))
		return WIRE_BAD_CHECKSUM;

	segment->tuple =
		(struct tuple){ address_from_v4(ip->destination), address_from_v4(ip->source),
				tcp->destination, tcp->source };
	segment->seq = ntohl(tcp->seq);
	segment->ack = ntohl(tcp->ack);
	segment->window = ntohs(tcp->window);
	segment->flags = tcp->flags;
	segment->ttl = ip->ttl;
	segment->tos = ip->tos;
	segment->payload = start + header;
	segment->length = length - header;
	return WIRE_TCP;
}

enum wire_verdict wire_parse(const uint8_t *frame, uint32_t length, const struct mac *own_mac,
			     enum checksum_state checksum, struct segment *segment)
{
	const struct ethernet_header *ethernet = (const struct ethernet_header *)frame;
	const struct ipv4_header *ip = (const struct ipv4_header *)(frame + ETHERNET_BYTES);
	uint32_t header;

	if (length < ETHERNET_BYTES || length > FRAME_MAX)
		return WIRE_MALFORMED;
	if (ethernet->type != htons(ETHERTYPE_IPV4) ||
	    memcmp(&ethernet->destination, own_mac, sizeof(*own_mac)) != 0)
		return WIRE_OTHER;
	if (length < ETHERNET_BYTES + IPV4_BYTES || ip->version_length >> 4 != 4)
		return WIRE_MALFORMED;
	header = ip_header_length(ip);
	if (header < IPV4_BYTES || ntohs(ip->length) < header ||
	    ntohs(ip->length) > length - ETHERNET_BYTES)
		return WIRE_MALFORMED;
	if (checksum != CHECKSUM_VERIFIED &&
	    checksum_fold(checksum_add(0, (const uint8_t *)ip, header)) != 0xffff)
		return WIRE_BAD_CHECKSUM;
	if (ip->protocol != IPPROTO_TCP || ip->fragment & htons(FRAGMENT_BITS))
		return WIRE_OTHER;
	segment->peer_mac = ethernet->source;
	return parse_tcp(ip, checksum, segment);
}

static uint32_t write_options(uint8_t *start, const struct segment *segment)
{
	uint8_t *at = start;

	if (segment->options & OPTION_MSS)
		at = put32(at, KIND_MSS << 24 | 4 << 16 | segment->mss);
	if (segment->options & OPTION_SCALE)
		at = put32(at, KIND_NOP << 24 | KIND_SCALE << 16 | 3 << 8 | segment->scale);
	if (segment->options & OPTION_TIMESTAMP)
		at = put32(put32(put32(at, ALIGNED_TIMESTAMP), segment->ts_value),
			   segment->ts_echo);
	return (uint32_t)(at - start);
}

uint32_t wire_write_headers(uint8_t *frame, const struct mac *own_mac,
			    const struct segment *segment)
{
	struct ethernet_header *ethernet = (struct ethernet_header *)frame;
	struct ipv4_header *ip = (struct ipv4_header *)(ethernet + 1);
	struct tcp_header *tcp = (struct tcp_header *)(ip + 1);
	uint32_t header = TCP_BYTES + write_options((uint8_t *)(tcp + 1), segment);
	uint16_t total = (uint16_t)(IPV4_BYTES + header + segment->length);
	uint32_t source = segment->tuple.local.words[3],
		 destination = segment->tuple.remote.words[3];
	/* Summed from registers: reading the fields back would stall on the narrow stores. */
	uint64_t ip_sum = (uint64_t)source + destination + htons(0x4500 | segment->tos) +
			  htons(total) + htons(DONT_FRAGMENT) +
			  htons((uint16_t)(segment->ttl << 8 | IPPROTO_TCP));

	*ethernet = (struct ethernet_header){ segment->peer_mac, *own_mac, htons(ETHERTYPE_IPV4) };
	/* A datagram that cannot be fragmented needs no id (RFC 6864). */
	*ip = (struct ipv4_header){
		.version_length = 0x45,
		.tos = segment->tos,
		.length = htons(total),
		.fragment = htons(DONT_FRAGMENT),
		.ttl = segment->ttl,
		.protocol = IPPROTO_TCP,
		.checksum = (uint16_t)~checksum_fold(ip_sum),
		.source = source,
		.destination = destination,
	};
	*tcp = (struct tcp_header){
		.source = segment->tuple.local_port,
		.destination = segment->tuple.remote_port,
		.seq = htonl(segment->seq),
		.ack = htonl(segment->ack),
		.offset = (uint8_t)(header / 4 << 4),
		.flags = segment->flags,
		.window = htons(segment->window),
		.checksum = checksum_fold(pseudo_sum(ip, header + segment->length)),
	};
	return ETHERNET_BYTES + IPV4_BYTES + header;
}

void wire_finish_checksum(uint8_t *frame)
{
	struct ipv4_header *ip = (struct ipv4_header *)(frame + ETHERNET_BYTES);
	struct tcp_header *tcp = (struct tcp_header *)((uint8_t *)ip + ip_header_length(ip));
	uint32_t length = ntohs(ip->length) - ip_header_length(ip);
	/* Adding the field's complement cancels whatever it holds now. */
	uint64_t sum = pseudo_sum(ip, length) + (uint16_t)~tcp->checksum;

	tcp->checksum = (uint16_t)~checksum_fold(checksum_add(sum, (uint8_t *)tcp, length));
}
