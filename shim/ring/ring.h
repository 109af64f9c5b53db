/*
 * Moves a connection's bytes through shared memory (common/abi/direct_rings.h), beside its kernel
 * socket. This file has only the protocol: it makes no system call and keeps no state.
 *
 * The writer uses the ring while the reader holds a lease, which says that it is polling. Before
 * the reader sleeps it ends the lease, and the writer then uses the kernel's socket. So that socket
 * is the doorbell: a sleeper needs no other, and gets its events in the kernel's own order.
 *
 * A busy reader may sleep on many connections to one writer. It then names its sleep in place of
 * each lease. Once the writer has woken it through one socket, that counts as a lease on all of
 * them. So the writer must be sure that its bytes have arrived, and no other thread of the reader
 * may take them, or their event, and leave the sleeper asleep.
 *
 * The writer writes to the kernel only while its ring is empty. So the unread part of the stream is
 * always some bytes in the kernel followed by some in the ring. To empty its ring without the
 * reader, the writer flushes it: one atomic step fixes the reader's position, and the writer sends
 * the bytes beyond that through the kernel. It does so when
 *
 *  - the lease has been ended during a write;
 *  - it has bytes that only the kernel can take, as when the ring stays full;
 *  - either side leaves the rings, which a side does before shutdown() and close();
 *  - the reader asks, or has left bytes unread for long.
 *
 * FINs and resets are therefore the kernel's. A writer that dies leaves bytes behind, and the
 * reader gets those before the end of the stream. Only the kernel's socket shows a death.
 *
 * The other side may write anything at any time, also in this side's half. Each call checks the
 * values from which it works out a span, so the worst that can follow is wrong bytes or a stall on
 * this connection, or RING_CORRUPT.
 *
 * The threads of one side take a lock around reading and writing. The lease and the functions that
 * only look need none. Counts of the kernel's bytes run from the opening of the connection.
 *
 * tests/model/ring.pml and named_sleep.pml are models of this protocol. Change them with it.
 */
#ifndef ACCEL_SHIM_RING_H
#define ACCEL_SHIM_RING_H

#include <sys/uio.h>

#include "common/abi/direct_rings.h"

/* One side's handle on the two rings. */
struct ring_pair {
	struct direct_rings *memory;
	uint32_t side;	/* 0 or 1 */
	uint32_t woken; /* a sleep of the other side that this process has ended, or 0 */
};

static inline struct direct_side *ring_ours(struct ring_pair pair)
{
	return &pair.memory->sides[pair.side];
}

static inline struct direct_side *ring_theirs(struct ring_pair pair)
{
	return &pair.memory->sides[!pair.side];
}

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

/* Takes a lease. No thread may be relying on the kernel's socket to wake it for reading. */
void ring_take_lease(struct ring_pair pair, uint64_t until);
/* Extends a lease. Returns false, and does nothing, if it has been ended or names a sleep. */
bool ring_extend_lease(struct ring_pair pair, uint64_t until);
/*
 * Ends the lease. Look at the ring once more afterwards: any byte that is not in it by then will
 * come through the kernel.
 */
void ring_end_lease(struct ring_pair pair);
/*
 * The same, for a reader that will look at this ring as soon as it wakes from the sleep that @name
 * stands for. Bytes in the kernel's socket must end that sleep. Returns false, and does nothing, if
 * there is no lease, or another sleep has been named in its place.
 */
bool ring_name_sleep(struct ring_pair pair, uint32_t name);
/* Turns the sleep @name back into a lease, if the ring still has that name. */
void ring_end_sleep(struct ring_pair pair, uint32_t name, uint64_t until);

/* The name of the sleep in a side's `polls_until`, or 0. */
static inline uint32_t sleep_in_lease(uint64_t lease)
{
	return lease >> 32 == DIRECT_ASLEEP >> 32 ? (uint32_t)lease : 0;
}

/*
 * Finds the ring's unread bytes, given that @kernel_read bytes have come from the kernel so far.
 * RING_USE_KERNEL means that any bytes in the kernel come first. There may be none, so a reader
 * must still end its lease and look again before it sleeps. RING_OK with an empty span means that
 * the writer has reported no unread bytes at all.
 *
 * When the kernel reports the end of the stream or an error, call this again with @kernel_ended.
 * Report that end only once this returns no bytes. The 0 that read() returns after SHUT_RD is not
 * such an end: Linux still delivers later bytes, so flushed ones would be read twice.
 */
enum ring_result ring_peek(struct ring_pair pair, uint64_t kernel_read, bool kernel_ended,
			   struct ring_span *span);

/*
 * Takes the first @length bytes of @span, which the caller has copied out. RING_USE_KERNEL means
 * that the writer has flushed or withdrawn them meanwhile, so the copy is void. A @length of 0 only
 * makes that check, as MSG_PEEK needs.
 */
enum ring_result ring_consume(struct ring_pair pair, const struct ring_span *span, uint32_t length);

