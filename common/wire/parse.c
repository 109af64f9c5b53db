/* Parses and checks received frames: Ethernet, IPv4 or IPv6, and TCP or an ICMP error. */
#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "common/wire/headers.h"

#define FRAGMENT_BITS 0x3fff
#define SCALE_MAX 14
#define ICMP_BYTES 8u
#define JUMBO_OPTION_BYTES 8u
/* Of a TCP header, an ICMP message must quote the ports and the sequence number. */
#define QUOTED_BYTES 8u

/* What follows the IP header. */
struct datagram {
	const uint8_t *bytes;
	uint32_t length;
	uint8_t protocol;
	uint64_t pseudo_sum;
};

static uint32_t get32(const uint8_t *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return ntohl(value);
}

static void read_timestamp(const uint8_t *at, struct segment *segment)
{
	segment->options |= OPTION_TIMESTAMP;
	segment->ts_value = get32(at);
	segment->ts_echo = get32(at + 4);
}

static void read_option(const uint8_t *at, uint32_t length, struct segment *segment)
{
	if (at[0] == KIND_MSS && length == 4) {
		segment->options |= OPTION_MSS;
		segment->mss = (uint16_t)get32(at);
	} else if (at[0] == KIND_SCALE && length == 3) {
		segment->options |= OPTION_SCALE;
		segment->scale = min_of(at[2], SCALE_MAX);
	} else if (at[0] == KIND_SACK_PERMITTED && length == 2) {
		segment->options |= OPTION_SACK;
	} else if (at[0] == KIND_SACK && length % 8 == 2) {
		/* Forty bytes of options hold no more than MAX_SACKS. */
		segment->sack_count = (uint8_t)(length / 8);
		for (uint32_t i = 0; i < segment->sack_count; i++)
			segment->sacks[i] =
				(struct interval){ get32(at + 2 + 8 * i), get32(at + 6 + 8 * i) };
	} else if (at[0] == KIND_TIMESTAMP && length == 10) {
		read_timestamp(at + 2, segment);
	}
}

static bool parse_options(const uint8_t *at, uint32_t left, struct segment *segment)
{
	segment->options = segment->sack_count = 0;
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
			read_option(at, length, segment);
		}
		at += length;
		left -= length;
	}
	return true;
}

ALWAYS_INLINE bool sum_holds(uint64_t start, const uint8_t *bytes, uint32_t length)
{
	return checksum_holds(checksum_add(start, bytes, length));
}

static enum wire_verdict parse_tcp(const struct datagram *datagram, enum checksum_state checksum,
				   struct segment *segment)
{
	const struct tcp_header *tcp = (const struct tcp_header *)datagram->bytes;
	uint32_t length = datagram->length, header;

	if (length < TCP_BYTES)
		return WIRE_MALFORMED;
	header = tcp_header_length(tcp);
	if (header < TCP_BYTES || header > length ||
	    !parse_options(datagram->bytes + TCP_BYTES, header - TCP_BYTES, segment))
		return WIRE_MALFORMED;
	if (checksum != CHECKSUM_VERIFIED &&
	    !(checksum == CHECKSUM_MAY_BE_PARTIAL &&
	      tcp->checksum == checksum_fold(datagram->pseudo_sum)) &&
	    !sum_holds(datagram->pseudo_sum, datagram->bytes, length))
		return WIRE_BAD_CHECKSUM;

	segment->tuple.local_port = tcp->destination;
	segment->tuple.remote_port = tcp->source;
	segment->seq = ntohl(tcp->seq);
	segment->ack = ntohl(tcp->ack);
	segment->window = ntohs(tcp->window);
	segment->flags = tcp->flags;
	segment->payload = datagram->bytes + header;
	segment->length = length - header;
	return WIRE_TCP;
}

/*
 * Reads an IP header's length @field, for which the frame has @room bytes. BIG TCP coalesces
 * segments into a packet too long for the field, and leaves it 0.
 */
static uint32_t length_in(uint16_t field, uint32_t room)
{
	return unlikely(!field && room > UINT16_MAX) ? room : ntohs(field);
}

