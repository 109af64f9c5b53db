/* What holds for every frame that accel sends, whatever it has been sent. */
#include <net/ethernet.h>

#include "tests/fuzz/harness/packet.h"

/* Returns the length of the header. */
static uint32_t check_ip(const uint8_t *ip, uint32_t length, uint32_t ethertype)
{
	if (ethertype == ETHERTYPE_IPV6) {
		require(length >= IPV6_BYTES && ip[0] >> 4 == 6 &&
			get_number(ip + 4, 2) == length - IPV6_BYTES);
		require(ip[6] == IPPROTO_TCP && ip[7]);
		return IPV6_BYTES;
	}
	require(ethertype == ETHERTYPE_IP && ip[0] == 0x45 && get_number(ip + 2, 2) == length);
	require(!(get_number(ip + 6, 2) & ~0x4000u) && ip[8] && ip[9] == IPPROTO_TCP);
	require(!plain_checksum(ip, IPV4_BYTES));
	return IPV4_BYTES;
}

static void check_option(const uint8_t *option, bool syn)
{
	uint32_t length = option[1];

	switch (option[0]) {
	case KIND_MSS:
		require(syn && length == 4 && get_number(option + 2, 2));
		break;
	case KIND_SCALE:
		require(syn && length == 3 && option[2] <= 14);
		break;
	case KIND_SACK_PERMITTED:
		require(syn && length == 2);
		break;
	case KIND_SACK:
		require(!syn && length > 2 && length % 8 == 2);
		for (const uint8_t *block = option + 2; block < option + length; block += 8)
			require(seq_before(get_number(block, 4), get_number(block + 4, 4)));
		break;
	default:
		require(option[0] == KIND_TIMESTAMP && length == 10);
	}
}

static void check_options(const uint8_t *at, const uint8_t *end, bool syn)
{
	uint64_t seen = 0;

	while (at < end && *at != KIND_END) {
		if (*at == KIND_NOP) {
			at++;
			continue;
		}
		require(end - at >= 2 && at[1] <= end - at && !(seen & bit_of(*at)));
		check_option(at, syn);
		seen |= bit_of(*at);
		at += at[1];
	}
}

static void check_tcp(const uint8_t *tcp, uint32_t length)
{
	uint32_t header, flags;

	require(length >= TCP_BYTES);
	header = (tcp[12] >> 4) * 4u;
	flags = tcp[13];
	require(header >= TCP_BYTES && header <= length && !(tcp[12] & 15));
	require(flags & (SEG_ACK | SEG_SYN | SEG_RST));
	require(__builtin_popcount(flags & (SEG_SYN | SEG_FIN | SEG_RST)) <= 1);
	require(!(flags & SEG_URG) && !get_number(tcp + 18, 2));
	require(!(flags & (SEG_SYN | SEG_RST)) || header == length);
	check_options(tcp + TCP_BYTES, tcp + header, flags & SEG_SYN);
}

struct segment check_sent_frame(const uint8_t *frame, uint32_t length, const struct mac *mac)
{
	const uint8_t *ip = frame + ETHERNET_BYTES;
	struct segment segment = { 0 };
	uint32_t header;
	struct mac to;

	require(length >= ETHERNET_BYTES + IPV4_BYTES && length <= ETHERNET_BYTES + MTU_MAX);
	require(!memcmp(frame + sizeof(to), mac, sizeof(*mac)));
	header = check_ip(ip, length - ETHERNET_BYTES, get_number(frame + 2 * sizeof(to), 2));
	check_tcp(ip + header, length - ETHERNET_BYTES - header);
	require(!transport_checksum(ip, ip + header, length - ETHERNET_BYTES - header));

	memcpy(&to, frame, sizeof(to));
	require(wire_parse(frame, length, &to, CHECKSUM_UNCHECKED, &segment) == WIRE_TCP);
	segment.tuple = tuple_reversed(&segment.tuple);
	return segment;
}
