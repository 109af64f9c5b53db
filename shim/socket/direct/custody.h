/*
 * Which process may use a tracked connection's kernel socket, and who is using it now.
 *
 * Rings belong to one process, their owner. After a fork, others hold the socket too. They need not
 * be known, or ever close it, as long as they leave it alone. One that is about to use it first has
 * the owner give the rings up. For that the holders share a record, which the first fork makes.
 *
 * A holder can write anything there. That makes the others wait for a bounded time, or disturbs a
 * connection that it has held since it last gave up privileges.
 */
#ifndef ACCEL_SHIM_CUSTODY_H
#define ACCEL_SHIM_CUSTODY_H

#include <sys/socket.h>

#include "shim/socket/holders.h"

/* The units in which reads and writes that are in the kernel are counted, in one word. */
#define ONE_READER UINT64_C(1)
#define ONE_WRITER (UINT64_C(1) << 30)
/* In custody.calls: the count has moved to the shared record. */
#define CALLS_ARE_SHARED (UINT64_C(1) << 63)

struct custody_record {
	_Atomic uint64_t calls;
	/*
	 * If not 0, the last owner left bytes in the peer's ring. The kernel's socket has them once
	 * it has received this many in all.
	 */
	_Atomic uint64_t complete_at;
	/*
	 * If `must_restore_linger`, that owner has replaced this value of SO_LINGER as it closed.
	 */
	struct linger linger;
	_Atomic bool must_restore_linger;
	_Atomic uint32_t owner;	  /* a process id, or 0. It is also a futex. */
	_Atomic bool is_wanted;	  /* by another holder */
	_Atomic bool has_escaped; /* to a program or library that does not look here */
	/* The last holder to change its entry in a forked epoll set. The others' copies are stale.
	 */
	_Atomic pid_t entry_editor;
	struct holders holders;
};

/* It starts zeroed. */
struct custody {
	_Atomic uint64_t calls;
	struct custody_record *_Atomic record; /* NULL until a fork */
	struct record_block *block;	       /* the mapping that has the record */
};

/* Adds @unit to the count of calls in the kernel, or takes it away if it is negated. */
static inline void custody_count(struct custody *custody, uint64_t unit)
{
	if (unlikely(atomic_fetch_add(&custody->calls, unit) & CALLS_ARE_SHARED))
		atomic_fetch_add(&load_relaxed(&custody->record)->calls, unit);
}

/* Whether any thread of any holder is in a kernel call of the kind that @unit counts. */
static inline bool custody_has_calls(struct custody *custody, uint64_t unit)
{
	uint64_t calls = atomic_load(&custody->calls);

	if (unlikely(calls & CALLS_ARE_SHARED))
		calls = atomic_load(&load_relaxed(&custody->record)->calls);
	return calls / unit % ONE_WRITER;
}

static inline struct custody_record *custody_record(struct custody *custody)
{
	return atomic_load(&custody->record);
}

/* Whether no other process can have the socket. Under the process lock. */
static inline bool custody_is_sole(struct custody *custody)
{
	struct custody_record *record = custody_record(custody);

	return !record ||
	       (holders_is_alone(&record->holders) && !atomic_load(&record->has_escaped));
}

/*
 * For a process that has no rings: whether it must call custody_await() before it uses the socket.
 * It counts its call and then asks this. A new owner does the reverse.
 */
static inline bool custody_is_elsewhere(struct custody *custody)
{
	struct custody_record *record = custody_record(custody);

	return unlikely(record) &&
	       (atomic_load(&record->owner) || atomic_load(&record->complete_at));
}

static inline bool custody_has_owner(struct custody *custody)
{
	struct custody_record *record = custody_record(custody);

	return record && atomic_load(&record->owner);
}

struct tracked;

/*
 * Returns once no other process has rings for @conn, and the kernel's socket @fd has their bytes or
 * no room for more. If those are lost, it resets the connection. The caller does not hold the
 * connection's lock.
 */
COLD void custody_await(struct tracked *conn, int fd);

/* The rest need the process lock. */

/* Makes this process the owner. Returns false if it cannot be. */
bool custody_claim(struct custody *custody);
/* Whether an owner must give up its rings. */
bool custody_is_wanted(struct custody *custody);
/*
 * Has the last close of the socket @fd send a reset, as Linux does for unread bytes. It cannot see
 * those in a ring. Another holder that goes on to use the socket undoes this.
 */
void custody_reset_at_close(struct custody *custody, int fd);
void custody_release(struct custody *custody, uint64_t complete_at);
/*
 * Gives every tracked connection a record. Those for which there is no memory are left to the
 * kernel.
 */
void custody_share_all(void);
/* Frees this process's share in the record. */
void custody_drop(struct custody *custody);

#endif
