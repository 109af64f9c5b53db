/* Each stage of the direct rings' protocol, and each corrupt value. ring_moves.c mixes the steps.
 */
#include <string.h>

#include "shim/ring/ring.h"
#include "tests/unit/rig/test.h"

/* The bytes that the writer has sent through the kernel when it starts its ring. */
#define START 1000

static struct direct_rings memory;
static const struct ring_pair writer = { &memory, 0 }, reader = { &memory, 1 };
static struct direct_side *const writers_half = &memory.sides[0];
static struct direct_side *const readers_half = &memory.sides[1];
static struct ring_span span;

static int unused_rings(void **state UNUSED)
{
	memset(&memory, 0, sizeof(memory));
	return 0;
}

static int started_ring(void **state)
{
	unused_rings(state);
	ring_invite(reader);
	return !ring_start(writer, START);
}

#define TEST_UNUSED(name) TEST_WITH(name, unused_rings, NULL)
#define TEST_STARTED(name) TEST_WITH(name, started_ring, NULL)

static void write_text(const char *text)
{
	size_t length = strlen(text), first;

	require(ring_reserve(writer, DIRECT_RING_BYTES, &span) == RING_OK && span.length >= length);
	first = min_of(length, span.parts[0].iov_len);
	memcpy(span.parts[0].iov_base, text, first);
	memcpy(span.parts[1].iov_base, text + first, length - first);
	require(ring_commit(writer, &span, length) == RING_OK);
}

static void write_filler(uint32_t length)
{
	require(ring_reserve(writer, DIRECT_RING_BYTES, &span) == RING_OK && span.length >= length);
	require(ring_commit(writer, &span, length) == RING_OK);
}

static void take(uint32_t length)
{
	require(ring_peek(reader, START, false, &span) == RING_OK && span.length >= length);
	require(ring_consume(reader, &span, length) == RING_OK);
}

/* The bytes of `span`, which the call with this @result has set. */
static const char *text_of(enum ring_result result)
{
	static char text[32];
	size_t length = 0;

	require(result == RING_OK && span.length < sizeof(text));
	require(span.parts[0].iov_len + span.parts[1].iov_len == span.length);
	for (size_t i = 0; i < 2 && length < span.length; i++) {
		memcpy(text + length, span.parts[i].iov_base, span.parts[i].iov_len);
		length += span.parts[i].iov_len;
	}
	text[length] = 0;
	return text;
}

static uint32_t room(uint32_t capacity)
{
	require(ring_reserve(writer, capacity, &span) == RING_OK);
	return span.length;
}

TEST_UNUSED(a_ring_starts_only_when_its_reader_has_invited)
{
	ring_invite(writer);
	assert_false(ring_start(writer, START));
	ring_invite(reader);
	assert_int_equal(ring_peek(reader, START, false, &span), RING_USE_KERNEL);
	assert_true(ring_start(writer, START));
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "");
	assert_int_equal(ring_peek(writer, 0, false, &span), RING_USE_KERNEL);
}

TEST_UNUSED(a_ring_does_not_start_when_its_reader_is_leaving)
{
	ring_invite(reader);
	ring_leave(reader);
	assert_false(ring_start(writer, START));
}

TEST_UNUSED(neither_ring_starts_after_one_has_ended)
{
	ring_invite(reader);
	ring_invite(writer);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "");
	assert_false(ring_start(writer, START));
	assert_false(ring_start(reader, 0));
}

TEST_STARTED(the_kernels_bytes_come_first)
{
	write_text("abc");
	assert_int_equal(ring_peek(reader, START - 1, false, &span), RING_USE_KERNEL);
	/* A reset has cut the kernel's stream short, so the ring's bytes would follow a gap. */
	assert_int_equal(ring_peek(reader, START - 1, true, &span), RING_USE_KERNEL);
	assert_int_equal(span.length, 0);
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "abc");
}

