/*
 * An epoll set has two halves. The kernel's half is the real epoll file. accel's half lies in the
 * arena, and is made when the first accel socket is added: the set is "promoted".
 *
 * accel's half is a ready list (ready_list.h), fed by a ready set (ready_set.h). The ready set's
 * doorbell is a member of the kernel's half, so one sleep waits for both halves.
 *
 * A connection is an epitem in accel's half, and its placeholder socket stays out of the kernel's.
 *
 * A listener is in both halves. The kernel's entry carries a tag in place of the program's data, so
 * that the two entries can be reported as one.
 *
 * A fresh socket is in the kernel's half. It records its entries as registrations, which move to
 * accel's half when it opens.
 *
 * A direct connection needs no promotion (direct/poll_list.c). A wait looks at its
 * ring first, and at the two halves then.
 */
#ifndef ACCEL_SHIM_EPOLL_H
#define ACCEL_SHIM_EPOLL_H

#include <sys/epoll.h>

#include "shim/socket/direct/tracked.h"
#include "shim/socket/direct/waits.h"
#include "shim/socket/holders.h"
#include "shim/socket/sock.h"

struct epoll_set {
	struct file file;
	struct poll_list poll_list; /* its direct connections that hold a lease */
	_Atomic uint32_t ready_set; /* 0 until the set is promoted */
	/* Tells apart the uses of this memory; 0 once the set is released. */
	uint32_t serial;
	/* The set is itself waited on: by poll(), by select() or as a member of another set. */
	bool nested;
	bool has_member_sets;
	/*
	 * accel's half lies in an arena that this process has given up, and relatives still use.
	 * Until the process first uses the set, its listeners keep their entries as registrations.
	 */
	bool is_left_behind;
	/*
	 * Why the set must stay wholly in the kernel, or NO_REASON. Another program may wait on
	 * such a set, and could not see accel's half.
	 */
	_Atomic enum reason kernel_reason;
	/* Who holds a set that was forked before its promotion, which waits for the others. */
	struct holders *holders;
	_Atomic uint32_t kernel_sleepers; /* threads that began to wait before the promotion */

	/* The rest are hints on when to ask the kernel's half. Threads may race on them. */
	_Atomic bool accel_goes_first;	/* the kernel's events filled the last wait's array */
	_Atomic uint32_t activity_seen; /* kernel_activity when the kernel was last asked */
	_Atomic uint64_t kernel_asked_at, kernel_answered_at;
};

static inline struct epoll_set *as_set(struct file *file)
{
	return (struct epoll_set *)file;
}

/*
 * A tag is the epoll data of an entry that the shim has put in the kernel's half. From the top it
 * holds a magic number that no pointer or small integer has, an endpoint (0 for the doorbell), and
 * a descriptor.
 */
#define TAG_MAGIC UINT64_C(0x5acce1b)
#define TAG_FD_BITS 20
#define TAG_ENDPOINT_BITS 17

_Static_assert(MAX_FDS >> TAG_FD_BITS == 1 && MAX_ENDPOINTS >> TAG_ENDPOINT_BITS == 1, "they fit");

static inline uint64_t make_tag(uint32_t endpoint, int fd)
{
	return (TAG_MAGIC << TAG_ENDPOINT_BITS | endpoint) << TAG_FD_BITS | (uint32_t)fd;
}

static inline bool is_tag(uint64_t data)
{
	return data >> (TAG_ENDPOINT_BITS + TAG_FD_BITS) == TAG_MAGIC;
}

/* Goes up when this process does something that may make a kernel descriptor ready. */
extern _Atomic uint32_t kernel_activity;

/* Whether some waits do without asking the kernel, so that this must be kept up. */
static inline bool kernel_activity_matters(void)
{
	return session.arena || load_relaxed(&direct_count);
}

static inline void note_kernel_activity(void)
{
	if (kernel_activity_matters())
		store_relaxed(&kernel_activity, load_relaxed(&kernel_activity) + 1);
}

/* set.c */

/*
 * Returns the object for the set @fd, and makes one if there is none; NULL if it cannot. A new
 * object counts as another program's set, so a caller that has just created the set resets
 * `kernel_reason`.
 */
struct epoll_set *epoll_set_for(int fd);
/* Gives the set accel's half if it has none. Returns its ready set, or 0 if it can have none. */
uint32_t epoll_promote(struct epoll_set *set);
/* Whether nothing but a shortage or a missing arena would prevent that. */
bool epoll_may_promote(struct epoll_set *set);
/* Keeps each set that is not promoted in the kernel, for as long as another process holds it. */
void epoll_before_fork(void);
/* Adds the doorbells to the sets that were promoted while no acceld ran. */
void epoll_fit_doorbells(void);
/* Returns the set that an epitem belongs to, or NULL if this process does not have that set. */
struct epoll_set *epoll_set_of(const struct epitem *epitem);
/*
 * Adds each doorbell that own_begin_move() has renumbered to its set again, under the new number.
 */
