/*
 * An epoll set is the kernel's, with a second half in the arena from its first accel socket on.
 *
 *  - Its ready list there is fed by a ready set, whose doorbell is a member of the kernel's set.
 *  - A connection is an item, and its placeholder socket stays out of the kernel's set.
 *  - A listener is in both halves. The kernel's entry carries a tag in place of the program's data,
 *    so that the two can be reported as one.
 *  - A fresh socket is in the kernel's half, and remembers where, to move when it opens.
 */
#ifndef ACCEL_SHIM_EPOLL_H
#define ACCEL_SHIM_EPOLL_H

#include <sys/epoll.h>

#include "shim/socket/sock.h"

struct epoll_set {
	struct file file;
	_Atomic uint32_t ready_set; /* 0 while it is all the kernel's */
	uint32_t serial;	    /* 0 once it is released */
	bool nested;
	bool has_member_sets;
	/* Unless this is NO_REASON, another process may wait on it that cannot see a second half.
	 */
	_Atomic enum reason kernel_reason;
	_Atomic uint32_t kernel_sleepers; /* threads that began to wait before it had a ready set */

	/* Hints on when to ask the kernel's half. Threads may race on them. */
	_Atomic bool accels_turn;
	_Atomic uint32_t activity_seen;
	_Atomic uint64_t kernel_asked_at, kernel_answered_at;
};

static inline struct epoll_set *as_set(struct file *file)
{
	return (struct epoll_set *)file;
}

/* A tag: a mark that no pointer or small number has, an endpoint (0: the doorbell), and a fd. */
#define TAG_MARK UINT64_C(0x5acce1b)
#define TAG_FD_BITS 20
#define TAG_ENDPOINT_BITS 17

_Static_assert(MAX_FDS >> TAG_FD_BITS == 1 && MAX_ENDPOINTS >> TAG_ENDPOINT_BITS == 1, "they fit");

static inline uint64_t make_tag(uint32_t endpoint, int fd)
{
	return (TAG_MARK << TAG_ENDPOINT_BITS | endpoint) << TAG_FD_BITS | (uint32_t)fd;
}

static inline bool is_tag(uint64_t data)
{
	return data >> (TAG_ENDPOINT_BITS + TAG_FD_BITS) == TAG_MARK;
}

/* Goes up when this process does something that may make a kernel descriptor ready. */
extern _Atomic uint32_t kernel_activity;

static inline void note_kernel_activity(void)
{
	if (session.arena)
		store_relaxed(&kernel_activity, load_relaxed(&kernel_activity) + 1);
}

/* set.c */

/*
 * Makes an object for @fd if it has none. Unless the caller has just created the set, and says so
 * in the object, it counts as another program's.
 */
struct epoll_set *epoll_set_for(int fd);
/* Gives it its second half, if it has none. Returns the ready set, or 0. */
uint32_t epoll_promote(struct epoll_set *set);
/* Completes the sets that got theirs while no acceld ran. */
void epoll_fit_doorbells(void);
/* The set that an item belongs to, if this process has it. */
struct epoll_set *epoll_set_of(const struct epitem *epitem);
/* Enters the doorbells that own_begin_move() has given new numbers into their sets again. */
void epoll_follow_doorbells(void);
/* The set @fd, if it is one, is about to reach another program. Its sockets go to the kernel. */
void epoll_escape(int fd, enum reason reason);
bool epoll_has_kernel_sleepers(uint32_t ready_set);
/* Says that @fd, if it is a set, is itself being waited on. Returns whether it has two halves. */
bool epoll_nest(int fd);
/* Makes @fd, if it is such a set, readable exactly if it has something to report. */
void epoll_refresh(int fd);
/* The same for all sets that are members of others. */
void epoll_refresh_members(void);
/* The set @member has been added to the set @fd. */
void epoll_note_member(int fd, int member);
/* Before a wait in the kernel: returns true if @fd has been given a second half instead. */
bool epoll_promote_for_members(int fd);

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
/* Adds an item, or changes the one that is there. */
int epitem_put(struct sock *sock, uint32_t ready_set, int fd, const struct epoll_event *event);
void epitem_remove(struct epitem *epitem);
void epitems_drop_all(struct endpoint *endpoint);
int epoll_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event);

/* registrations.c: a fresh socket's entries in the kernel's sets. */

int registrations_control(struct sock *sock, int set_fd, int op, int fd, struct epoll_event *event);
bool registrations_can_move(struct sock *sock);
/* Turns them into items, now that the socket has an endpoint. */
void registrations_move(struct sock *sock);
/* The reverse. They are remembered if it is to be @fresh again. */
void registrations_restore(struct sock *sock, bool fresh);
void registrations_drop(struct sock *sock);

/* scan.c */

/* What a scan has met besides events. */
struct scan_notes {
	bool followed; /* a hand-back, so the kernel's half may have more to report */
	bool unmapped; /* another process's socket, which stays listed since we cannot map it */
};

/* Reports up to @room ready items. With @events NULL it only forgets those that are not ready. */
int epoll_scan(uint32_t ready_set, struct epoll_event *events, int room, struct scan_notes *notes);
/*
 * Takes the tags out of what the kernel reported, and acts on them. Returns how many events remain.
 * If there was a tag, it lowers *@older to the number of events that came before the first.
 */
int epoll_absorb_tags(uint32_t ready_set, struct epoll_event *events, int count, int *older);
/* Leaves the doorbell ready for other sleepers, and for whoever polls the set. */
void epoll_pass_on(uint32_t ready_set);

/* epoll_wait.c. It is called from outside a call. */

typedef int kernel_wait_fn(int fd, struct epoll_event *events, int room,
			   const struct timespec *timeout, const sigset_t *mask);

/*
 * Returns the number of events or a negative errno. So does @kernel_wait, which serves a set that
 * is all the kernel's.
 */
int epoll_wait_mixed(int fd, struct epoll_event *events, int room, const struct timespec *timeout,
		     const sigset_t *mask, kernel_wait_fn *kernel_wait);

#endif
