/*
 * The memory of one connection between two programs on this host: a byte ring in each direction.
 * shim/ring/ring.h has the protocol.
 *
 * Each connection has memory of its own, so a process that holds no descriptor of it maps none of
 * its bytes. Either program can write all of it, and neither trusts any of it. It must be sealed
 * against shrinking, or one program could kill the other with SIGBUS. The memory starts zeroed, and
 * serves one stay: a connection that leaves the kernel again gets new memory.
 */
#ifndef ACCEL_DIRECT_RINGS_H
#define ACCEL_DIRECT_RINGS_H

#include "common/base/base.h"

#define DIRECT_RING_BYTES (256 * KIB)

enum direct_flag {
	/* This side reads the ring as well as the kernel's socket, so the other may start on it. */
	DIRECT_INVITES = 1 << 0,
	/* This side's bytes after the first `kernel_bytes` are in its ring. */
	DIRECT_STARTED = 1 << 1,
	/* This side wants to be notified when the other has read from its ring. */
	DIRECT_WANTS_SPACE = 1 << 2,
	/* This side is about to stop reading the ring, so the other must end it. */
	DIRECT_LEAVING = 1 << 3,
};

/*
 * In direct_side.consumed: the writer has ended the ring, and resends from the position in the
 * other bits. The reader moves that position again only once the kernel can deliver nothing more.
 */
#define DIRECT_ENDED (UINT64_C(1) << 63)

/*
 * What one side publishes about both directions. It is one cache line, so a request and its reply
 * move two lines of control between the CPUs. Positions count the bytes that have gone through a
 * ring, and do not wrap.
 */
struct direct_side {
	_Alignas(CACHE_LINE) _Atomic uint32_t flags; /* enum direct_flag */
	/* How many bytes this side had written to the kernel's socket when it started its ring. */
	_Atomic uint64_t kernel_bytes;
	/* The end of the bytes in its ring. */
	_Atomic uint64_t written;
	/*
	 * The position that lies at the start of its ring's memory. The writer moves this up
	 * whenever the ring is empty, so that small messages reuse the same few cache lines.
	 */
	_Atomic uint64_t origin;
	/* How far it has read the other side's ring. The other side sets DIRECT_ENDED here. */
	_Atomic uint64_t consumed;
};

struct direct_rings {
	struct direct_side sides[2];
	/* bytes[N] is the ring that side N writes. */
	_Alignas(PAGE_BYTES) uint8_t bytes[2][DIRECT_RING_BYTES];
};

#endif
