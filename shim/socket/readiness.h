/* The poll events of an endpoint. Blocking calls, poll, select and epoll all get them here. */
#ifndef ACCEL_SHIM_READINESS_H
#define ACCEL_SHIM_READINESS_H

#include <poll.h>

#include "shim/socket/sendq.h"

#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM)
#define ALWAYS_REPORTED (POLLERR | POLLHUP)

/* Returned in place of any events during a hand-back. The caller must call sock_follow(). */
#define EVENT_MOVING (1u << 16)

static inline uint32_t endpoint_unread(struct endpoint *endpoint)
{
	/* In this order the difference cannot be negative. */
	uint32_t consumed = load_acquire(&endpoint->rx_consumed);

	return load_acquire(&endpoint->rx.written) - consumed;
}

static inline uint32_t endpoint_unacknowledged(struct endpoint *endpoint)
{
	uint32_t consumed = load_acquire(&endpoint->tx_consumed);

	return load_acquire(&endpoint->tx.written) - consumed;
}

/*
 * Returns a listener's accept queue. If the listener is another process's, this one may be unable
 * to map the queue, and gets an empty one.
 */
struct accept_queue *listener_queue(struct endpoint *endpoint);

/*
 * How many clients are in accel's accept queue. A process that has lost acceld could not serve
 * them, and so sees none.
 */
static inline uint32_t listener_queued(struct endpoint *endpoint)
{
	uint32_t consumed = load_acquire(&listener_queue(endpoint)->consumed);

	return session.lost ? 0 : load_acquire(&listener_queue(endpoint)->produced) - consumed;
}

/*
 * How many clients a draining acceld has left in kernel sockets for this listener (fd_handoff.h).
 */
static inline uint32_t listener_parked(struct endpoint *endpoint)
{
	uint32_t unparked = load_acquire(&listener_queue(endpoint)->unparked);

	return load_acquire(&listener_queue(endpoint)->parked) - unparked;
}

/*
 * How many clients wait in acceld, because other arenas have this listener too. None can be had
 * from a stalled acceld.
 */
static inline uint32_t listener_pending(struct endpoint *endpoint)
{
	uint32_t pending = session.lost ? 0 : load_acquire(&listener_queue(endpoint)->pending);

	return pending && session.is_behind && daemon_is_stalled() ? 0 : pending;
}

static inline uint32_t listener_waiting(struct endpoint *endpoint)
{
	return listener_queued(endpoint) + listener_pending(endpoint) + listener_parked(endpoint);
}

/* How many unread bytes make the socket readable: SO_RCVLOWAT, within limits. */
static inline uint32_t low_water(struct endpoint *endpoint)
{
	uint32_t mark = (uint32_t)endpoint_state(endpoint)->options.values[OPT_RCVLOWAT];

	/* As on Linux, the socket is also readable once lack of memory closes its window. */
	return likely(mark <= 1) ? 1 : min_of(mark, within_buffer_cap(STREAM_MAX / 2) / 2);
}

/*
 * Whether the socket is writable: a third of the send buffer is free, and the unsent bytes are
 * under half of TCP_NOTSENT_LOWAT. If not, asks the fast path for an event when it becomes so.
 */
NOINLINE bool endpoint_has_space(struct endpoint *endpoint);

/*
 * endpoint_events() for a listener, or a connection that is opening, closing or being handed back.
 */
NOINLINE uint32_t endpoint_unusual_events(struct endpoint *endpoint, uint32_t interest,
					  uint32_t status, uint32_t requests);

ALWAYS_INLINE uint32_t stream_events(struct endpoint *endpoint, uint32_t interest)
{
	uint32_t events = endpoint_unread(endpoint) >= low_water(endpoint) ? READABLE : 0;

	if (interest & WRITABLE &&
	    (!endpoint_unacknowledged(endpoint) || endpoint_has_space(endpoint)))
		events |= WRITABLE;
	return events & interest;
}

/* Returns those events of @interest and ALWAYS_REPORTED that hold now. Needs no lock. */
ALWAYS_INLINE uint32_t endpoint_events(struct endpoint *endpoint, uint32_t interest)
{
	/* Read the status before rx.written, which is final once the status shows a FIN. */
	uint32_t status = load_acquire(&endpoint->status);
	uint32_t requests = load_relaxed(&endpoint->requests);

	return likely(endpoint_is_plain(status, requests))
		       ? stream_events(endpoint, interest)
		       : endpoint_unusual_events(endpoint, interest, status, requests);
}

#endif
