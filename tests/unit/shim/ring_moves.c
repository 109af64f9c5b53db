/*
 * Two honest sides switch their streams between the kernel and direct rings, with single steps of
 * the protocol interleaved at random. A simulated kernel stream with a bounded buffer joins them.
 * Each connection lasts until one side closes or dies, and the other must then have had every byte.
 */
#include <string.h>

#include "shim/ring/ring.h"
#include "tests/unit/rig/test.h"

#define SEEDS 10
/* For each seed and each direction, this many switches to a ring and as many back. */
#define MOVES 10000
#define PERIOD 65521 /* a prime, so that no lost or repeated block can hide */
#define NOW 1000
#define KERNEL_BUFFER 8192
#define MOST_STEPS_TO_DRAIN 1000000

/* How far a read or a write of a ring has got. */
enum progress {
	IDLE,
	HAS_SPAN,
	HAS_COPIED,
	HAS_COMMITTED_LATE
};

struct call {
	enum progress progress;
	struct ring_span span;
	uint32_t length;
};

struct side {
	struct side *peer;
	struct ring_pair pair; /* its `memory` is NULL between takeovers */
	uint32_t takeovers;    /* how many memories it has given up */
	bool leaving, gone;

	struct call write;
	bool on_ring, flushing;
	uint32_t flushed; /* the bytes of this flush that the kernel has taken */
	uint64_t sent;	  /* the bytes for which write() has returned */
	uint64_t kernel_written;
	uint8_t kernel[KERNEL_BUFFER]; /* the bytes on their way to the peer */

	struct call read;
	bool asleep, copy_is_right, kernel_ended, saw_end;
	uint64_t received, kernel_read;
};

static uint8_t pattern[PERIOD + DIRECT_RING_BYTES];
static struct direct_rings memory;
static struct side sides[2];
static uint64_t seed;
static uint32_t largest_call;

/* How often each case has come up, so that the test cannot pass without them. */
static struct {
	uint32_t moves[2], wraps, full_rings, partial_flushes, void_reads, takeovers, sleeps;
	uint32_t withdrawals_after_unmapping, failed_withdrawals;
	uint32_t reads_after_death, flushes_completed_by_reader;
} seen;

static bool one_in(uint32_t count)
{
	return !random_below(&seed, count);
}

/* From 1 to @most bytes, or none if @most is 0. */
static uint32_t some_of(uint64_t most)
{
	return min_of(most, 1 + random_below(&seed, largest_call));
}

static const uint8_t *stream_at(const struct side *writer, uint64_t position)
{
	return pattern + (position + writer->pair.side * (PERIOD / 2)) % PERIOD;
}

/* Returns how many bytes the kernel has accepted. */
static uint32_t kernel_write(struct side *side, const uint8_t *bytes, uint32_t length)
{
	uint32_t offset = side->kernel_written % KERNEL_BUFFER;
	uint64_t room = KERNEL_BUFFER - (side->kernel_written - side->peer->kernel_read);

	length = some_of(min_of(min_of(length, room), KERNEL_BUFFER - offset));
	if (length)
		memcpy(side->kernel + offset, bytes, length);
	side->kernel_written += length;
	return length;
}

static void kernel_read(struct side *side)
{
	struct side *peer = side->peer;
	uint32_t offset = side->kernel_read % KERNEL_BUFFER;
	uint32_t length =
		some_of(min_of(peer->kernel_written - side->kernel_read, KERNEL_BUFFER - offset));

	require(!memcmp(peer->kernel + offset, stream_at(peer, side->received), length));
	side->kernel_read += length;
	side->received += length;
	side->kernel_ended = !length && peer->gone;
	side->asleep = side->asleep && !length && !peer->gone;
}

static void write_kernel(struct side *side)
{
	uint32_t length = kernel_write(side, stream_at(side, side->sent), PERIOD);

	side->sent += length;
	if (side->pair.memory)
		ring_count_kernel_bytes(side->pair, side->kernel_written);
	if (length && side->on_ring) {
		side->on_ring = false;
		seen.moves[side->pair.side]++;
	}
}