void epoll_follow_doorbells(void);
/* If @fd is a set, moves its sockets to the kernel. The set is about to reach another program. */
void epoll_escape(int fd, enum reason reason);
/* Whether a thread that began to wait before the set's promotion still sleeps in the kernel. */
bool epoll_has_kernel_sleepers(uint32_t ready_set);
/* If @fd is a set, records that it is itself waited on. Returns whether it has two halves. */
bool epoll_nest(int fd);
/* If @fd is a set with two halves, makes it readable exactly if it has an event to report. */
void epoll_refresh(int fd);
/* Does what epoll_refresh() does for all nested sets, if any set is a member of another. */
void epoll_refresh_members(void);
/* Records that the set @member has been added to the set @fd. */
void epoll_note_member(int fd, int member);
/*
 * Promotes the set @fd if other sets are members of it. Call it before a wait in the kernel.
 * Returns true if it has promoted the set, and the wait must then use both halves.
 */
bool epoll_promote_for_members(int fd);

/*
 * These two take all sets out of the arena, in a process with one thread. In between, the caller
 * takes its sockets out.
 */
void epoll_mark_shared_sets(void);
void epoll_demote_all(void);
/*
 * Keeps the doorbell from making the kernel's half of @set ready for ever, as we stop draining it.
 */
void epoll_quiet_doorbell(struct epoll_set *set);

/* epitems.c */

#define for_each_epitem(epitem, endpoint)                                           \
	for (struct epitem *epitem = &endpoint_state(endpoint)->epitem; epitem;     \
	     (epitem) = load_relaxed(&(epitem)->next)                               \
				? &shared()->epitems[load_relaxed(&(epitem)->next)] \
				: NULL)

static inline bool epitem_is_in(const struct epitem *epitem, uint32_t ready_set)
{
	return epitem->state != EPITEM_UNUSED && epitem->ready_set == ready_set &&
	       epitem->set_generation == load_relaxed(&shared()->ready_sets[ready_set].generation);
}

struct epitem *epitem_find(struct endpoint *endpoint, uint32_t ready_set, int fd);
/* Adds an epitem, or changes the one that is there. Returns 0 or -ENOSPC. */
int epitem_put(struct sock *sock, uint32_t ready_set, int fd, const struct epoll_event *event);
void epitem_remove(struct epitem *epitem);
void epitems_drop_all(struct endpoint *endpoint);
/* epoll_ctl() where @fd is a socket that the shim knows. */
int epoll_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event);

/* registrations.c: a fresh socket's entries in the kernel's sets. */

/* epoll_ctl() for a fresh socket: makes the call in the kernel, and records the entry. */
int registrations_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event);
/* Promotes the sets that the socket is in. Returns false if an entry cannot become an epitem. */
bool registrations_can_move(struct sock *sock);
/* Turns the registrations into epitems, now that the socket has an endpoint. */
void registrations_move(struct sock *sock);
/*
 * Moves the socket's epitems back into the kernel's halves. If the socket is to be @fresh again,
 * they are also recorded as registrations.
 */
void registrations_restore(struct sock *sock, bool fresh);
/* The process now uses @set, which was left behind. Gives the socket's entries to the kernel. */
void registrations_reclaim(struct sock *sock, struct epoll_set *set);
/* Records an entry that the kernel's half of @set has. Without memory it sets `kernel_reason`. */
void registrations_add(struct sock *sock, struct epoll_set *set, int fd,
		       const struct epoll_event *event);
void registrations_drop(struct sock *sock);

typedef void registration_fn(void *context, struct epoll_set *set, int fd,
			     const struct epoll_event *event);

/* Calls @each for the socket's entries in the sets that are still open. */
void registrations_list(struct sock *sock, registration_fn *each, void *context);

/* scan.c */

/* What a scan has met besides events. */
struct scan_notes {
	bool followed_hand_back; /* it followed a hand-back, so the kernel's half may have more
				    events */
	bool unmapped;		 /* another process's socket stays listed, since we cannot map it */
};

/*
 * Reports up to @room ready epitems, and returns how many. With @events NULL it reports nothing,
 * and only takes the endpoints that are not ready off the ready list.
 */
int epoll_scan(uint32_t ready_set, struct epoll_event *events, int room, struct scan_notes *notes);
/*
 * Removes the tagged events from what the kernel reported: it drains the doorbell, and passes a
 * listener's events to its epitem. Returns how many events remain. If there was a tag, lowers
 * *@older to the number of events that came before the first.
 */
int epoll_absorb_tags(uint32_t ready_set, struct epoll_event *events, int count, int *older);
/*
 * Arms the doorbell for the set's other sleepers and for whoever polls the set, and rings it if
 * events are pending. A thread calls this when it stops waiting on the set.
 */
void epoll_pass_on(uint32_t ready_set);

/* epoll_wait.c. It is called from outside a call. */

typedef int kernel_wait_fn(int fd, struct epoll_event *events, int room,
			   const struct timespec *timeout, const sigset_t *mask);

/*
 * epoll_wait() over both halves. Returns the number of events or a negative errno. So does
 * @kernel_wait, which is called for a set that has only the kernel's half.
 */
int epoll_wait_mixed(int fd, struct epoll_event *events, int room, const struct timespec *timeout,
		     const sigset_t *mask, kernel_wait_fn *kernel_wait);

#endif
