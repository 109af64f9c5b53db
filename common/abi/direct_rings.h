/*
 * The memory of one direct connection: a TCP connection between two programs on this host, with a
 * byte ring in each direction. shim/ring/ring.h has the protocol.
 *
 * Each connection has memory of its own, which acceld makes and one process at each end maps.
 * Either can write all of it, so neither of them, nor acceld, trusts any of it. It is sealed
 * against shrinking, or one program could kill the other with SIGBUS. It starts zeroed and serves
 * one takeover: a connection that is handed back and taken over again gets new memory.
 */
#ifndef ACCEL_DIRECT_RINGS_H
#define ACCEL_DIRECT_RINGS_H

#include "common/base/base.h"

#define DIRECT_RING_BYTES (256 * KIB)

/* Flags are only ever set, but for DIRECT_WANTS_FLUSH. */
enum direct_flag {
	/* This side updates `kernel_bytes` after each write to the kernel's socket. */
	DIRECT_COUNTS = 1 << 0,
	/* This side wants the bytes that it has not read from the ring sent through the kernel. */
	DIRECT_WANTS_FLUSH = 1 << 1,
	/* This side is going back to the kernel, so the other must too. */
	DIRECT_LEAVING = 1 << 2,
	/* This side has unmapped the memory, and its `report` is final. */
	DIRECT_GONE = 1 << 3,
	/* acceld sets this on both sides. They must go back to the kernel. */
	DIRECT_REVOKED = 1 << 4,
};

/*
 * In direct_side.consumed: the writer is flushing, that is, sending the ring's bytes from this
 * position on through the kernel. The reader takes them from the ring only if the kernel's stream
 * ends first.
 */
#define DIRECT_FLUSHING (UINT64_C(1) << 63)

/*
 * The upper half of direct_side.polls_until for a reader that sleeps on several connections, and
 * will look at all their rings when any of them wakes it. The lower half names that sleep, and is
 * not 0.
 */
#define DIRECT_ASLEEP (UINT64_C(1) << 63)

/* What one side tells acceld, for the counters. The other side does not read it. */
struct direct_report {
	/* Payload that the program has written and read since the takeover, by either path. */
	_Alignas(CACHE_LINE) _Atomic uint64_t sent;
	_Atomic uint64_t received;
	/* Of `received`, what came through the ring. */
	_Atomic uint64_t received_by_ring;
	/*
	 * Stored before DIRECT_LEAVING: an enum reason plus 1 for a hand-back, or 0 if the
	 * connection is closing or acceld has revoked it.
	 */
	_Atomic uint32_t left_for;
};

/*
 * What one side publishes about both directions. The other side polls its first cache line.
 * Positions count the bytes that have gone into a ring, and do not wrap.
 */
struct direct_side {
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t flags; /* enum direct_flag */
	_Atomic uint32_t cpu; /* where this side last waited, plus 1. It is only a hint. */
	/*
	 * How many bytes it has written to the kernel's socket since the connection was opened.
	 * They all come before the unread bytes in its ring.
	 */
	_Atomic uint64_t kernel_bytes;
	/* The end of the bytes in its ring. */
	_Atomic uint64_t written;
	/*
	 * The position that lies at the start of its ring's memory. The writer moves this up
	 * whenever the ring is empty, so that small messages reuse the same few cache lines.
	 */
	_Atomic uint64_t origin;
	/*
	 * Its lease: until when it expects to poll the other side's ring, in microseconds of
	 * CLOCK_MONOTONIC. While this is 0 it may be asleep in the kernel. See also DIRECT_ASLEEP.
	 */
	_Atomic uint64_t polls_until;

	/*
	 * How far it has read the other side's ring. The other side changes this when it flushes,
	 * but does not poll it. So it has a line of its own, which both can fetch before they need
	 * it.
	 */
	_Alignas(CACHE_LINE) _Atomic uint64_t consumed;

	struct direct_report report;
};

struct direct_rings {
	struct direct_side sides[2];
	/* bytes[N] is the ring that side N writes. */
	_Alignas(PAGE_BYTES) uint8_t bytes[2][DIRECT_RING_BYTES];
};

#endif
