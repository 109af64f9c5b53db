/*
 * One side of a pair of direct rings keeps to the protocol. The other writes anything to both
 * halves of the control memory, between the honest side's calls and before each atomic access
 * within them. Every span must lie inside the ring that it belongs to, and no call may loop.
 */
#include <string.h>

#include "shim/ring/ring.h"
#include "tests/fuzz/harness/input.h"
#include "tests/fuzz/ring/accesses.h"

/* No function of ring.c has a loop, so none makes more atomic accesses than this. */
#define MOST_ACCESSES_IN_A_CALL 8

static struct ring_pair honest;
static uint64_t kernel_read, kernel_written;
static uint32_t accesses;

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
				       DIRECT_ENDED };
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
	_Atomic uint64_t *const words[] = { &half->written, &half->consumed, &half->origin,
					    &half->kernel_bytes, NULL };
	_Atomic uint64_t *word = take_from(words);

	if (word)
		*word = take_position();
	else
		half->flags = take_one_in(8) ? take32() : take_below(16);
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

	if (length && ring_consume(honest, &span, length) == RING_OK)
		ring_peer_wants_space(honest);
}

static void write_ring(void)
{
	uint32_t capacity = take_one_in(2) ? take_size(19) : UINT32_MAX, length;
	struct ring_span span;

	length = check_span(ring_reserve(honest, capacity, &span), &span, honest.side);
	require(span.length <= capacity);
	if (length)
		ring_commit(honest, &span, length);
}

static void end_ring(void)
{
	struct ring_span span;

	kernel_written += check_span(ring_end(honest, kernel_written, &span), &span, honest.side);
}

static void start_ring(void)
{
	ring_invite(honest);
	ring_start(honest, kernel_written);
}

static void leave_ring(void)
{
	ring_leave(honest);
	ring_has_unread(honest, kernel_read);
}

static void wait_for_space(void)
{
	ring_want_space(honest, take_one_in(2));
	ring_peer_died_unread(honest);
}

static void use_kernel(void)
{
	kernel_read += take_size(19);
	kernel_written += take_size(19);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static action_fn *const actions[] = { read_ring, write_ring, scribble,	     start_ring,
					      end_ring,	 leave_ring, wait_for_space, use_kernel };
	static struct direct_rings memory;

	input_begin(data, size);
	memset(memory.sides, 0, sizeof(memory.sides));
	honest = (struct ring_pair){ &memory, take_below(2) };
	kernel_read = kernel_written = 0;
	/* Otherwise most inputs would be spent on getting the other side to start. */
	if (!take_one_in(4))
		memory.sides[!honest.side].flags = DIRECT_INVITES | DIRECT_STARTED;
	input_play(actions, ARRAY_SIZE(actions), end_call);
	return 0;
}