/*
 * Whether the next bytes of the stream have been written to the ring, so that a read will get them.
 * During a flush it gets them from the kernel, and may have to wait for that.
 */
bool ring_has_next_bytes(struct ring_pair pair, uint64_t kernel_read);

/* Starts to fetch what reading the next bytes and answering them will touch. */
static inline void ring_prefetch(struct ring_pair pair)
{
	uint64_t offset =
		load_relaxed(&ring_ours(pair)->consumed) - load_relaxed(&ring_theirs(pair)->origin);

	__builtin_prefetch(&pair.memory->bytes[!pair.side][offset % DIRECT_RING_BYTES]);
	__builtin_prefetch(&ring_theirs(pair)->consumed);
	prefetch_to_write(&ring_ours(pair)->consumed);
	prefetch_to_write(pair.memory->bytes[pair.side]);
}

/* Whether the other side's ring has bytes that are neither read nor completely flushed. */
static inline bool ring_has_unread(struct ring_pair pair)
{
	return atomic_load(&ring_theirs(pair)->written) != atomic_load(&ring_ours(pair)->consumed);
}

/*
 * For a side that has left: how many bytes the kernel will have delivered once the ring is flushed.
 * Returns 0 if no byte of the ring is unread, even if the writer has yet to finish its flush.
 */
uint64_t ring_end_of_flush(struct ring_pair pair, uint64_t kernel_read);

/* Whether the other side is in the middle of a flush, or has died there. */
static inline bool ring_is_being_flushed(struct ring_pair pair)
{
	return atomic_load(&ring_ours(pair)->consumed) & DIRECT_FLUSHING;
}

/* Asks the other side for one flush. It may be idle or dead, so keep reading as before. */
void ring_ask_for_flush(struct ring_pair pair);

/*
 * Ends the lease for good, and asks the other side to leave too. Once ring_end_of_flush() then
 * returns 0, all further bytes come through the kernel. The memory can be unmapped when this
 * side has also flushed its own ring.
 */
void ring_leave(struct ring_pair pair);

/* Whether the other side or acceld has asked this side to leave. */
static inline bool ring_must_leave(struct ring_pair pair)
{
	return atomic_load(&ring_theirs(pair)->flags) & (DIRECT_LEAVING | DIRECT_REVOKED);
}

/* Writing */

/*
 * Publishes how many bytes this side has written to the kernel's socket. Call it before the first
 * ring_reserve(), and after each write to the kernel. The ring must be empty.
 */
void ring_count_kernel_bytes(struct ring_pair pair, uint64_t kernel_written);

/* Whether this side's ring has bytes that are neither read nor completely flushed. */
static inline bool ring_has_unsent(struct ring_pair pair)
{
	return load_relaxed(&ring_ours(pair)->written) != atomic_load(&ring_theirs(pair)->consumed);
}

/*
 * Finds the room in a ring that is to hold at most @capacity unread bytes. The span is empty if the
 * ring is full. RING_USE_KERNEL means that the caller must flush, and then write to the kernel.
 *
 * A lease that has run out at the time @now counts as ended only if the ring is empty. Otherwise
 * the reader has bytes to come back for anyway.
 */
enum ring_result ring_reserve(struct ring_pair pair, uint32_t capacity, uint64_t now,
			      struct ring_span *span);

/*
 * Publishes the first @length bytes of @span, which the caller has filled. After RING_USE_KERNEL
 * the reader may have gone to sleep or left without them, so the caller must call ring_withdraw().
 */
enum ring_result ring_commit(struct ring_pair pair, const struct ring_span *span, uint32_t length);

/*
 * Tries to undo a ring_commit() with the same arguments. If this returns true, the ring is empty
 * and the bytes are not written. Otherwise they are written, and the caller must flush to wake the
 * reader. That reader is sure to see the bytes, so the flush may stop where the kernel is full.
 *
 * A flush alone would not do. If the reader had unmapped the rings, and the writer died before the
 * kernel had room, the reader would see a clean end with bytes missing.
 */
bool ring_withdraw(struct ring_pair pair, const struct ring_span *span, uint32_t length);

/* Whether the reader has called ring_ask_for_flush() since this last returned true. */
bool ring_take_flush_request(struct ring_pair pair);

/*
 * Begins or continues a flush, and finds the bytes that the caller must write to the kernel. @sent
 * is how many of this flush it has written there so far. Once it has written them all, it calls
 * ring_finish_flush() with its new count of the kernel's bytes. Until then it must not reserve.
 *
 * A flush that is never finished loses nothing: the reader takes the rest from the ring after the
 * end of the kernel's stream. So if the kernel reports an error, leave the flush unfinished.
 */
enum ring_result ring_flush(struct ring_pair pair, uint32_t sent, struct ring_span *span);
void ring_finish_flush(struct ring_pair pair, uint64_t kernel_written);

#endif
