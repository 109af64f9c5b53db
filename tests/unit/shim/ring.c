/* Each step of the direct rings' protocol, and each corrupt value. ring_moves.c mixes them. */
#include <string.h>

#include "shim/ring/ring.h"
#include "tests/unit/rig/test.h"

/* The bytes that the writer has sent through the kernel before it uses its ring. */
#define START 1000
#define NOW 5000
#define LEASE_END 5500
#define SLEEP 7

static struct direct_rings memory;
static const struct ring_pair writer = { &memory, 0 }, reader = { &memory, 1 };
/* The writer, once it has ended the reader's SLEEP through another connection. */
static const struct ring_pair waker = { &memory, 0, SLEEP };
static struct direct_side *const writers_half = &memory.sides[0];
static struct direct_side *const readers_half = &memory.sides[1];
static struct ring_span span;

static int lease_the_ring(void **state UNUSED)
{
	memset(&memory, 0, sizeof(memory));
	ring_count_kernel_bytes(writer, START);
	ring_take_lease(reader, LEASE_END);
	return 0;
}

#define TEST_LEASED(name) TEST_WITH(name, lease_the_ring, NULL)

static uint32_t room(uint32_t capacity)
{
	require(ring_reserve(writer, capacity, NOW, &span) == RING_OK);
	return span.length;
}

/* Sets `span` to the ring's room, and copies @text there. */
static uint32_t fill(const char *text)
{
	size_t length = strlen(text), first;

	require(room(DIRECT_RING_BYTES) >= length);
	first = min_of(length, span.parts[0].iov_len);
	memcpy(span.parts[0].iov_base, text, first);
	memcpy(span.parts[1].iov_base, text + first, length - first);
	return length;
}

static void write_text(const char *text)
{
	require(ring_commit(writer, &span, fill(text)) == RING_OK);
}

static void write_filler(uint32_t length)
{
	require(room(DIRECT_RING_BYTES) >= length);
	require(ring_commit(writer, &span, length) == RING_OK);
}