TEST_STARTED(room_is_limited_by_the_capacity_and_the_ring)
{
	assert_int_equal(room(UINT32_MAX), DIRECT_RING_BYTES);
	write_text("abcd");
	assert_int_equal(room(10), 6);
	assert_int_equal(room(3), 0);
	take(3);
	assert_int_equal(room(3), 2);
	write_filler(DIRECT_RING_BYTES - 1);
	assert_int_equal(room(UINT32_MAX), 0);
	take(DIRECT_RING_BYTES);
}

TEST_STARTED(an_empty_ring_begins_again_at_its_first_byte)
{
	write_text("abc");
	take(3);
	write_text("de");
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "de");
	assert_ptr_equal(span.parts[0].iov_base, memory.bytes[0]);
	take(1);
	write_text("f");
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "ef");
}

TEST_STARTED(bytes_wrap_around_for_the_reader_and_for_the_resend)
{
	write_filler(DIRECT_RING_BYTES - 2);
	take(10);
	write_text("abcde");
	take(DIRECT_RING_BYTES - 12);
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "abcde");
	assert_int_equal(span.parts[1].iov_len, 3);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "abcde");
}

TEST_STARTED(positions_pass_32_bits)
{
	writers_half->written = readers_half->consumed = UINT32_MAX - 1;
	write_text("abcde");
	take(3);
	assert_string_equal(text_of(ring_end(writer, START + 1, &span)), "e");
}

TEST_STARTED(the_reader_sees_whether_the_writer_wants_space)
{
	assert_false(ring_peer_wants_space(reader));
	ring_want_space(writer, true);
	assert_true(ring_peer_wants_space(reader));
	assert_false(ring_peer_wants_space(writer));
	ring_want_space(writer, false);
	assert_false(ring_peer_wants_space(reader));
	assert_int_equal(writers_half->flags, DIRECT_STARTED);
}

TEST_STARTED(an_end_finds_the_bytes_that_are_neither_read_nor_resent)
{
	write_text("abcde");
	take(1);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "bcde");
	assert_string_equal(text_of(ring_end(writer, START + 3, &span)), "e");
	assert_string_equal(text_of(ring_end(writer, START + 100, &span)), "");
	assert_int_equal(ring_reserve(writer, 10, &span), RING_USE_KERNEL);
	assert_int_equal(ring_peek(reader, START, false, &span), RING_USE_KERNEL);
	assert_true(ring_must_end(reader));
}

TEST_STARTED(an_end_during_a_read_takes_the_bytes_back)
{
	struct ring_span peeked;

	write_text("abc");
	assert_int_equal(ring_peek(reader, START, false, &peeked), RING_OK);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "abc");
	assert_int_equal(ring_consume(reader, &peeked, 2), RING_USE_KERNEL);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "abc");
}

TEST_STARTED(a_commit_after_the_reader_has_left_is_resent)
{
	assert_int_equal(room(1), 1);
	ring_leave(reader);
	assert_false(ring_has_unread(reader, START));
	*(char *)span.parts[0].iov_base = 'a';
	assert_int_equal(ring_commit(writer, &span, 1), RING_USE_KERNEL);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "a");
}

TEST_STARTED(bytes_are_unread_until_the_ring_or_the_kernel_has_delivered_them)
{
	assert_false(ring_has_unread(reader, 0));
	write_text("abc");
	assert_true(ring_has_unread(reader, START - 1));
	take(1);
	assert_true(ring_has_unread(reader, START));
	assert_string_equal(text_of(ring_end(writer, START, &span)), "bc");
	assert_true(ring_has_unread(reader, START + 1));
	assert_false(ring_has_unread(reader, START + 2));
	assert_false(ring_has_unread(reader, START + 100));
}

TEST_STARTED(a_dead_writers_bytes_come_before_the_end_of_the_stream)
{
	write_text("abc");
	assert_string_equal(text_of(ring_peek(reader, START, true, &span)), "abc");
	assert_int_equal(ring_consume(reader, &span, 3), RING_OK);
	assert_string_equal(text_of(ring_peek(reader, START, true, &span)), "");
}

