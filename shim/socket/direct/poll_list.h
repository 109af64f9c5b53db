/*
 * Direct connections in an epoll set.
 *
 * The kernel's set keeps the program's entry, and reports what comes through the kernel's socket. A
 * connection that holds a lease is also on the set's poll list, and each wait looks at its ring.
 *
 * Some programs call epoll_ctl() several times for each request. Such a call lifts a listed entry
 * out of the kernel's set, and further ones only change our copy. The kernel gets the entry back
 * when it comes off the list. Edge-triggered entries are never lifted, since putting one back makes
 * an edge.
 *
 * This header is only for poll_list.c and entry.c.
 */
#ifndef ACCEL_SHIM_DIRECT_POLL_LIST_H
#define ACCEL_SHIM_DIRECT_POLL_LIST_H

#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/epoll.h"

static inline struct epoll_set *set_of(struct poll_list *list)
{
	return container_of(list, struct epoll_set, poll_list);
}

static inline struct tracked *conn_of(struct epoll_entry *entry)
{
	return container_of(entry, struct tracked, entry);
}

static inline void list_lock(struct poll_list *list)
{
	mutex_lock(&list->lock, RANK_POLL_LIST);
}

static inline void list_unlock(struct poll_list *list)
{
	mutex_unlock(&list->lock);
}

/*
 * A lease runs from when the kernel's set was last asked. So an event in a ring is never much later
 * than one that waits in the kernel, and can be reported first.
 */
static inline uint64_t lease_end(struct poll_list *list)
{
	return load_relaxed(&set_of(list)->kernel_asked_at) + crowding_lease_time(&list->crowding);
}

static inline bool extend_lease(struct poll_list *list, struct tracked *conn, uint64_t now)
{
	return lease_extend(conn->direct->rings, now, lease_end(list),
			    crowding_lease_time(&list->crowding));
}

/* Whether a one-shot entry has fired is known only while it is lifted. */
static inline bool may_list(const struct epoll_entry *entry)
{
	return !(entry->event.events & EPOLLONESHOT) || entry->state != ENTRY_IN_KERNEL;
}

/* The rest need the list's lock. */

/* The list is a circle, and a new entry comes last. */
void poll_list_add(struct poll_list *list, struct epoll_entry *entry, uint64_t now);
void poll_list_remove(struct poll_list *list, struct epoll_entry *entry);
/* Puts a lifted entry back in the kernel's set. */
void entry_lower(struct poll_list *list, struct epoll_entry *entry);
/* Whether the ring has bytes that the entry is yet to report. */
bool entry_has_ring_event(struct epoll_entry *entry);
/* Ends the lease, and leaves the entry to the kernel, unless the ring has an event. */
void entry_retire(struct poll_list *list, struct epoll_entry *entry);
/*
 * A thread is using a listed connection while another sleeps on the set. It may take the very bytes
 * that were to end that sleep for all the rings, so each must have its own wake-up from now on.
 */
void poll_list_disturb_sleep(struct poll_list *list);

#endif
