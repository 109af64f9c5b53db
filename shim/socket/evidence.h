/*
 * Decides when a kernel connection is worth taking over, and when it no longer is. This file only
 * weighs what its caller has observed, and makes no system call.
 *
 * A takeover and a hand-back cost as much as some dozens of requests through the kernel. So a
 * connection must first have shown traffic that is likely to go on. Traffic is measured in points,
 * so that one threshold covers a dozen exchanges, 1 MiB, or a few hundred messages in one
 * direction. The threshold rises for a connection whose takeovers have not paid, and for all
 * connections of a process whose connections close soon after theirs.
 *
 * Several threads may call these functions at once. A race can only miscount some points.
 */
#ifndef ACCEL_SHIM_EVIDENCE_H
#define ACCEL_SHIM_EVIDENCE_H

#include "common/base/base.h"

/* A connection is busy if it earns this many points in this time. */
#define BUSY_POINTS 256u
#define BUSY_PERIOD (250 * MILLISECOND)

/*
 * On an interface that is shared with the kernel, the fast path saves a fixed cost for each call,
 * but copies each byte more often. So a connection is taken over there only if its calls move less
 * than the first of these on average. It goes back once they have moved BULK_LIMIT more than the
 * second allows.
 */
#define SMALL_CALL_BYTES (2 * KIB)
#define LARGE_CALL_BYTES (4 * KIB)
#define BULK_LIMIT (4 * MIB)

/*
 * Waking the fast path there also costs more than the kernel's whole path. So the process must make
 * this many calls in a BUSY_PERIOD, over all its connections. They go back once it has made under a
 * quarter of that in each of SLOW_PERIODS in a row.
 */
#define PAYING_CALLS_IN_PERIOD 256u
#define SLOW_PERIODS 4u
/* A connection in the fast path adds its calls to that count this many at a time. */
#define CALLS_PER_COUNT 16u

/* Payload that the program has read and written. */
struct byte_counts {
	uint64_t read, written;
};

/* It starts zeroed. */
struct evidence {
	_Atomic uint32_t points;
	_Atomic uint32_t calls;
	_Atomic uint64_t bytes; /* of those calls */
	_Atomic bool last_was_write;
	/* When it was last found busy, its calls were not small or the process made few. */
	_Atomic bool loses_on_interface;
	/* Each takeover that has not paid doubles the points that the next one needs. */
	_Atomic uint8_t failures;
	_Atomic uint8_t doublings;   /* of the threshold that it last met */
	_Atomic uint64_t since;	     /* when the points began to be counted, or 0 */
	_Atomic uint64_t not_before; /* no takeover comes before this time */
	/* By how much the kernel's counts exceeded the hooks' when they were last compared. */
	struct byte_counts unseen;
};

/*
 * Counts a read or write of @bytes. Returns true if evidence_is_busy() is due. That is seldom, so a
 * caller need not read the clock for each call.
 */
static inline bool evidence_add(struct evidence *evidence, size_t bytes, bool is_write)
{
	const uint32_t turn_points = 10;
	uint32_t before = load_relaxed(&evidence->points);
	uint32_t points = before + 1 + (uint32_t)(bytes / (4 * KIB)) +
			  (load_relaxed(&evidence->last_was_write) != is_write ? turn_points : 0);

	store_relaxed(&evidence->points, points);
	store_relaxed(&evidence->calls, (before ? load_relaxed(&evidence->calls) : 0) + 1);
	store_relaxed(&evidence->bytes, (before ? load_relaxed(&evidence->bytes) : 0) + bytes);
	store_relaxed(&evidence->last_was_write, is_write);
	return !before || points / BUSY_POINTS != before / BUSY_POINTS;
}

/*
 * Whether the traffic has been enough, and fast enough. Once it is enough, the count starts anew.
 */
bool evidence_is_busy(struct evidence *evidence, uint64_t now);

/*
 * Counts a call that has moved @bytes through the fast path, in *@bulk. Returns whether the
 * connection should go back to the kernel.
 */
static inline bool evidence_add_bulk(uint32_t *bulk, uint32_t bytes)
{
	*bulk = max_of(*bulk + bytes, (uint32_t)LARGE_CALL_BYTES) - LARGE_CALL_BYTES;
	return *bulk > BULK_LIMIT;
}

/*
 * Counts CALLS_PER_COUNT calls through the fast path. Returns whether the process has become too
 * slow for it.
 */
bool evidence_add_calls(uint64_t now);

/* Under ACCEL_TAKEOVER=random: whether a call is to hand its connection back. */
bool evidence_draws_move(uint64_t seed);

/* What the hooks and the kernel say about a busy connection. */
struct observation {
	struct byte_counts by_hooks, by_kernel;
	bool nonblocking_by_hooks, nonblocking_by_kernel;
	/* A hooked poll, select or epoll_wait has waited for it. */
	bool is_waited_for;
};

/*
 * Whether the program has used the connection only through the hooks since the last call. One that
 * reads, writes or waits past them would not find its bytes after a takeover. The caller holds a
 * lock of the connection.
 */
bool evidence_hooks_see_all(struct evidence *evidence, const struct observation *seen);

/* The hooks' counts have just been set from the kernel's. */
static inline void evidence_forget_unseen(struct evidence *evidence)
{
	evidence->unseen = (struct byte_counts){ 0 };
}

/* Calls that moved bytes on a connection that has been taken over. */
struct gain {
	uint64_t accelerated; /* each counts once, and once more for each 16 KiB */
	uint64_t by_kernel;
};

static inline void gain_add(uint64_t *calls, size_t bytes)
{
	*calls += 1 + bytes / (16 * KIB);
}

/*
 * Whether a takeover should go on, given its calls in the last BUSY_PERIOD. It needs half the
 * traffic that began it, so that a connection near the threshold does not move to and fro.
 */
bool evidence_still_pays(struct gain in_period);

/* A takeover has ended, with @in_all calls. */
void evidence_note_end(struct evidence *evidence, struct gain in_all);

/*
 * A connection is closed while it is offered or taken over, with @in_all calls since the takeover.
 */
void evidence_note_close(struct evidence *evidence, struct gain in_all, uint64_t now);

/* Bytes have repeatedly lain unread after a takeover. The reader probably waits past its hooks. */
void evidence_note_stalls(struct evidence *evidence, uint64_t now);

/* Rules a takeover out for @time microseconds. */
void evidence_hold_off(struct evidence *evidence, uint64_t now, uint64_t time);

#endif