static void flush(struct side *side)
{
	struct ring_span span;
	uint32_t length;

	side->flushing = true;
	require(ring_flush(side->pair, side->flushed, &span) == RING_OK);
	if (span.length) {
		length = kernel_write(side, span.parts[0].iov_base, span.parts[0].iov_len);
		side->flushed += length;
		seen.partial_flushes += length < span.length;
		return;
	}
	ring_finish_flush(side->pair, side->kernel_written);
	side->flushing = false;
	side->flushed = 0;
}

static void begin_write(struct side *side)
{
	struct call *call = &side->write;
	enum ring_result result = ring_reserve(side->pair, 4 * largest_call, NOW, &call->span);

	require(result != RING_CORRUPT);
	call->length = some_of(call->span.length);
	seen.full_rings += result == RING_OK && !call->length;
	if (call->length)
		call->progress = HAS_SPAN;
	else if (!ring_has_unsent(side->pair))
		write_kernel(side);
	else if (result == RING_USE_KERNEL || one_in(8))
		flush(side);
}

static void complete_write(struct side *side)
{
	side->sent += side->write.length;
	side->on_ring = true;
	side->write.progress = IDLE;
}

static void write_step(struct side *side)
{
	struct call *call = &side->write;
	const uint8_t *bytes = stream_at(side, side->sent);
	size_t first;

	switch (call->progress) {
	case IDLE:
		if (!side->pair.memory)
			write_kernel(side);
		else if (side->flushing)
			flush(side);
		else
			begin_write(side);
		break;
	case HAS_SPAN:
		first = min_of(call->length, call->span.parts[0].iov_len);
		memcpy(call->span.parts[0].iov_base, bytes, first);
		memcpy(call->span.parts[1].iov_base, bytes + first, call->length - first);
		seen.wraps += first < call->length;
		call->progress = HAS_COPIED;
		break;
	case HAS_COPIED:
		if (ring_commit(side->pair, &call->span, call->length) == RING_OK)
			complete_write(side);
		else
			call->progress = HAS_COMMITTED_LATE;
		break;
	case HAS_COMMITTED_LATE:
		if (ring_withdraw(side->pair, &call->span, call->length)) {
			seen.withdrawals_after_unmapping += !side->peer->pair.memory;
			call->progress = IDLE;
			break;
		}
		seen.failed_withdrawals++;
		complete_write(side);
		flush(side);
	}
}

/* A side that sleeps on the kernel's socket must not be owed any byte that is only in the ring. */
static void check_sleeper(const struct side *side)
{
	const struct side *peer = side->peer;

	if (side->asleep && peer->kernel_written == side->kernel_read && !peer->flushing)
		require(side->received >= peer->sent);
}

static void begin_read(struct side *side)
{
	struct call *call = &side->read;
	bool may_sleep = one_in(8);

	call->length = 0;
	if (side->pair.memory && !side->asleep) {
		if (may_sleep)
			ring_end_lease(side->pair);
		else if (!side->leaving && !ring_extend_lease(side->pair, NOW))
			ring_take_lease(side->pair, one_in(8) ? NOW - 1 : NOW);
		require(ring_peek(side->pair, side->kernel_read, side->kernel_ended, &call->span) !=
			RING_CORRUPT);
		/* After poll() has reported bytes, a blocking read must not hang. */
		if (ring_has_next_bytes(side->pair, side->kernel_read))
			require(side->received < side->peer->sent ||
				side->peer->write.progress == HAS_COMMITTED_LATE);
		call->length = some_of(call->span.length);
		side->asleep = may_sleep && !call->length && !side->kernel_ended;
		seen.sleeps += side->asleep;
	}
	/* A read of the kernel's socket is safe at any time, also when the ring has bytes. */
	if (!side->kernel_ended && (!call->length || one_in(8)))
		kernel_read(side);
	else if (call->length)
		call->progress = HAS_SPAN;
	else
		side->saw_end = true;
}