static void take(uint32_t length)
{
	struct ring_span unread;

	require(ring_peek(reader, START, false, &unread) == RING_OK && unread.length >= length);
	require(ring_consume(reader, &unread, length) == RING_OK);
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

TEST_LEASED(a_writer_uses_the_ring_only_during_a_lease)
{
	assert_int_equal(ring_reserve(reader, 10, NOW, &span), RING_USE_KERNEL);
	assert_int_equal(room(10), 10);
	ring_end_lease(reader);
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
	assert_int_equal(span.length, 0);
	ring_take_lease(reader, LEASE_END);
	assert_int_equal(room(10), 10);
}

TEST_LEASED(a_lease_runs_out_only_for_an_empty_ring)
{
	write_text("abc");
	assert_int_equal(ring_reserve(writer, 10, LEASE_END + 1, &span), RING_OK);
	take(3);
	assert_int_equal(ring_reserve(writer, 10, LEASE_END + 1, &span), RING_USE_KERNEL);
}

TEST_LEASED(a_lease_can_be_extended_until_it_is_ended)
{
	assert_true(ring_extend_lease(reader, LEASE_END + 2));
	assert_int_equal(ring_reserve(writer, 10, LEASE_END + 1, &span), RING_OK);
	ring_end_lease(reader);
	assert_false(ring_extend_lease(reader, LEASE_END + 2));
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
}

TEST_LEASED(a_named_sleep_is_a_lease_only_for_the_writer_that_has_ended_it)
{
	assert_true(ring_name_sleep(reader, SLEEP));
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
	assert_int_equal(ring_reserve(waker, 10, LEASE_END + 1, &span), RING_OK);
	assert_int_equal(ring_commit(waker, &span, 10), RING_OK);
	assert_true(ring_has_next_bytes(reader, START));
}

TEST_LEASED(a_wake_up_does_not_serve_the_next_sleep)
{
	assert_true(ring_name_sleep(reader, SLEEP));
	assert_int_equal(ring_reserve(waker, 10, NOW, &span), RING_OK);
	ring_end_sleep(reader, SLEEP, LEASE_END);
	assert_true(ring_name_sleep(reader, SLEEP + 2));
	assert_int_equal(ring_commit(waker, &span, 10), RING_USE_KERNEL);
	assert_true(ring_withdraw(waker, &span, 10));
	assert_int_equal(ring_reserve(waker, 10, NOW, &span), RING_USE_KERNEL);
}

TEST_LEASED(a_sleep_is_named_only_in_place_of_a_lease)
{
	assert_true(ring_name_sleep(reader, SLEEP + 2));
	assert_false(ring_name_sleep(reader, SLEEP));
	assert_int_equal(ring_reserve(waker, 10, NOW, &span), RING_USE_KERNEL);
	ring_end_lease(reader);
	assert_false(ring_name_sleep(reader, SLEEP));
	assert_int_equal(ring_reserve(waker, 10, NOW, &span), RING_USE_KERNEL);
}

TEST_LEASED(only_its_own_end_turns_a_sleep_into_a_lease)
{
	assert_true(ring_name_sleep(reader, SLEEP));
	assert_false(ring_extend_lease(reader, LEASE_END));
	ring_end_sleep(reader, SLEEP + 2, LEASE_END);
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
	ring_end_sleep(reader, SLEEP, LEASE_END);
	assert_int_equal(room(10), 10);
	ring_end_lease(reader);
	ring_end_sleep(reader, SLEEP, LEASE_END);
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
}

TEST_LEASED(a_side_says_that_it_counts_its_kernel_bytes)
{
	assert_int_equal(writers_half->flags, DIRECT_COUNTS);
	assert_int_equal(readers_half->flags, 0);
}

TEST_LEASED(the_kernels_bytes_come_first)
{
	write_text("abc");
	assert_int_equal(ring_peek(reader, START - 1, false, &span), RING_USE_KERNEL);
	/* A reset has cut the kernel's stream short, so the ring's bytes would follow a gap. */
	assert_int_equal(ring_peek(reader, START - 1, true, &span), RING_USE_KERNEL);
	assert_int_equal(span.length, 0);
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "abc");
}

TEST_LEASED(room_is_limited_by_the_capacity_and_the_ring)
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

TEST_LEASED(an_empty_ring_begins_again_at_its_first_byte)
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

TEST_LEASED(bytes_wrap_around_for_the_reader_and_for_the_flush)
{
	write_filler(DIRECT_RING_BYTES - 2);
	take(10);
	write_text("abcde");
	take(DIRECT_RING_BYTES - 12);
	assert_string_equal(text_of(ring_peek(reader, START, false, &span)), "abcde");
	assert_int_equal(span.parts[1].iov_len, 3);
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "abcde");
}

TEST_LEASED(positions_pass_32_bits)
{
	writers_half->written = readers_half->consumed = UINT32_MAX - 1;
	write_text("abcde");
	take(3);
	assert_string_equal(text_of(ring_flush(writer, 1, &span)), "e");
}

TEST_LEASED(a_flush_finds_the_bytes_that_are_neither_read_nor_sent)
{
	write_text("abcde");
	take(1);
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "bcde");
	assert_string_equal(text_of(ring_flush(writer, 3, &span)), "e");
	assert_string_equal(text_of(ring_flush(writer, 100, &span)), "");
	assert_int_equal(ring_peek(reader, START, false, &span), RING_USE_KERNEL);
}

TEST_LEASED(the_ring_serves_again_after_each_flush)
{
	for (uint64_t kernel_bytes = START; kernel_bytes < START + 9; kernel_bytes += 3) {
		write_text("abc");
		assert_string_equal(text_of(ring_peek(reader, kernel_bytes, false, &span)), "abc");
		assert_string_equal(text_of(ring_flush(writer, 0, &span)), "abc");
		ring_finish_flush(writer, kernel_bytes + 3);
		assert_int_equal(ring_peek(reader, kernel_bytes + 2, false, &span),
				 RING_USE_KERNEL);
		assert_string_equal(text_of(ring_peek(reader, kernel_bytes + 3, false, &span)), "");
	}
}

