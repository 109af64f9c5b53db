/*
 * The ready list of an epoll set: the endpoints that a wait has yet to look at, oldest first.
 *
 * It works as Linux's does. An endpoint joins at the end when it changes, unless it is listed
 * already, and again after a level-triggered report. The daemons only record changes in the set's
 * ready set, and each scan begins by moving those to this list. The ready set's lock covers the
 * list.
 */
#ifndef ACCEL_SHIM_READY_LIST_H
#define ACCEL_SHIM_READY_LIST_H

#include "shim/socket/wait/ready_set.h"

/* Returns the endpoint at @position in the queue, or 0 if that entry has been withdrawn. */
static inline uint32_t ready_at(const struct ready_list *list, uint32_t position)
{
	return list->queue[position % READY_MAX] % MAX_ENDPOINTS;
}

static inline struct ready_list *ready_list_of(uint32_t ready_set)
{
	return &shared()->ready_lists[ready_set];
}

/*
 * Whether a scan might find something. Needs no lock. It is also true while another thread scans,
 * since the endpoint that a scan is looking at is in neither the ready set nor the list.
 */
bool ready_list_is_pending(uint32_t ready_set);

/* Locks the list, and moves the ready set's changes into it. */
void ready_list_begin(uint32_t ready_set);
void ready_list_end(uint32_t ready_set);

/* Takes the first entry, which may be 0, from a queue that is not empty. */
uint32_t ready_list_pop(struct ready_list *list);
/* Lists the endpoint that has just been taken again, for the next scan. */
void ready_list_requeue(uint32_t ready_set, uint32_t id);
/*
 * Fills an empty queue from the overflow: the endpoints that found the queue full. Returns whether
 * there were any.
 */
bool ready_list_refill(struct ready_list *list);

/*
 * Makes the endpoint lose its place in the list, as an entry that is removed from a set does on
 * Linux. Takes no lock. It discards a pending change, so the caller must then check the endpoint's
 * events itself.
 */
void ready_list_withdraw(uint32_t ready_set, uint32_t id);

#endif