TEST_STARTED(the_reader_completes_the_resend_of_a_dead_writer)
{
	write_text("abcdef");
	take(1);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "bcdef");
	assert_string_equal(text_of(ring_peek(reader, START + 2, true, &span)), "def");
	assert_int_equal(ring_consume(reader, &span, 1), RING_OK);
	assert_string_equal(text_of(ring_peek(reader, START + 2, true, &span)), "ef");
	assert_int_equal(ring_consume(reader, &span, 2), RING_OK);
	assert_string_equal(text_of(ring_peek(reader, START + 2, true, &span)), "");
}

TEST_STARTED(a_death_is_a_reset_only_with_unread_bytes)
{
	assert_false(ring_peer_died_unread(writer));
	write_text("abc");
	assert_true(ring_peer_died_unread(writer));
	take(3);
	assert_false(ring_peer_died_unread(writer));
}

TEST_STARTED(a_shutdown_with_unread_bytes_is_no_reset)
{
	write_text("abc");
	assert_string_equal(text_of(ring_end(reader, 0, &span)), "");
	assert_false(ring_peer_died_unread(writer));
	assert_true(ring_must_end(writer));
}

TEST_STARTED(a_death_after_our_own_shutdown_is_no_reset)
{
	write_text("abc");
	take(3);
	assert_string_equal(text_of(ring_end(writer, START, &span)), "");
	assert_false(ring_peer_died_unread(writer));
}

static void assert_positions_are_corrupt(void)
{
	assert_int_equal(ring_peek(reader, START, false, &span), RING_CORRUPT);
	assert_int_equal(span.length, 0);
	assert_int_equal(ring_reserve(writer, 10, &span), RING_CORRUPT);
	assert_int_equal(span.length, 0);
	assert_int_equal(ring_end(writer, START, &span), RING_CORRUPT);
	assert_int_equal(span.length, 0);
}

TEST_STARTED(more_unread_bytes_than_the_ring_holds_are_corrupt)
{
	writers_half->written = DIRECT_RING_BYTES + 1;
	assert_positions_are_corrupt();
}

TEST_STARTED(an_excess_that_vanishes_in_32_bits_is_corrupt)
{
	writers_half->written = (UINT64_C(1) << 32) + 1;
	assert_positions_are_corrupt();
}

TEST_STARTED(reading_beyond_the_written_bytes_is_corrupt)
{
	write_text("abc");
	readers_half->consumed = 4;
	assert_positions_are_corrupt();
}

TEST_STARTED(kernel_bytes_that_bypass_a_live_ring_are_corrupt)
{
	assert_int_equal(ring_peek(reader, START + 1, false, &span), RING_CORRUPT);
	assert_int_equal(ring_peek(reader, START + 1, true, &span), RING_CORRUPT);
}

TEST_STARTED(a_start_beyond_the_writers_own_count_is_corrupt)
{
	writers_half->kernel_bytes = START + 1;
	assert_int_equal(ring_end(writer, START, &span), RING_CORRUPT);
}

TEST_STARTED(a_position_that_moves_during_a_read_is_corrupt)
{
	write_text("abc");
	assert_int_equal(ring_peek(reader, START, false, &span), RING_OK);
	readers_half->consumed = 1;
	assert_int_equal(ring_consume(reader, &span, 3), RING_CORRUPT);
	readers_half->consumed = 1 | DIRECT_ENDED;
	assert_int_equal(ring_consume(reader, &span, 3), RING_CORRUPT);
}

TEST_STARTED(a_corrupt_origin_points_into_the_ring)
{
	write_text("abc");
	writers_half->origin = (UINT64_C(1) << 40) + 1;
	assert_int_equal(ring_peek(reader, START, false, &span), RING_OK);
	assert_ptr_equal(span.parts[0].iov_base, &memory.bytes[0][DIRECT_RING_BYTES - 1]);
	assert_int_equal(span.parts[0].iov_len, 1);
	assert_ptr_equal(span.parts[1].iov_base, memory.bytes[0]);
}
