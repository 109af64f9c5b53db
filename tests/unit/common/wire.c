/* Checksums, and frames to and from bytes. */
#include <stdlib.h>

#include "common/wire/checksum.h"
#include "tests/unit/rig/scene.h"

#define IP ETHERNET_BYTES
#define TCP (IP + IPV4_BYTES)
#define OPTIONS (TCP + TCP_BYTES)

static const struct mac own_mac = { { 2, 0, 0, 0, 0, 1 } };

/*
 * A SYN from 198.18.0.2:40000 to 198.18.0.1:80, with options in Linux's order. Its checksums were
 * computed independently of this code.
 */
static const uint8_t syn[] =
	"\x02\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x02\x08\x00"
	"\x45\x00\x00\x3c\x12\x34\x40\x00\x40\x06\x9c\x60\xc6\x12\x00\x02\xc6\x12\x00\x01"
	"\x9c\x40\x00\x50\x01\x02\x03\x04\x00\x00\x00\x00\xa0\x02\xfa\xf0\x0a\x39\x00\x00"
	"\x02\x04\x05\xb4\x04\x02\x08\x0a\x0a\x0b\x0c\x0d\x00\x00\x00\x00\x01\x03\x03\x07";
#define SYN_BYTES (sizeof(syn) - 1)

static uint16_t naive_checksum(const uint8_t *bytes, size_t length)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < length; i++) {
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
		sum = (sum & 0xffff) + (sum >> 16);
	}
	return (uint16_t)sum;
}

TEST(the_checksum_agrees_with_a_naive_one_at_any_length_and_alignment)
{
	uint8_t bytes[2][FRAME_MAX];
	uint64_t seed = 1;

	for (size_t i = 0; i < FRAME_MAX; i++) {
		bytes[0][i] = (uint8_t)random_next(&seed);
		bytes[1][i] = 0xff;
	}
	for (size_t i = 0; i < 2 * (FRAME_MAX - 7); i++) {
		const uint8_t *start = bytes[i % 2] + i % 7;

		assert_int_equal(ntohs(checksum_fold(checksum_add(0, start, i / 2))),
				 naive_checksum(start, i / 2));
	}
	assert_int_equal(checksum_fold(UINT64_MAX), 0xffff);
}

TEST(each_way_to_copy_gives_the_bytes_and_their_sum)
{
	uint8_t from[FRAME_MAX], to[FRAME_MAX];
	uint64_t seed = 1;

	for (size_t length = 0; length < FRAME_MAX - 16; length++) {
		uint8_t *source = from + length % 7, *target = to + length % 5;
		size_t blocks = length - length % CHECKSUM_BLOCK;

		for (size_t i = 0; i < FRAME_MAX; i++)
			from[i] = length % 3 ? (uint8_t)random_next(&seed) : 0xff;
		memset(to, 0, sizeof(to));
		assert_int_equal(
			ntohs(checksum_fold(checksum_blocks_portably(target, source, blocks))),
			naive_checksum(source, blocks));
		assert_int_equal(checksum_blocks_portably(NULL, source, blocks),
				 checksum_blocks(NULL, source, blocks));
		assert_memory_equal(target, source, blocks);

		memset(to, 0, sizeof(to));
		assert_int_equal(ntohs(checksum_fold(checksum_copy(target, source, length))),
				 naive_checksum(source, length));
		assert_memory_equal(target, source, length);
		assert_int_equal(target[length], 0);
	}
}

/* Parses a copy of exactly @length bytes, so that ASan sees a read beyond it. */
static enum wire_verdict parse(const uint8_t *bytes, uint32_t length, enum checksum_state checksum)
{
	uint8_t *copy = malloc(length ?: 1);
	enum wire_verdict verdict;
	struct segment segment;

	require(copy);
	memcpy(copy, bytes, length);
	verdict = wire_parse(copy, length, &own_mac, checksum, &segment);
	if (verdict == WIRE_TCP)
		require(segment.payload >= copy + OPTIONS && segment.length <= length &&
			segment.payload + segment.length <= copy + length);
	free(copy);
	return verdict;
}

TEST(a_syn_is_read_field_by_field_and_padding_is_not_payload)
{
	const struct tuple tuple = { station_address(1), station_address(2), htons(80),
				     htons(40000) };
	uint8_t padded[SYN_BYTES + 6] = { 0 };
	struct segment got;

	memcpy(padded, syn, SYN_BYTES);
	require(wire_parse(padded, sizeof(padded), &own_mac, CHECKSUM_UNCHECKED, &got) == WIRE_TCP);
	assert_memory_equal(&got.tuple, &tuple, sizeof(tuple));
	assert_int_equal(got.peer_mac.bytes[5], 2);
	assert_int_equal(got.seq, 0x01020304);
	assert_int_equal(got.flags, SEG_SYN);
	assert_int_equal(got.window, 64240);
	assert_int_equal(got.options, ALL_OPTIONS);
	assert_int_equal(got.mss, 1460);
	assert_int_equal(got.scale, 7);
	assert_int_equal(got.ts_value, 0x0a0b0c0d);
	assert_int_equal(got.length, 0);

	padded[SYN_BYTES - 1] = 200;
	require(wire_parse(padded, sizeof(padded), &own_mac, CHECKSUM_VERIFIED, &got) == WIRE_TCP);
	assert_int_equal(got.scale, 14);
}