static enum wire_verdict parse_ipv4(const uint8_t *bytes, uint32_t length,
				    enum checksum_state checksum, struct segment *segment,
				    struct datagram *datagram)
{
	const struct ipv4_header *ip = (const struct ipv4_header *)bytes;
	uint32_t header, total;

	if (length < IPV4_BYTES || ip->version_length >> 4 != 4)
		return WIRE_MALFORMED;
	header = ipv4_header_length(ip);
	total = length_in(ip->length, length);
	if (header < IPV4_BYTES || total < header || total > length)
		return WIRE_MALFORMED;
	if (checksum != CHECKSUM_VERIFIED &&
	    !(likely(header == IPV4_BYTES) ? sum_holds(0, bytes, IPV4_BYTES)
					   : sum_holds(0, bytes, header)))
		return WIRE_BAD_CHECKSUM;
	if (ip->fragment & htons(FRAGMENT_BITS))
		return WIRE_OTHER;
	segment->tuple.local = address_from_v4(ip->destination);
	segment->tuple.remote = address_from_v4(ip->source);
	segment->ttl = ip->ttl;
	segment->tos = ip->tos;
	length = total - header;
	*datagram = (struct datagram){ bytes + header, length, ip->protocol,
				       ipv4_pseudo_sum(ip, length) };
	return WIRE_TCP;
}

static enum wire_verdict parse_ipv6(const uint8_t *bytes, uint32_t length, struct segment *segment,
				    struct datagram *datagram)
{
	const struct ipv6_header *ip = (const struct ipv6_header *)bytes;

	if (length < IPV6_BYTES || bytes[0] >> 4 != 6 || ntohs(ip->length) > length - IPV6_BYTES)
		return WIRE_MALFORMED;
	segment->tuple.local = ip->destination;
	segment->tuple.remote = ip->source;
	/* Refuse IPv4-mapped addresses, which would match the tuple of an IPv4 connection. */
	if (address_is_v4(&segment->tuple.local) || address_is_v4(&segment->tuple.remote))
		return WIRE_MALFORMED;
	segment->ttl = ip->ttl;
	segment->tos = (uint8_t)(ntohl(ip->version_class_label) >> 20);
	length = length_in(ip->length, length - IPV6_BYTES);
	*datagram = (struct datagram){ bytes + IPV6_BYTES, length, ip->protocol,
				       ipv6_pseudo_sum(ip, length) };
	if (unlikely(length > UINT16_MAX) && ip->protocol == IPPROTO_HOPOPTS)
		*datagram = (struct datagram){ datagram->bytes + JUMBO_OPTION_BYTES,
					       length - JUMBO_OPTION_BYTES, datagram->bytes[0] };
	return WIRE_TCP;
}

/* Parses the Ethernet and IP headers. Here WIRE_TCP means a whole datagram of any protocol. */
static inline enum wire_verdict parse_ip(const uint8_t *frame, uint32_t length,
					 const struct mac *own_mac, enum checksum_state checksum,
					 struct segment *segment, struct datagram *datagram)
{
	const struct ethernet_header *ethernet = (const struct ethernet_header *)frame;

	if (length < ETHERNET_BYTES)
		return WIRE_MALFORMED;
	if (own_mac && memcmp(&ethernet->destination, own_mac, sizeof(*own_mac)) != 0)
		return WIRE_OTHER;
	segment->peer_mac = ethernet->source;
	length -= ETHERNET_BYTES;
	if (likely(ethernet->type == htons(ETHERTYPE_IPV4)))
		return parse_ipv4(frame + ETHERNET_BYTES, length, checksum, segment, datagram);
	if (ethernet->type == htons(ETHERTYPE_IPV6))
		return parse_ipv6(frame + ETHERNET_BYTES, length, segment, datagram);
	return WIRE_OTHER;
}

enum wire_verdict wire_parse(const uint8_t *frame, uint32_t length, const struct mac *own_mac,
			     enum checksum_state checksum, struct segment *segment)
{
	struct datagram datagram;
	enum wire_verdict verdict = parse_ip(frame, length, own_mac, checksum, segment, &datagram);

