/* GSO and GRO in software: consecutive segments that do not take the full path. */
#include "common/wire/gso.h"
#include "tests/unit/rig/scene.h"

static const struct mac mac = { { 2, 0, 0, 0, 0, 1 } };

static struct segment nth_segment(bool v6, uint32_t nth, uint32_t length)
{
	struct segment segment = { .tuple = { station_address(1), station_address(2), 1, 2 },
				   .seq = UINT32_MAX - length + nth * length,
				   .flags = ACK,
				   .options = OPTION_TIMESTAMP,
				   .peer_mac = mac,
				   .length = length,
				   .payload = pattern_at(1, nth * length) };

	if (v6)
		segment.tuple.local.words[0] = segment.tuple.remote.words[0] = htonl(0x20010db8);
	return segment;
}

static const struct frame *built(struct segment segment)
{
	static struct frame frame;

	frame_build(&frame, &mac, &segment);
	return &frame;
}

static struct gso_template begun(bool v6, uint32_t length)
{
	const struct frame *lead = built(nth_segment(v6, 0, length));
	struct gso_template template;

	assert_true(gso_template_begin(&template, lead->bytes, lead->length));
	return template;
}

TEST(gso_writes_the_frames_that_the_full_path_would)
{
	for (uint32_t variant = 0; variant < 2 * 64; variant++) {
		bool v6 = variant % 2;
		uint32_t length = MSS + variant / 2;
		struct gso_template template = begun(v6, length);
		uint8_t frame[FRAME_MAX];

		for (uint32_t nth = 1; nth < 4; nth++) {
			struct segment segment = nth_segment(v6, nth, length);

			gso_template_write(&template, frame, segment.payload, nth == 2);
			if (nth == 2)
				wire_finish_checksum(frame);
			assert_memory_equal(frame, built(segment)->bytes, built(segment)->length);
		}
	}
}

TEST(gro_refuses_a_frame_with_any_bit_flipped)
{
	for (int v6 = 0; v6 < 2; v6++) {
		struct gso_template template = begun(v6, MSS + 1);
		struct segment segment = nth_segment(v6, 1, MSS + 1);
		struct frame frame;
		uint8_t payload[MSS + 1];

		segment.flags |= SEG_PSH;
		frame = *built(segment);
		for (uint32_t bit = 0; bit < 8 * frame.length; bit++) {
			frame.bytes[bit / 8] ^= 1 << bit % 8;
			assert_false(gso_template_read(&template, frame.bytes, frame.length,
						       CHECKSUM_UNCHECKED, payload));
			frame.bytes[bit / 8] ^= 1 << bit % 8;
		}
		assert_false(template.pushed);
		assert_true(gso_template_read(&template, frame.bytes, frame.length,
					      CHECKSUM_UNCHECKED, payload));
		assert_true(template.pushed);
		assert_memory_equal(payload, segment.payload, sizeof(payload));
	}
}

static struct frame frames[BURST];

static void prepare(uint32_t seq, uint32_t ack, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		peer_build(&scene.peer, (struct step){ ACK, seq + i * MSS, ack, MSS }, &frames[i]);
}

static void receive(uint32_t count)
{
	struct rx_frame burst[BURST];

	for (uint32_t i = 0; i < count; i++)
		burst[i] = (struct rx_frame){ frames[i].bytes, frames[i].length };
	host_receive(scene.host, burst, count);
}

TEST_IN(established, gro_stores_the_exact_bytes_across_chunks)
{
	prepare(1, 1, 20);
	receive(20);
	EXPECT(ACK, 1, 1 + 20 * MSS);
	/*
	 * The third segment straddles the first two chunks, so it takes the full path, like the
	 * first.
	 */
	assert_stat(rx_coalesced, 18);
	assert_int_equal(sock_read(scene.sock, 100 * MSS), 20 * MSS);
}

TEST_IN(established, a_corrupt_segment_ends_gro_and_is_never_read)
{
	prepare(1, 1, 6);
	frames[5].bytes[500] ^= 1;
	receive(6);
	EXPECT(ACK, 1, 1 + 5 * MSS);
	assert_stat(dropped_checksum, 1);
	assert_int_equal(sock_read(scene.sock, 100 * MSS), 5 * MSS);
}

TEST_IN(established, gro_does_not_follow_a_segment_that_was_refused)
{
	SEND(ACK, 1, 1, MSS);
	prepare(1, 5000, 2);
	receive(2);
	EXPECT(ACK, 1, 1 + MSS);
	assert_int_equal(sock_read(scene.sock, 100 * MSS), MSS);
}

TEST_IN(established, gro_leaves_the_bytes_beyond_a_gap_alone)
{
	SEND(ACK, 1 + 4 * MSS, 1, MSS);
	EXPECT(ACK, 1, 1);
	prepare(1, 1, 5);
	frames[4].bytes[500] ^= 1;
	receive(5);
	EXPECT(ACK, 1, 1 + 5 * MSS);
	assert_int_equal(sock_read(scene.sock, 100 * MSS), 5 * MSS);
}

TEST_IN(established, gro_stops_at_the_edge_of_the_window)
{
	struct flow *flow = &scene.host->shm->flows[1];

	flow->rcv_edge = flow->rcv_nxt + 5 * MSS + 1;
	prepare(1, 1, 6);
	receive(6);
	EXPECT(ACK, 1, 1 + 5 * MSS + 1);
	assert_int_equal(sock_read(scene.sock, 100 * MSS), 5 * MSS + 1);
}