TEST(one_wrong_byte_gets_its_verdict)
{
	static const struct {
		uint8_t at, value;
		enum wire_verdict verdict;
	} cases[] = {
		{ 5, 9, WIRE_OTHER },	      /* another station */
		{ 13, 6, WIRE_OTHER },	      /* ARP */
		{ IP + 6, 0x20, WIRE_OTHER }, /* a first fragment */
		{ IP + 7, 1, WIRE_OTHER },    /* a later one */
		{ IP + 9, IPPROTO_UDP, WIRE_OTHER },
		{ IP, 0x65, WIRE_MALFORMED }, /* version */
		{ IP, 0x44, WIRE_MALFORMED }, /* header length */
		{ IP, 0x4f, WIRE_MALFORMED },
		{ IP + 3, 19, WIRE_MALFORMED }, /* total length */
		{ IP + 3, 39, WIRE_MALFORMED },
		{ IP + 3, 61, WIRE_MALFORMED },
		{ TCP + 12, 0x40, WIRE_MALFORMED }, /* data offset */
		{ TCP + 12, 0xb0, WIRE_MALFORMED },
		{ OPTIONS + 1, 0, WIRE_MALFORMED }, /* an option's length */
		{ OPTIONS + 1, 1, WIRE_MALFORMED },
		{ OPTIONS + 18, 4, WIRE_MALFORMED },
		{ OPTIONS, 0, WIRE_TCP },  /* the end of the options */
		{ OPTIONS, 99, WIRE_TCP }, /* an unknown one */
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint8_t frame[sizeof(syn)];

		memcpy(frame, syn, sizeof(syn));
		frame[cases[i].at] = cases[i].value;
		if (parse(frame, SYN_BYTES, CHECKSUM_VERIFIED) != cases[i].verdict)
			fail_msg("byte %u = %u", cases[i].at, cases[i].value);
	}
}

TEST(no_truncation_or_flipped_bit_passes)
{
	for (uint32_t length = 0; length < SYN_BYTES; length++)
		assert_int_equal(parse(syn, length, CHECKSUM_VERIFIED), WIRE_MALFORMED);
	for (uint32_t bit = 8 * IP; bit < 8 * SYN_BYTES; bit++) {
		uint8_t frame[sizeof(syn)];

		memcpy(frame, syn, sizeof(syn));
		frame[bit / 8] ^= 1 << bit % 8;
		assert_in_range(parse(frame, SYN_BYTES, CHECKSUM_MAY_BE_PARTIAL), WIRE_MALFORMED,
				WIRE_BAD_CHECKSUM);
	}
}

static void mutate(uint64_t seed)
{
	for (int i = 0; i < 1000; i++) {
		uint8_t frame[sizeof(syn)];

		memcpy(frame, syn, sizeof(syn));
		for (int j = 0; j < 4; j++)
			frame[IP + random_below(&seed, SYN_BYTES - IP)] =
				(uint8_t)random_next(&seed) >> j * 2;
		parse(frame, SYN_BYTES, CHECKSUM_VERIFIED);
	}
}

TEST(a_payload_lies_inside_its_frame_whatever_the_headers_say)
{
	for_each_seed(50, mutate);
}

TEST(a_partial_checksum_passes_only_where_allowed_and_can_be_finished)
{
	const struct segment segment = { .tuple = { station_address(2), station_address(1), 1, 2 },
					 .peer_mac = own_mac,
					 .length = 3 };
	uint8_t frame[FRAME_MAX] = { [OPTIONS] = 1, 2, 3 };
	uint32_t length = wire_write_headers(frame, &own_mac, &segment) + segment.length;

	assert_int_equal(parse(frame, length, CHECKSUM_UNCHECKED), WIRE_BAD_CHECKSUM);
	assert_int_equal(parse(frame, length, CHECKSUM_MAY_BE_PARTIAL), WIRE_TCP);
	for (int i = 0; i < 2; i++) {
		wire_finish_checksum(frame);
		assert_int_equal(parse(frame, length, CHECKSUM_UNCHECKED), WIRE_TCP);
	}
}

TEST_IN(established, bad_frames_are_dropped_and_counted_and_the_rest_of_the_burst_is_served)
{
	static struct frame frames[4];
	struct rx_frame burst[ARRAY_SIZE(frames)];

	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		peer_build(&scene.peer, (struct step){ ACK, 1, 1, 40 - 10 * i }, &frames[i]);
		burst[i] = (struct rx_frame){ frames[i].bytes, frames[i].length };
	}
	burst[0].length--;
	frames[1].bytes[frames[1].length - 1] ^= 1;
	frames[2].bytes[0] = 0xff;
	host_receive(scene.host, burst, ARRAY_SIZE(burst));
	assert_stat(dropped_malformed, 1);
	assert_stat(dropped_checksum, 1);
	assert_stat(frames_to_kernel, 1);
	assert_int_equal(sock_read(scene.sock, MIB), 10);
}
