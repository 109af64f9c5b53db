/*
 * The order in which a thread may take accel's locks, and the checks that enforce it.
 *
 * Every lock has a rank. A thread may wait for a lock only if all the locks that it holds come
 * earlier in enum lock_rank, so no two threads can wait for each other. A try-lock, or a wait that
 * gives up after a time-out, cannot deadlock and is allowed in any order. Once such a lock is held,
 * it restricts what follows like any other.
 *
 * With the meson option lock_checks, which a sanitizer build turns on, each thread keeps a record
 * of its locks, and a breach of the order or a failed assertion aborts the process. In any other
 * build the macros below produce no code. No build stores anything in a lock.
 *
 * Signals are deferred inside the shim, so no handler meets a held lock, unless the shim itself
 * faults. A hook that is called by the handler for such a fault may breach the order.
 *
 * Outside the order are the flags that nobody waits for (shim/socket/splice.c), the arena's socket
 * locks as acceld takes them (it only tries), and the locks on files (wlog/directory.h).
 */
#ifndef ACCEL_LOCK_ORDER_H
#define ACCEL_LOCK_ORDER_H

#include "common/base/base.h"

/* Outermost first. Each comment says what the lock guards, and why it comes where it does. */
#define LOCK_RANKS(X)                                                                             \
	/*                                                                                        \
	 * THE SHIM. Before all of these comes glibc's lock on its list of streams, which fork()  \
	 * takes: the holder of a stream may be inside a hook (shim/process/fork.c).              \
	 *                                                                                        \
	 * The attempt to become the owner of the write log. It maps the log through libpmem,     \
	 * which calls malloc(), and takes the process lock only for its other steps.             \
	 */                                                                                       \
	X(WAL_CLAIM)                                                                              \
	/*                                                                                        \
	 * The descriptor table and requests to acceld (shim/runtime/lock.h). Its holder closes   \
	 * sockets, stops the write log and forks, and so goes on to take any of the rest. It is  \
	 * recursive: a thread that holds it may take it again under later locks.                 \
	 */                                                                                       \
	X(PROCESS)                                                                                \
	/* The ready list of an epoll set, in the arena. A scan locks each listed socket. */      \
	X(READY_SET)                                                                              \
	/*                                                                                        \
	 * One socket, in the arena. Its holder touches the program's buffers and elides copies,  \
	 * so it comes before elision's locks. A second socket's lock may only be tried.          \
	 */                                                                                       \
	X(SOCKET)                                                                                 \
	/* The arena's free epitems and ready sets. A locked socket takes and frees epitems. */   \
	X(EPOLL_ALLOCATOR)                                                                        \
	/* A tracked connection. Its holder touches the program's buffers, as a socket's does. */ \
	X(TRACKED)                                                                                \
	/* The direct connections that an epoll set polls. A locked connection lists itself. */   \
	X(POLL_LIST)                                                                              \
	/*                                                                                        \
	 * The head of the write log. An append that finds the log full writes back to make room, \
	 * and a file that leaves the log is synced and written back first.                       \
	 */                                                                                       \
	X(WAL_APPEND)                                                                             \
	/*                                                                                        \
	 * Making records durable. Giving the log up stops appends first, then syncs, and then    \
	 * write-back.                                                                            \
	 */                                                                                       \
	X(WAL_SYNC)                                                                               \
	/*                                                                                        \
	 * The tail of the write log. Giving the log up closes its pool file under this lock, so  \
	 * it comes before RANK_WAL_STORE.                                                        \
	 */                                                                                       \
	X(WAL_WRITE_BACK)                                                                         \
	/*                                                                                        \
	 * Examining, registering and purging the program's mappings, and starting and stopping   \
	 * elision. A purge waits for the fault thread, which needs the index lock, so the purge  \
	 * holds this lock throughout and the index lock only before and after.                   \
	 */                                                                                       \
	X(ELIDE_LAYOUT)                                                                           \
	/*                                                                                        \
	 * The space in the write log's pool file. Its holder makes slow system calls, which the  \
	 * fault thread must not wait for, and takes the index lock to free an extent.            \
	 */                                                                                       \
	X(WAL_STORE)                                                                              \
	/*                                                                                        \
	 * Elision's views, page marks and extent refcounts. The fault thread needs it to serve a \
	 * fault, so it comes after every lock whose holder may touch the program's memory.       \
	 */                                                                                       \
	X(ELIDE_INDEX)                                                                            \
	/*                                                                                        \
	 * The journal of the faults that are served during a fork. The forking thread replays it \
	 * under the index lock.                                                                  \
	 */                                                                                       \
	X(ELIDE_JOURNAL)                                                                          \
	/*                                                                                        \
	 * The rest are short sections that are reached from under many of the locks above.       \
	 *                                                                                        \
	 * The A/B test's measurements. Any read may end a slice, so this lock is only tried.     \
	 */                                                                                       \
	X(ELIDE_METER)                                                                            \
	/* The actions of the signals that dump core. A crash can come under any lock. */         \
	X(ELIDE_CRASH)                                                                            \
	/* The list of idle threads. They are woken when a descriptor of the shim's must move. */ \
	X(IDLE_THREADS)                                                                           \
	/*                                                                                        \
	 * The threads' CPU pins. Starting a helper thread lifts a pin, under elision's or the    \
	 * log's locks. Pinning a thread maps its mailbox lane.                                   \
	 */                                                                                       \
	X(PIN)                                                                                    \
	/* The mapped part of the arena. It grows wherever an unmapped entry is first met. */     \
	X(ARENA_MAPPING)                                                                          \
	/*                                                                                        \
	 * THE DAEMONS. acceld takes only RANK_FLOW and RANK_RX_ALLOCATOR.                        \
	 *                                                                                        \
	 * Held by the first worker while it pauses the others, which it does by taking their     \
	 * locks. A paused worker releases its own lock before it waits for this one.             \
	 */                                                                                       \
	X(WORKERS_PAUSE)                                                                          \
	/*                                                                                        \
	 * The right to use a worker, which its thread holds during all of its work. Only the     \
	 * holder of RANK_WORKERS_PAUSE may hold several.                                         \
	 */                                                                                       \
	X(WORKER)                                                                                 \
	/*                                                                                        \
	 * One flow. Its holder may look up the program's arena, allocate chunks and send frames, \
	 * so it comes before the locks for those. A second flow's lock may only be tried.        \
	 */                                                                                       \
	X(FLOW)                                                                                   \
	/*                                                                                        \
	 * The fast path's table of programs, and the reading of acceld's messages that change    \
	 * it. The first use of a new program's flow reads those.                                 \
	 */                                                                                       \
	X(PROGRAM_TABLE)                                                                          \
	/*                                                                                        \
	 * The holders of the last three take no other lock.                                      \
	 *                                                                                        \
	 * A program's free receive chunks.                                                       \
	 */                                                                                       \
	X(RX_ALLOCATOR)                                                                           \
	/* The producer's end of the ring of frames for acceld. */                                \
	X(EXCEPTION_RING)                                                                         \
	/* A transmit queue of the network device, when several cores share it. */                \
	X(TX_QUEUE)