TEST_LEASED(a_flush_during_a_read_voids_the_copy)
{
	struct ring_span peeked;

	write_text("abc");
	assert_int_equal(ring_peek(reader, START, false, &peeked), RING_OK);
	assert_int_equal(ring_consume(reader, &peeked, 0), RING_OK);
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "abc");
	assert_int_equal(ring_consume(reader, &peeked, 0), RING_USE_KERNEL);
	assert_int_equal(ring_consume(reader, &peeked, 2), RING_USE_KERNEL);
	ring_finish_flush(writer, START + 3);
	write_text("def");
	assert_int_equal(ring_consume(reader, &peeked, 2), RING_USE_KERNEL);
	assert_string_equal(text_of(ring_peek(reader, START + 3, false, &span)), "def");
}

static void assert_bytes_are_pending(bool pending)
{
	assert_int_equal(ring_has_unread(reader), pending);
	assert_int_equal(ring_has_unsent(writer), pending);
}

TEST_LEASED(bytes_are_pending_until_they_are_read_or_completely_flushed)
{
	assert_bytes_are_pending(false);
	write_text("abc");
	assert_bytes_are_pending(true);
	take(3);
	assert_bytes_are_pending(false);
	write_text("de");
	assert_false(ring_is_being_flushed(reader));
	assert_string_equal(text_of(ring_flush(writer, 2, &span)), "");
	assert_true(ring_is_being_flushed(reader));
	assert_bytes_are_pending(true);
	ring_finish_flush(writer, START + 2);
	assert_false(ring_is_being_flushed(reader));
	assert_bytes_are_pending(false);
}

TEST_LEASED(bytes_of_a_flush_are_readable_only_until_they_have_been_read)
{
	assert_false(ring_has_next_bytes(reader, START));
	write_text("abc");
	assert_false(ring_has_next_bytes(reader, START - 1));
	assert_true(ring_has_next_bytes(reader, START));
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "abc");
	assert_true(ring_has_next_bytes(reader, START + 2));
	assert_false(ring_has_next_bytes(reader, START + 3));
	ring_finish_flush(writer, START + 3);
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "");
	assert_false(ring_has_next_bytes(reader, START + 3));
}

TEST_LEASED(a_side_that_leaves_is_owed_only_what_it_has_not_read)
{
	assert_int_equal(ring_end_of_flush(reader, START - 1), 0);
	write_text("abc");
	take(1);
	ring_leave(reader);
	assert_int_equal(ring_end_of_flush(reader, START), START + 2);
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "bc");
	assert_int_equal(ring_end_of_flush(reader, START + 1), START + 2);
	assert_int_equal(ring_end_of_flush(reader, START + 2), 0);
	ring_finish_flush(writer, START + 2);
	assert_int_equal(ring_end_of_flush(reader, START), 0);
}

TEST_LEASED(a_request_for_a_flush_is_taken_once)
{
	assert_false(ring_take_flush_request(writer));
	ring_ask_for_flush(reader);
	assert_false(ring_take_flush_request(reader));
	assert_true(ring_take_flush_request(writer));
	assert_false(ring_take_flush_request(writer));
}

TEST_LEASED(a_commit_after_the_lease_has_ended_is_withdrawn)
{
	struct ring_span peeked;

	fill("abc");
	ring_end_lease(reader);
	assert_int_equal(ring_commit(writer, &span, 3), RING_USE_KERNEL);
	assert_int_equal(ring_peek(reader, START, false, &peeked), RING_OK);
	assert_true(ring_withdraw(writer, &span, 3));
	assert_int_equal(ring_consume(reader, &peeked, 3), RING_USE_KERNEL);
	assert_bytes_are_pending(false);
}

