/*
 * Two honest sides move their connections to direct rings and back, with single steps of the
 * protocol interleaved at random. A simulated kernel stream with a bounded buffer joins them. Each
 * connection lasts until one side closes or dies, and the other must then have had every byte.
 */
#include <string.h>

#include "shim/ring/ring.h"
#include "tests/unit/rig/test.h"

#define SEEDS 10
/* For each seed and each direction, this many moves to a ring and as many back. */
#define MOVES 10000
#define PERIOD 65521 /* a prime, so that no lost or repeated block can hide */
#define KERNEL_BUFFER 8192
#define MOST_STEPS_TO_DRAIN 1000000

enum stage {
	BEFORE_RING,
	ON_RING,
	RESENDING,
	AFTER_RING
};
/* How far a read or a write of a ring has got. */
enum progress {
	IDLE,
	HAS_SPAN,
	HAS_COPIED
};

struct call {
	enum progress progress;
	struct ring_span span;
	uint32_t length;
};

struct side {
	struct side *peer;
	struct ring_pair pair; /* its `memory` is NULL between stays */
	uint32_t stays;	       /* how many it has completed */
	bool leaving, closing, gone;

	enum stage stage;
	struct call write;
	uint64_t sent;		/* the position in its stream */
	uint64_t promised;	/* the part of that for which write() has returned */
	uint64_t ring_limit[2]; /* for each memory, `sent` after its last commit there, or 0 */
	uint64_t kernel_written;
	uint8_t kernel[KERNEL_BUFFER]; /* the bytes on their way to the peer */

	struct call read;
	bool copy_is_right, kernel_ended, saw_end;
	uint64_t received, kernel_read;
};

static uint8_t pattern[PERIOD + DIRECT_RING_BYTES];
/* One side can be a stay ahead of the other. */
static struct direct_rings memories[2];
static struct side sides[2];
static uint64_t seed;
static uint32_t largest_call;

/* How often each case has come up, so that the test cannot pass without them. */
static struct {
	uint32_t moves[2], wraps, full_rings, short_resends, reads_taken_back, late_commits;
	uint32_t reads_after_death, resends_completed_by_reader, resets, closes;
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
}

static void resend(struct side *side)
{
	struct ring_span span;

	require(ring_end(side->pair, side->kernel_written, &span) == RING_OK);
	if (span.length) {
		seen.short_resends += kernel_write(side, span.parts[0].iov_base,
						   span.parts[0].iov_len) < span.length;
		return;
	}
	seen.moves[side->pair.side] += side->ring_limit[side->stays % 2] != 0;
	side->stage = AFTER_RING;
	side->promised = side->sent;
}

static void write_ring(struct side *side)
{
	struct call *call = &side->write;
	const uint8_t *bytes = stream_at(side, side->sent);
	enum ring_result result = RING_OK;
	size_t first;

	switch (call->progress) {
	case IDLE:
		result = ring_reserve(side->pair, 4 * largest_call, &call->span);
		call->length = some_of(call->span.length);
		call->progress = call->length ? HAS_SPAN : IDLE;
		seen.full_rings += result == RING_OK && !call->length;
		break;
	case HAS_SPAN:
		first = min_of(call->length, call->span.parts[0].iov_len);
		memcpy(call->span.parts[0].iov_base, bytes, first);
		memcpy(call->span.parts[1].iov_base, bytes + first, call->length - first);
		seen.wraps += first < call->length;
		call->progress = HAS_COPIED;
		break;
	case HAS_COPIED:
		result = ring_commit(side->pair, &call->span, call->length);
		side->sent += call->length;
		side->ring_limit[side->stays % 2] = side->sent;
		if (result == RING_OK)
			side->promised = side->sent;
		seen.late_commits += !side->peer->pair.memory;
		call->progress = IDLE;
	}
	require(result != RING_CORRUPT);
	if (result == RING_USE_KERNEL)
		side->stage = RESENDING;
}

static void write_step(struct side *side)
{
	if (side->stage == RESENDING) {
		resend(side);
	} else if (side->stage == ON_RING) {
		write_ring(side);
	} else if (side->stage == BEFORE_RING && !one_in(4) &&
		   ring_start(side->pair, side->kernel_written)) {
		side->stage = ON_RING;
	} else if (side->closing && side->stage == AFTER_RING) {
		side->gone = true;
		seen.closes++;
	} else if (one_in(4)) {
		side->sent += kernel_write(side, stream_at(side, side->sent), PERIOD);
		side->promised = side->sent;
	}
}

