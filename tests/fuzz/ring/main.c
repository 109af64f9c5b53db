/*
 * One side of a pair of direct rings keeps to the protocol. The other writes anything to both
 * halves of the control memory, between the honest side's calls and before each atomic access
 * within them. Every span must lie inside the ring that it belongs to, and no call may loop.
 * No flush may go on for more bytes than a ring holds.
 */
#include <string.h>

#include "tests/fuzz/harness/input.h"
#include "tests/fuzz/ring/accesses.h"
/* After accesses.h, so that its inline functions are hooked too. */
#include "shim/ring/ring.h"

/* No function of ring.c has a loop, so none makes more atomic accesses than this. */
#define MOST_ACCESSES_IN_A_CALL 8
#define NOW 1000
/* Sleeps get few names, so that they often match. */
#define NAMES 3

static struct ring_pair honest;
static uint64_t kernel_read, kernel_written;
static uint32_t flushed, accesses;

/* Mostly a number near one that the honest side will compare it with. */
static uint64_t take_position(void)
{
	struct direct_side *half = &honest.memory->sides[take_below(2)];
	const uint64_t bases[] = { half->written, half->consumed, half->origin,
				   kernel_read,	  kernel_written, 0 };
	const uint64_t distances[] = { 0,
				       100,
				       DIRECT_RING_BYTES,
				       -(uint64_t)DIRECT_RING_BYTES,
				       UINT64_C(1) << 32,
				       DIRECT_FLUSHING };
	uint64_t position = take_from(bases);

	if (take_one_in(16)) {
		take_bytes(&position, sizeof(position));
		return position;
	}
	position += take_from(distances);
	return position + (uint64_t)(int32_t)take_error();
}

static void scribble(void)
{
	struct direct_side *half = &honest.memory->sides[take_below(2)];
	_Atomic uint64_t *const words[] = { &half->written,	 &half->consumed,    &half->origin,
					    &half->kernel_bytes, &half->polls_until, NULL };
	_Atomic uint64_t *word = take_from(words);

	if (word == &half->polls_until && take_one_in(2))
		*word = DIRECT_ASLEEP | take_below(NAMES + 1);
	else if (word)
		*word = take_position();
	else
		half->flags = take_one_in(8) ? take32() : take_below(32);
}

void before_access(void)
{
	require(++accesses <= MOST_ACCESSES_IN_A_CALL);
	if (take_one_in(8))
		scribble();
}

static void end_call(void)
{
	accesses = 0;
}

/* Checks the @span that a call has set, and returns how many of its bytes to use. */
static uint32_t check_span(enum ring_result result, const struct ring_span *span, uint32_t writer)
{
	uintptr_t ring = (uintptr_t)honest.memory->bytes[writer];

	end_call();
	require(span->length <= (result == RING_OK ? DIRECT_RING_BYTES : 0));
	require(span->parts[0].iov_len + span->parts[1].iov_len == span->length);
	for (size_t i = 0; i < ARRAY_SIZE(span->parts); i++) {
		uintptr_t offset = (uintptr_t)span->parts[i].iov_base - ring;
		size_t length = span->parts[i].iov_len;

		require(!length ||
			(offset < DIRECT_RING_BYTES && length <= DIRECT_RING_BYTES - offset));
	}
	return span->length - min_of(span->length, take_size(18));
}

static void read_ring(void)
{
	struct ring_span span;
	enum ring_result result = ring_peek(honest, kernel_read, take_one_in(4), &span);
	uint32_t length = check_span(result, &span, !honest.side);

	if (result == RING_OK)
		ring_consume(honest, &span, length);
}

static void flush_ring(void)
{
	struct ring_span span;
	enum ring_result result = ring_flush(honest, flushed, &span);
	uint32_t length = check_span(result, &span, honest.side);

	require(flushed + span.length <= DIRECT_RING_BYTES);
	flushed += length;
	kernel_written += length;
	if (result == RING_OK && length == span.length) {
		ring_finish_flush(honest, kernel_written);
		flushed = 0;
	}
}

static void write_ring(void)
{
	uint32_t capacity = take_one_in(2) ? take_size(19) : UINT32_MAX, length;
	struct ring_span span;

	honest.woken = take_below(NAMES + 1);
	length = check_span(ring_reserve(honest, capacity, NOW, &span), &span, honest.side);
	require(span.length <= capacity);
	if (!length || ring_commit(honest, &span, length) == RING_OK)
		return;
	end_call();
	if (!ring_withdraw(honest, &span, length))
		flush_ring();
}

static void change_lease(void)
{
	if (take_one_in(4))
		ring_end_lease(honest);
	else if (!ring_extend_lease(honest, NOW))
		ring_take_lease(honest, NOW);
}

static void sleep_or_wake(void)
{
	uint32_t name = 1 + take_below(NAMES);

	if (take_one_in(2))
		ring_name_sleep(honest, name);
	else
		ring_end_sleep(honest, name, NOW);
}

static void ask_for_flush(void)
{
	ring_ask_for_flush(honest);
	ring_is_being_flushed(honest);
	ring_has_next_bytes(honest, kernel_read);
}

static void serve_requests(void)
{
	bool due = ring_take_flush_request(honest) && ring_has_unsent(honest);

	end_call();
	if (due)
		flush_ring();
}

static void leave_ring(void)
{
	ring_leave(honest);
	ring_has_unread(honest);
	ring_end_of_flush(honest, kernel_read);
}

static void use_kernel(void)
{
	kernel_read += take_size(19);
	kernel_written += take_size(19);
	ring_count_kernel_bytes(honest, kernel_written);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static action_fn *const actions[] = { read_ring,      write_ring, scribble,
					      change_lease,   flush_ring, ask_for_flush,
					      serve_requests, leave_ring, use_kernel,
					      sleep_or_wake };
	static struct direct_rings memory;

	input_begin(data, size);
	memset(memory.sides, 0, sizeof(memory.sides));
	honest = (struct ring_pair){ &memory, take_below(2) };
	kernel_read = kernel_written = flushed = 0;
	/* Otherwise most inputs would be spent on getting the other side to take a lease. */
	if (!take_one_in(4))
		memory.sides[!honest.side].polls_until = NOW;
	input_play(actions, ARRAY_SIZE(actions), end_call);
	return 0;
}
