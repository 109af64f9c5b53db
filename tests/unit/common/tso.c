/* Joining frames for TSO. */
#include "common/wire/tso.h"

#include "tests/unit/rig/scene.h"

static const struct mac own_mac = { { 2, 0, 0, 0, 0, 1 } };
static struct tso_frame tso;
static uint8_t frame[FRAME_MAX];

static struct segment first_segment(bool v6)
{
	struct segment segment = { .tuple = { station_address(1), station_address(2), 1, 2 },
				   .seq = UINT32_MAX - MSS,
				   .flags = ACK,
				   .options = OPTION_TIMESTAMP,
				   .length = MSS };

	if (v6)
		segment.tuple.local.words[0] = segment.tuple.remote.words[0] = htonl(0x20010db8);
	return segment;
}

static uint32_t build(const struct segment *segment)
{
	return wire_write_headers(frame, &own_mac, segment) + segment->length;
}

/* Begins a TSO frame with @segment. Returns the segment that would follow. */
static struct segment begin(struct segment segment)
{
	tso_frame_begin(&tso, frame, build(&segment));
	segment.seq += segment.length;
	return segment;
}

static bool extend(struct segment *segment)
{
	bool joined = tso_frame_extend(&tso, frame, build(segment));

	segment->seq += segment->length;
	return joined;
}

TEST(a_tso_frame_has_the_headers_of_one_long_segment)
{
	for (int v6 = 0; v6 < 2; v6++) {
		struct segment whole = first_segment(v6), next = begin(whole);

		assert_true(extend(&next));
		next.length = 7;
		next.flags |= SEG_PSH | SEG_FIN;
		assert_true(extend(&next));
		tso_frame_end(&tso);

		whole.length = 2 * MSS + 7;
		whole.flags = next.flags;
		assert_int_equal(tso.payload_offset + tso.length, build(&whole));
		assert_memory_equal(tso.headers, frame, tso.payload_offset);
		assert_int_equal(tso.segment_size, MSS);
	}
}

TEST(a_frame_that_differs_in_any_bit_but_psh_or_fin_stays_out)
{
	for (int v6 = 0; v6 < 2; v6++) {
		struct segment next = begin(first_segment(v6));

		for (uint32_t bit = 0; bit < 8 * tso.payload_offset; bit++) {
			uint32_t length;
			bool closing = bit / 8 == tso.tcp_offset + 13 &&
				       1 << bit % 8 & (SEG_PSH | SEG_FIN);

			begin(first_segment(v6));
			length = build(&next);
			frame[bit / 8] ^= 1 << bit % 8;
			assert_int_equal(tso_frame_extend(&tso, frame, length), closing);
		}
	}
}

TEST(only_full_segments_with_plain_flags_can_be_followed)
{
	static const struct {
		uint8_t flags;
		uint32_t lengths[3], joined;
	} cases[] = {
		{ ACK | SEG_ECE, { MSS, MSS, MSS }, 2 },
		{ ACK, { MSS, MSS - 1, 1 }, 1 },
		{ ACK, { MSS, MSS + 1 }, 0 },
		{ ACK, { MSS, 0 }, 0 },
		{ ACK, { 0, 0 }, 0 },
		{ ACK, { 0, MSS }, 0 },
		{ ACK | SEG_PSH, { MSS, MSS }, 0 },
		{ ACK | SEG_CWR, { MSS, MSS }, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct segment next = first_segment(false);

		next.flags = cases[i].flags;
		next.length = cases[i].lengths[0];
		next = begin(next);
		for (uint32_t nth = 1; nth < 3 && nth <= cases[i].joined + 1; nth++) {
			next.length = cases[i].lengths[nth];
			assert_int_equal(extend(&next), nth <= cases[i].joined);
		}
	}
}

TEST(a_tso_frame_ends_before_its_length_overflows)
{
	struct segment next = begin(first_segment(false));

	while (extend(&next))
		require(tso.length < UINT16_MAX);
	assert_int_equal(tso.length, 65 * MSS);
}