enum lock_rank {
#define X(name) RANK_##name,
	LOCK_RANKS(X)
#undef X
};

/*
 * The locks that a thread holds. All zeros stands for none.
 *
 * A child of fork() inherits the record together with the locks, and a vfork child shares both with
 * its parent. A jump out of a signal handler releases no lock, so the record stays true then too.
 */
struct held_locks {
	uint32_t used; /* a bit for each entry */
	struct held_lock {
		const void *lock; /* NULL while the entry is being filled */
		enum lock_rank rank;
	} entries[32];
};

extern _Thread_local struct held_locks held_locks;

void lock_order_check(enum lock_rank rank, const char *function);
void lock_order_add(const void *lock, enum lock_rank rank);
void lock_order_remove(const void *lock);
void lock_order_require(const void *lock, const char *function);
void lock_order_require_rank(enum lock_rank rank, bool held, const char *function);

#ifndef LOCK_CHECKS
#define LOCK_CHECKS 0
#endif

/* Without the checks, @call is compiled, but neither evaluated nor linked. */
#define IF_LOCK_CHECKS(call) (LOCK_CHECKS ? (void)(call) : (void)0)

/* Asserts that the order lets this thread wait for a lock of @rank. */
#define assert_may_lock(rank) IF_LOCK_CHECKS(lock_order_check(rank, __func__))
/* Asserts that this thread holds a lock of @rank. */
#define assert_holds(rank) IF_LOCK_CHECKS(lock_order_require_rank(rank, true, __func__))
/* Asserts that this thread holds no lock of @rank. */
#define assert_lacks(rank) IF_LOCK_CHECKS(lock_order_require_rank(rank, false, __func__))
/* Asserts that this thread holds @lock itself, for the ranks that have many locks. */
#define assert_locked(lock) IF_LOCK_CHECKS(lock_order_require(lock, __func__))

/* For the code that implements a lock: this thread has just taken @lock. */
#define note_locked(lock, rank) IF_LOCK_CHECKS(lock_order_add(lock, rank))
/* For the same code: this thread is about to release @lock, which it must hold. */
#define note_unlocked(lock) IF_LOCK_CHECKS(lock_order_remove(lock))
/* Empties this thread's record, after the code that held the locks has died. */
#define forget_held_locks() IF_LOCK_CHECKS(held_locks = (struct held_locks){ 0 })

#endif