static void begin_read(struct side *side)
{
	struct call *call = &side->read;

	call->length = 0;
	if (side->pair.memory) {
		require(ring_peek(side->pair, side->kernel_read, side->kernel_ended, &call->span) !=
			RING_CORRUPT);
		call->length = some_of(call->span.length);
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
	case HAS_COPIED:
		result = ring_consume(side->pair, &call->span, call->length);
		call->progress = IDLE;
		if (result == RING_USE_KERNEL) {
			seen.reads_taken_back++;
			break;
		}
		require(result == RING_OK && side->copy_is_right);
		side->received += call->length;
		seen.reads_after_death += side->kernel_ended;
		seen.resends_completed_by_reader += (call->span.found & DIRECT_ENDED) != 0;
	}
}

static void begin_stay(struct side *side)
{
	/* This memory served the stay before last, which the peer must have completed too. */
	if (side->peer->stays + 1 < side->stays)
		return;
	side->pair.memory = &memories[side->stays % 2];
	side->stage = BEFORE_RING;
	side->leaving = false;
}

static void try_to_complete_stay(struct side *side)
{
	uint32_t index = side->stays % 2;
	bool unread = ring_has_unread(side->pair, side->kernel_read);

	require(unread == (side->peer->ring_limit[index] > side->received));
	if (unread || side->stage != AFTER_RING || side->read.progress != IDLE)
		return;
	side->pair.memory = NULL;
	if (side->stays++ < side->peer->stays) {
		memset(memories[index].sides, 0, sizeof(memories[index].sides));
		side->ring_limit[index] = side->peer->ring_limit[index] = 0;
	}
}

static void control_step(struct side *side)
{
	if (!side->pair.memory) {
		begin_stay(side);
		return;
	}
	ring_invite(side->pair);
	if (one_in(32)) {
		ring_leave(side->pair);
		side->leaving = true;
	}
	if (side->stage < RESENDING && side->write.progress == IDLE &&
	    (one_in(32) || side->leaving || side->closing || ring_must_end(side->pair)))
		side->stage = RESENDING;
	try_to_complete_stay(side);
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
}

/* Lets @side run until it reports the end of the stream, after its peer has closed or died. */
static void drain(struct side *side)
{
	struct side *peer = side->peer;
	uint32_t index;

	for (uint32_t steps = 0; !side->saw_end; steps++) {
		require(steps < MOST_STEPS_TO_DRAIN);
		step(side);
	}
	require(side->received >= peer->promised && side->received <= peer->sent);
	if (!side->pair.memory)
		return;
	index = side->stays % 2;
	if (ring_peer_died_unread(side->pair)) {
		require(side->ring_limit[index] > peer->received);
		seen.resets++;
	} else {
		require(side->ring_limit[index] <= peer->received || ring_must_end(side->pair));
	}
}

static void run_connection(void)
{
	struct side *first_to_go = &sides[random_below(&seed, 2)];
	bool closes = one_in(4);

	for (uint32_t i = 0; i < 2; i++) {
		memset(memories[i].sides, 0, sizeof(memories[i].sides));
		sides[i] = (struct side){ .peer = &sides[!i], .pair.side = i, .stage = AFTER_RING };
	}
	largest_call = one_in(128) ? DIRECT_RING_BYTES / 2 : 1u << random_below(&seed, 12);
	for (uint32_t steps = random_below(&seed, 2000); steps; steps--)
		step(&sides[random_below(&seed, 2)]);
	first_to_go->closing = closes;
	for (uint32_t steps = 0; closes && !first_to_go->gone; steps++) {
		require(steps < MOST_STEPS_TO_DRAIN);
		step(&sides[random_below(&seed, 2)]);
	}
	first_to_go->gone = true;
	drain(first_to_go->peer);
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
	require(seen.wraps && seen.full_rings && seen.short_resends);
	require(seen.reads_taken_back && seen.late_commits);
	require(seen.reads_after_death && seen.resends_completed_by_reader);
	require(seen.resets && seen.closes);
}

TEST(moves_to_the_rings_and_back_lose_repeat_and_reorder_no_byte)
{
	for_each_seed(SEEDS, run_seed);
}