	if (verdict != WIRE_TCP)
		return verdict;
	return datagram.protocol == IPPROTO_TCP ? parse_tcp(&datagram, checksum, segment)
						: WIRE_OTHER;
}

/*
 * This function and the next map an ICMP error to the errno that Linux gives. They return the
 * length of the quoted IP header, or 0 if the message is not a valid error about TCP.
 */

static uint32_t parse_icmp4(const struct datagram *message, struct path_error *error)
{
	const struct ipv4_header *ip = (const struct ipv4_header *)(message->bytes + ICMP_BYTES);
	uint8_t type = message->bytes[0], code = message->bytes[1];

	if (message->length < ICMP_BYTES + IPV4_BYTES || ip->protocol != IPPROTO_TCP ||
	    (type != ICMP_DEST_UNREACH && type != ICMP_TIME_EXCEEDED) ||
	    ipv4_header_length(ip) < IPV4_BYTES || !sum_holds(0, message->bytes, message->length))
		return 0;
	error->tuple.local = address_from_v4(ip->source);
	error->tuple.remote = address_from_v4(ip->destination);
	error->mtu = get32(message->bytes + 4) & 0xffff;
	error->error = EHOSTUNREACH;
	if (type == ICMP_DEST_UNREACH && code == ICMP_FRAG_NEEDED)
		error->error = EMSGSIZE;
	else if (type == ICMP_DEST_UNREACH && code == ICMP_PORT_UNREACH)
		error->error = ECONNREFUSED;
	else if (type == ICMP_DEST_UNREACH && code == ICMP_PROT_UNREACH)
		error->error = ENOPROTOOPT;
	else if (type == ICMP_DEST_UNREACH &&
		 (code == ICMP_NET_UNREACH || code == ICMP_NET_UNKNOWN || code == ICMP_NET_ANO ||
		  code == ICMP_NET_UNR_TOS))
		error->error = ENETUNREACH;
	return ipv4_header_length(ip);
}

static uint32_t parse_icmp6(const struct datagram *message, struct path_error *error)
{
	static const int unreachable[] = { ENETUNREACH,	 EACCES, EHOSTUNREACH, EHOSTUNREACH,
					   ECONNREFUSED, EACCES, EACCES };
	const struct ipv6_header *ip = (const struct ipv6_header *)(message->bytes + ICMP_BYTES);
	uint8_t type = message->bytes[0], code = message->bytes[1];

	if (message->length < ICMP_BYTES + IPV6_BYTES || ip->protocol != IPPROTO_TCP ||
	    type < ICMP6_DST_UNREACH || type > ICMP6_TIME_EXCEEDED ||
	    !sum_holds(message->pseudo_sum, message->bytes, message->length))
		return 0;
	error->tuple.local = ip->source;
	error->tuple.remote = ip->destination;
	error->mtu = get32(message->bytes + 4);
	error->error = type == ICMP6_PACKET_TOO_BIG ? EMSGSIZE : EHOSTUNREACH;
	if (type == ICMP6_DST_UNREACH)
		error->error = code < ARRAY_SIZE(unreachable) ? unreachable[code] : EPROTO;
	return address_is_v4(&error->tuple.remote) ? 0 : IPV6_BYTES;
}

bool wire_parse_error(const uint8_t *frame, uint32_t length, const struct mac *own_mac,
		      struct path_error *error)
{
	const struct tcp_header *tcp;
	struct datagram message;
	struct segment outer;
	uint32_t header;
	bool v4;

	if (parse_ip(frame, length, own_mac, CHECKSUM_VERIFIED, &outer, &message) != WIRE_TCP)
		return false;
	v4 = address_is_v4(&outer.tuple.local);
	if (message.protocol != (v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6) || message.length < ICMP_BYTES)
		return false;
	header = v4 ? parse_icmp4(&message, error) : parse_icmp6(&message, error);
	if (!header || message.length < ICMP_BYTES + header + QUOTED_BYTES)
		return false;
	tcp = (const struct tcp_header *)(message.bytes + ICMP_BYTES + header);
	error->tuple.local_port = tcp->source;
	error->tuple.remote_port = tcp->destination;
	error->seq = ntohl(tcp->seq);
	return true;
}