static void read_step(struct side *side)
{
	struct call *call = &side->read;
	const uint8_t *bytes = stream_at(side->peer, side->received);
	enum ring_result result;
	size_t first;

	switch (call->progress) {
	case IDLE:
		begin_read(side);
		break;
	case HAS_SPAN:
		first = min_of(call->length, call->span.parts[0].iov_len);
		side->copy_is_right =
			!memcmp(call->span.parts[0].iov_base, bytes, first) &&
			!memcmp(call->span.parts[1].iov_base, bytes + first, call->length - first);
		call->progress = HAS_COPIED;
		break;
	default:
		result = ring_consume(side->pair, &call->span, call->length);
		call->progress = IDLE;
		if (result == RING_USE_KERNEL) {
			seen.void_reads++;
			break;
		}
		require(result == RING_OK && side->copy_is_right);
		side->received += call->length;
		seen.reads_after_death += side->kernel_ended;
		seen.flushes_completed_by_reader += (call->span.found & DIRECT_FLUSHING) != 0;
	}
}

/* As acceld does, this grants new memory only when both sides have given up the old. */
static void map_memory(struct side *side)
{
	if (side->peer->takeovers < side->takeovers)
		return;
	side->pair.memory = &memory;
	side->leaving = false;
	ring_count_kernel_bytes(side->pair, side->kernel_written);
}

static void try_to_unmap_memory(struct side *side)
{
	if (ring_end_of_flush(side->pair, side->kernel_read) || ring_has_unsent(side->pair) ||
	    side->read.progress != IDLE || side->write.progress != IDLE)
		return;
	side->pair.memory = NULL;
	if (side->takeovers++ < side->peer->takeovers) {
		memset(memory.sides, 0, sizeof(memory.sides));
		seen.takeovers++;
	}
}

/* What the shim does between the program's calls. */
static void control_step(struct side *side)
{
	if (!side->pair.memory) {
		map_memory(side);
		return;
	}
	if (one_in(32))
		ring_ask_for_flush(side->pair);
	if (one_in(64) || ring_must_leave(side->pair)) {
		ring_leave(side->pair);
		side->leaving = true;
	}
	if (side->write.progress == IDLE && (ring_take_flush_request(side->pair) || side->leaving))
		flush(side);
	if (side->leaving)
		try_to_unmap_memory(side);
}

static void step(struct side *side)
{
	uint32_t choice = random_below(&seed, 5);

	if (choice < 2)
		write_step(side);
	else if (choice < 4)
		read_step(side);
	else
		control_step(side);
	check_sleeper(side->peer);
}

static void run_connection(void)
{
	struct side *survivor = &sides[random_below(&seed, 2)];

	memset(memory.sides, 0, sizeof(memory.sides));
	for (uint32_t i = 0; i < 2; i++)
		sides[i] = (struct side){ .peer = &sides[!i], .pair.side = i };
	largest_call = one_in(128) ? DIRECT_RING_BYTES / 2 : 1u << random_below(&seed, 12);
	for (uint32_t steps = random_below(&seed, 2000); steps; steps--)
		step(&sides[random_below(&seed, 2)]);

	/* A close may leave a flush unfinished, so it is one of the ways to die. */
	survivor->peer->gone = true;
	for (uint32_t steps = 0; !survivor->saw_end; steps++) {
		require(steps < MOST_STEPS_TO_DRAIN);
		step(survivor);
	}
	require(survivor->received >= survivor->peer->sent);
}

static void run_seed(uint64_t first_seed)
{
	seed = first_seed;
	memset(&seen, 0, sizeof(seen));
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i < PERIOD ? (uint8_t)random_next(&seed) : pattern[i - PERIOD];
	for (uint32_t connections = 0; min_of(seen.moves[0], seen.moves[1]) < MOVES;
	     connections++) {
		require(connections < MOVES);
		run_connection();
	}
	require(seen.wraps && seen.full_rings && seen.partial_flushes && seen.void_reads);
	require(seen.takeovers && seen.sleeps);
	require(seen.withdrawals_after_unmapping && seen.failed_withdrawals);
	require(seen.reads_after_death && seen.flushes_completed_by_reader);
}

TEST(moves_to_the_rings_and_back_lose_repeat_and_reorder_no_byte)
{
	for_each_seed(SEEDS, run_seed);
}
