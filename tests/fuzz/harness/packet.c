#include "tests/fuzz/harness/packet.h"

#include <net/ethernet.h>

#define ICMP_HEADER 8u

static uint8_t *put_number(uint8_t *at, uint32_t value, uint32_t width)
{
	while (width--)
		*at++ = (uint8_t)(value >> 8 * width);
	return at;
}

static uint32_t sum_of(const uint8_t *bytes, uint32_t length)
{
	uint32_t sum = length % 2 ? (uint32_t)bytes[length - 1] << 8 : 0;

	for (uint32_t i = 0; i + 1 < length; i += 2)
		sum += (uint32_t)bytes[i] << 8 | bytes[i + 1];
	return sum;
}

static uint16_t complement(uint32_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}

uint16_t plain_checksum(const uint8_t *bytes, uint32_t length)
{
	return complement(sum_of(bytes, length));
}

uint16_t transport_checksum(const uint8_t *ip, const uint8_t *transport, uint32_t length)
{
	uint32_t pseudo = ip[0] >> 4 == 6	  ? sum_of(ip + 8, 32) + ip[6] + length
			  : ip[9] == IPPROTO_ICMP ? 0
						  : sum_of(ip + 12, 8) + ip[9] + length;

	return complement(pseudo + sum_of(transport, length));
}

void packet_seal(struct packet *packet)
{
	uint8_t *ip = packet->bytes + ETHERNET_BYTES;
	bool v6 = ip[0] >> 4 == 6;
	uint32_t header = v6 ? IPV6_BYTES : (ip[0] & 15u) * 4;
	uint32_t total = v6 ? IPV6_BYTES + get_number(ip + 4, 2) : get_number(ip + 2, 2);
	uint32_t field = header + (ip[v6 ? 6 : 9] == IPPROTO_TCP ? 16 : 2);

	if (!v6) {
		put_number(ip + 10, 0, 2);
		put_number(ip + 10, plain_checksum(ip, header), 2);
	}
	if (field + 2 > total || ETHERNET_BYTES + total > packet->length)
		return;
	put_number(ip + field, 0, 2);
	put_number(ip + field, transport_checksum(ip, ip + header, total - header), 2);
}

void draft_option(struct draft *draft, enum option_kind kind, const uint32_t *values,
		  uint32_t count, uint32_t width)
{
	uint32_t length = 2 + count * width, padding = -length % 4;
	uint8_t *at = draft->options + draft->options_length;

	if (draft->options_length + padding + length > OPTIONS_MAX)
		return;
	draft->options_length += padding + length;
	memset(at, KIND_NOP, padding);
	at = put_number(at + padding, kind << 8 | length, 2);
	for (uint32_t i = 0; i < count; i++)
		at = put_number(at, values[i], width);
}

/* Writes an IP header into zeroed memory. Returns where the @length bytes of payload go. */
static uint8_t *put_ip(uint8_t *ip, const struct address *from, const struct address *to,
		       uint8_t protocol, uint8_t ecn, uint32_t length)
{
	if (address_is_v4(to)) {
		put_number(ip, 0x45000000 | ecn << 16 | (IPV4_BYTES + length), 4);
		put_number(ip + 6, 0x40004000 | protocol, 4);
		memcpy(ip + 12, &from->words[3], 4);
		memcpy(ip + 16, &to->words[3], 4);
		return ip + IPV4_BYTES;
	}
	put_number(ip, 0x60000000 | ecn << 20, 4);
	put_number(ip + 4, length << 16 | protocol << 8 | 64, 4);
	memcpy(ip + 8, from, sizeof(*from));
	memcpy(ip + 24, to, sizeof(*to));
	return ip + IPV6_BYTES;
}

static uint8_t *begin(struct packet *packet, const struct mac *to, const struct tuple *tuple,
		      uint8_t protocol, uint8_t ecn, uint32_t length)
{
	const struct mac from = { { 2, 0, 0, 0, 0, (uint8_t)ntohl(tuple->remote.words[3]) } };
	uint8_t *at = memset(packet->bytes, 0, sizeof(packet->bytes));

	memcpy(at, to, sizeof(*to));
	memcpy(at + sizeof(*to), &from, sizeof(from));
	at = put_number(at + 2 * sizeof(*to),
			address_is_v4(&tuple->local) ? ETHERTYPE_IP : ETHERTYPE_IPV6, 2);
	at = put_ip(at, &tuple->remote, &tuple->local, protocol, ecn, length);
	packet->length = (uint32_t)(at - packet->bytes) + length;
	require(packet->length <= PACKET_MAX);
	return at;
}

void packet_from_draft(struct packet *packet, const struct mac *to, const struct draft *draft)
{
	uint32_t header = TCP_BYTES + draft->options_length;
	uint8_t *at =
		begin(packet, to, &draft->tuple, IPPROTO_TCP, draft->ecn, header + draft->length);

	at = put_number(at, ntohs(draft->tuple.remote_port), 2);
	at = put_number(at, ntohs(draft->tuple.local_port), 2);
	at = put_number(at, draft->seq, 4);
	at = put_number(at, draft->ack, 4);
	at = put_number(at, header / 4 << 12 | draft->flags, 2);
	at = put_number(at, draft->window, 2);
	memcpy(at + 4, draft->options, draft->options_length);
}

void packet_from_error(struct packet *packet, const struct mac *to, const struct tuple *tuple,
		       uint32_t seq, uint16_t type_and_code, uint32_t mtu, uint32_t quoted)
{
	bool v4 = address_is_v4(&tuple->local);
	uint8_t *at = begin(packet, to, tuple, v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6, 0,
			    ICMP_HEADER + (v4 ? IPV4_BYTES : IPV6_BYTES) + quoted);

	at = put_number(at, (uint32_t)type_and_code << 16, 4);
	at = put_number(at, mtu, 4);
	at = put_ip(at, &tuple->local, &tuple->remote, IPPROTO_TCP, 0, NETDEV_MTU - IPV6_BYTES);
	at = put_number(at, ntohs(tuple->local_port), 2);
	at = put_number(at, ntohs(tuple->remote_port), 2);
	put_number(at, seq, 4);
}
