/*
 * Direct connections in poll(), select() and epoll. A wait polls their rings for a while. Before it
 * sleeps it ends their leases, and from then on their kernel sockets have every event.
 */
#ifndef ACCEL_SHIM_DIRECT_WAITS_H
#define ACCEL_SHIM_DIRECT_WAITS_H

#include <sys/epoll.h>

#include "common/abi/reasons.h"
#include "shim/files/table.h"
#include "shim/runtime/cleanup.h"
#include "shim/runtime/mutex.h"

/*
 * While rings or the fast path keep the program busy, the kernel is asked every so many
 * microseconds.
 */
#define KERNEL_INTERVAL 100

/* How long a lease lasts, in microseconds. Events that lie further apart keep their order. */
#define LEASE_TIME 500
/* The same for a crowded reader. It covers a long batch of events, or another task's time slice. */
#define CROWDED_LEASE_TIME (20 * MILLISECOND)

/*
 * lease.c. A reader is crowded while it gets thousands of events a second, from many connections.
 * It then gives up the exact order of events for long leases, and for one wake-up for all its
 * rings.
 */
struct crowding {
	_Atomic uint64_t since;
	_Atomic uint32_t events, most_connections; /* since then */
	_Atomic bool is_crowded;
};

/* Notes a wait that has returned @events, with @connections active. Threads may race here. */
void crowding_note(struct crowding *crowding, uint32_t events, uint32_t connections, uint64_t now);

static inline uint32_t crowding_lease_time(struct crowding *crowding)
{
	return load_relaxed(&crowding->is_crowded) ? CROWDED_LEASE_TIME : LEASE_TIME;
}

/* events.c: poll() and select(). All but the first are called inside a call. */

struct tracked;

/*
 * Notes that a wait names @fd. Returns whether that is a connection with rings, or one that has
 * just moved to the fast path. If not, it will not move there before tracked_poll_ends().
 */
bool tracked_is_polled(int fd);

/* One poll() or select() of the program. It also ends if the thread is cancelled or jumps out. */
struct poll_call {
	struct _pthread_cleanup_buffer cleanup;
	uint64_t outer_ticket; /* of a call that a signal handler has interrupted */
};

void tracked_poll_begins(struct poll_call *call);
/* Takes the call's result, and returns it. */
long tracked_poll_ends(struct poll_call *call, long result);

/* One entry of a poll() that is a direct connection. It starts zeroed. */
struct polled_direct {
	struct tracked *conn; /* with a reference; or NULL */
	uint32_t events;      /* as far as they are known without asking the kernel */
	bool must_retry;      /* the descriptor has changed under polled_begin() */
	bool sleeps;	      /* it is counted among the connection's sleeping pollers */
};

/*
 * Begins the wait for @fd. Returns false if that has no rings. polled_end() may follow either way.
 */
bool polled_begin(struct polled_direct *polled, int fd);
/* Looks at the rings, and sets `events`. Returns false if the kernel must be asked as well. */
bool polled_look(struct polled_direct *polled, int fd, uint32_t interest, uint64_t now);
/* Takes what the kernel has then reported for @interest, and returns all the events. */
uint32_t polled_merge(struct polled_direct *polled, int fd, uint32_t interest, uint32_t kernels,
		      uint64_t now);
/* Ends the lease until polled_end(). Returns false if the ring has become readable. */
bool polled_before_sleep(struct polled_direct *polled, uint32_t interest, uint32_t name);
/* Returns the @name for those calls. */
uint32_t polled_sleep_name(void);
/* The wait has returned @events, and has had @connections that are direct. */
void polled_note_result(int events, uint32_t connections, uint64_t now);
void polled_end(struct polled_direct *polled);

/* poll_list.c: epoll */

/*
 * The direct connections of one epoll set that have lately been active, whose rings a wait polls.
 * All others are left to the kernel's set, so a wait costs nothing for them.
 *
 * A connection's entry may outlive the set. So the memory is never unmapped, the lock is never
 * cleared, and `serial` tells one set from the next.
 */
struct poll_list {
	struct mutex lock;
	uint32_t serial; /* 0 once the set has been closed */
	struct epoll_entry *first;
	_Atomic uint32_t length;
	_Atomic uint32_t sleepers; /* threads that rely on the kernel's set to wake them */
	struct crowding crowding;
	uint32_t sleep; /* the name of its last sleep, if the listed rings were given that; or 0 */
	_Atomic bool is_waited_for; /* by a hooked call */
	/* Another process may wait on the set, so the kernel must have every entry. */
	bool is_forked;
	/*
	 * See poll_list_escape(). The maker of a set clears it, since an unknown set may be
	 * anywhere.
	 */
	bool has_escaped;
	_Atomic bool is_inherited;	/* by this process, which has yet to wait on it */
	_Atomic bool kernel_goes_first; /* the rings' events filled the last wait's array */
};

void poll_list_open(struct poll_list *list, uint32_t serial);
void poll_list_close(struct poll_list *list);
/* These two need the process lock. */
void poll_list_before_fork(struct poll_list *list);
void poll_list_after_fork_in_child(struct poll_list *list);
/* Hands the set's connections back, since it is about to be waited on past its list. */
void poll_list_escape(struct poll_list *list, enum reason reason);

/* Call this at the start of each wait, from outside a call. */
void poll_list_note_wait(struct poll_list *list);

static inline bool poll_list_is_empty(struct poll_list *list)
{
	return !atomic_load(&list->length);
}

/*
 * Reports up to @room events of the listed connections, and returns how many. Sets *@ask_kernel if
 * the kernel's set has news too.
 */
int poll_list_scan(struct poll_list *list, struct epoll_event *events, int room, uint64_t now,
		   bool *ask_kernel);
/*
 * @events holds @count events from poll_list_scan(), and then @more from elsewhere. Joins those
 * that are one connection's, and returns how many are left in all.
 */
int poll_list_merge(struct epoll_event *events, int count, int more);
/*
 * Gives the kernel every entry, so that its set reports a death too. The leases go on. Returns
 * whether any was lifted.
 */
bool poll_list_lower_entries(struct poll_list *list);

/*
 * A thread calls these two around a sleep. The first ends every lease. It returns false, and the
 * second must not follow, if a ring has an event.
 */
bool poll_list_begin_sleep(struct poll_list *list);

void poll_list_end_sleep(struct poll_list *list);
/* A wait has taken events from the kernel's set, which may have been another thread's wake-up. */
void poll_list_note_kernel_events(struct poll_list *list);
/* A wait has returned @events. */
void poll_list_note_result(struct poll_list *list, int events, uint64_t now);

/*
 * entry.c: epoll_ctl(), called from outside a call. Returns USE_KERNEL unless @fd is a tracked
 * connection.
 */
int tracked_epoll_control(int set_fd, int op, int fd, struct epoll_event *event);

#endif