TEST_LEASED(a_commit_that_is_partly_read_cannot_be_withdrawn)
{
	fill("abc");
	ring_end_lease(reader);
	assert_int_equal(ring_commit(writer, &span, 3), RING_USE_KERNEL);
	take(1);
	assert_false(ring_withdraw(writer, &span, 3));
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "bc");
}

TEST_LEASED(a_commit_behind_unread_bytes_cannot_be_withdrawn)
{
	write_text("a");
	fill("bc");
	ring_leave(reader);
	assert_int_equal(ring_commit(writer, &span, 2), RING_USE_KERNEL);
	assert_false(ring_withdraw(writer, &span, 2));
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "abc");
}

TEST_LEASED(a_side_that_has_left_gets_no_bytes_even_with_a_new_lease)
{
	fill("abc");
	assert_false(ring_must_leave(writer));
	ring_leave(reader);
	assert_int_equal(readers_half->polls_until, 0);
	ring_take_lease(reader, LEASE_END);
	assert_true(ring_must_leave(writer));
	assert_int_equal(ring_commit(writer, &span, 3), RING_USE_KERNEL);
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
}

TEST_LEASED(a_revoked_ring_takes_no_bytes)
{
	readers_half->flags |= DIRECT_REVOKED;
	assert_true(ring_must_leave(writer));
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_USE_KERNEL);
}

TEST_LEASED(a_dead_writers_bytes_come_before_the_end_of_the_stream)
{
	write_text("abc");
	assert_string_equal(text_of(ring_peek(reader, START, true, &span)), "abc");
	assert_int_equal(ring_consume(reader, &span, 3), RING_OK);
	assert_string_equal(text_of(ring_peek(reader, START, true, &span)), "");
}

TEST_LEASED(the_reader_completes_the_flush_of_a_dead_writer)
{
	write_text("abcdef");
	take(1);
	assert_string_equal(text_of(ring_flush(writer, 0, &span)), "bcdef");
	assert_string_equal(text_of(ring_peek(reader, START + 2, true, &span)), "def");
	assert_int_equal(ring_consume(reader, &span, 1), RING_OK);
	assert_string_equal(text_of(ring_peek(reader, START + 2, true, &span)), "ef");
	assert_int_equal(ring_consume(reader, &span, 2), RING_OK);
	assert_string_equal(text_of(ring_peek(reader, START + 2, true, &span)), "");
}

static void assert_positions_are_corrupt(void)
{
	assert_int_equal(ring_peek(reader, START, false, &span), RING_CORRUPT);
	assert_int_equal(span.length, 0);
	assert_int_equal(ring_reserve(writer, 10, NOW, &span), RING_CORRUPT);
	assert_int_equal(span.length, 0);
	assert_int_equal(ring_flush(writer, 0, &span), RING_CORRUPT);
	assert_int_equal(span.length, 0);
}

TEST_LEASED(more_unread_bytes_than_the_ring_holds_are_corrupt)
{
	writers_half->written = DIRECT_RING_BYTES + 1;
	assert_positions_are_corrupt();
}

TEST_LEASED(an_excess_that_vanishes_in_32_bits_is_corrupt)
{
	writers_half->written = (UINT64_C(1) << 32) + 1;
	assert_positions_are_corrupt();
}

TEST_LEASED(reading_beyond_the_written_bytes_is_corrupt)
{
	write_text("abc");
	readers_half->consumed = 4;
	assert_positions_are_corrupt();
}

TEST_LEASED(a_corrupt_origin_points_into_the_ring)
{
	write_text("abc");
	writers_half->origin = (UINT64_C(1) << 40) + 1;
	assert_int_equal(ring_peek(reader, START, false, &span), RING_OK);
	assert_ptr_equal(span.parts[0].iov_base, &memory.bytes[0][DIRECT_RING_BYTES - 1]);
	assert_int_equal(span.parts[0].iov_len, 1);
	assert_ptr_equal(span.parts[1].iov_base, memory.bytes[0]);
}
