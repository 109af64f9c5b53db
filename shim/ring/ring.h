/*
 * Moves a connection's bytes through shared memory (common/abi/direct_rings.h), while its kernel
 * socket stays open and idle. This file has only the protocol: it makes no system call and keeps no
 * state. The shim's sockets do not use it yet.
 *
 * Each direction goes through three stages on its own:
 *
 *  1. The kernel. The reader invites the writer once it watches both the socket and the ring.
 *  2. The ring. The writer starts it after the Nth byte that it has written to the kernel. The
 *     reader takes those N bytes from the kernel first.
 *  3. The kernel again. Only the writer ends a ring. One atomic step fixes the reader's position,
 *     and the writer then sends the bytes beyond it through the kernel.
 *
 * So the kernel's stream is always the connection's stream less the bytes that the reader has taken
 * from the ring, and a read from the kernel can never overtake the ring.
 *
 * A side ends its ring before shutdown() or close(), and as soon as it finds that the other side
 * has ended its own or is leaving. FINs are therefore the kernel's. A writer that dies leaves bytes
 * behind, and the reader gets those before the end of the stream. Only the kernel's socket shows a
 * death, so whoever waits for bytes or for room must watch that socket too.
 *
 * Linux sends a reset when a socket is closed with unread bytes, but it cannot see those in a ring.
 * ring_has_unread() covers that for a close, and ring_peer_died_unread() for a death.
 *
 * Unlike on Linux, bytes that were readable are not so between ring_end() and their resend. A read
 * can then fail with EAGAIN although poll() has reported them.
 *
 * The other side may write anything at any time, also in this side's half. Each call checks the
 * values from which it works out a span, so the worst that can follow is wrong bytes or a stall on
 * this connection, or RING_CORRUPT. The caller keeps its own record of having started or ended.
 *
 * The threads and processes of one side call these functions under one lock. Each change takes
 * effect in a single atomic step, so a holder that dies leaves nothing half done here. The next
 * holder must still notify in its place, and needs exact counts of the kernel's bytes. Those counts
 * run from the start of the connection, through all stays. After a call that changes something, the
 * caller notifies the other side, unless a comment says when.
 *
 * tests/model/ring.pml is a model of this protocol. Change the two together.
 */
#ifndef ACCEL_SHIM_RING_H
#define ACCEL_SHIM_RING_H

#include <sys/uio.h>

#include "common/abi/direct_rings.h"

/* One side's handle on the two rings. */
struct ring_pair {
	struct direct_rings *memory;
	uint32_t side; /* 0 or 1 */
};

enum ring_result {
	RING_OK,
	/* These bytes go through the kernel. */
	RING_USE_KERNEL,
	/* The other side has broken the protocol. The caller resets the connection. */
	RING_CORRUPT,
};

/* Bytes of a ring, or room in it. The second part is empty unless they wrap around. */
struct ring_span {
	struct iovec parts[2];
	uint32_t length;
	uint64_t found; /* the position word from which the span was worked out */
};

/* Reading */

/*
 * Lets the other side start its ring. No thread may be blocked in a read of the kernel's socket,
 * now or later.
 */
void ring_invite(struct ring_pair pair);

/*
 * Finds the next bytes of the stream, given that @kernel_read bytes have come from the kernel so
 * far. RING_OK with an empty span means that there are none yet.
 *
 * When the kernel reports the end of the stream or an error, call this again with @kernel_ended.
 * Report that end only once this returns no bytes. The 0 that read() returns after SHUT_RD is not
 * such an end: Linux still delivers later bytes, so the resent ones would be read twice.
 */
enum ring_result ring_peek(struct ring_pair pair, uint64_t kernel_read, bool kernel_ended,
			   struct ring_span *span);

/*
 * Takes the first @length bytes of @span, which the caller has copied out. RING_USE_KERNEL means
 * that the writer has ended the ring meanwhile: the bytes were not taken, and the kernel will
 * deliver them. Notify the other side only if ring_peer_wants_space() then says so.
 */
enum ring_result ring_consume(struct ring_pair pair, const struct ring_span *span, uint32_t length);
bool ring_peer_wants_space(struct ring_pair pair);

/*
 * Asks the other side to end its ring. The writer may be idle or dead, so keep reading as before
 * until ring_has_unread() returns false.
 */
void ring_leave(struct ring_pair pair);

/*
 * Whether the other side's ring holds bytes that this side has had neither from it nor from the
 * kernel. ring_peek() does not tell, since it finds none while the kernel's bytes come first.
 *
 * After ring_leave() or ring_end(), false means that all further bytes come through the kernel. The
 * memory can then be unmapped, once this side has ended its own ring and resent all of it.
 *
 * If this returns true at the last close(), after ring_end(), close with a linger time of 0. The
 * other side would otherwise read a clean end of the stream where Linux gives ECONNRESET.
 */
bool ring_has_unread(struct ring_pair pair, uint64_t kernel_read);

/* Writing */

/*
 * Starts this side's ring after @kernel_written bytes, if the other side has invited it. No write
 * to the kernel's socket may be in progress. Returns whether it has started. Call it until then,
 * and no further.
 */
bool ring_start(struct ring_pair pair, uint64_t kernel_written);

/*
 * Finds the room in a started ring that holds at most @capacity unread bytes. The caller chooses a
 * capacity that the kernel's send buffer has room for, so that the resend does not block. The span
 * is empty if the ring is full. RING_USE_KERNEL means that the caller must first call ring_end().
 */
enum ring_result ring_reserve(struct ring_pair pair, uint32_t capacity, struct ring_span *span);

/*
 * Publishes the first @length bytes of @span, which the caller has filled. They count as written in
 * any case. After RING_USE_KERNEL the reader may have left without them, so the caller must call
 * ring_end() and resend before it returns to the program.
 */
enum ring_result ring_commit(struct ring_pair pair, const struct ring_span *span, uint32_t length);

/* Turns the request for a notification on or off. After turning it on, try ring_reserve() again. */
void ring_want_space(struct ring_pair pair, bool on);

/* Whether ring_end() is due, or has been called. */
bool ring_must_end(struct ring_pair pair);

/*
 * Ends this side's ring, started or not, and finds the bytes that the caller must write to the
 * kernel before any others. @kernel_written is how many it has written there so far, so a second
 * call after a short write or a death finds only the rest. An honest reader never makes the calls
 * find more than DIRECT_RING_BYTES in all. A hostile one can, so the caller stops at that many.
 */
enum ring_result ring_end(struct ring_pair pair, uint64_t kernel_written, struct ring_span *span);

/*
 * When the kernel reports the end of the stream, call this and then ring_end(). It returns whether
 * the other side has died with bytes of ours unread, for which Linux would have sent a reset.
 *
 * Two cases differ from Linux. Bytes that were committed after the death count as unread, so the
 * program gets ECONNRESET where Linux gives a clean end and then EPIPE. The reverse happens if the
 * other side dies after either ring has been ended, but before our unread bytes have been resent.
 */
bool ring_peer_died_unread(struct ring_pair pair);

#endif
