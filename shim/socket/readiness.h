/* What poll would say of an endpoint. Blocking calls, poll, select and epoll all ask here. */
#ifndef ACCEL_SHIM_READINESS_H
#define ACCEL_SHIM_READINESS_H

#include <poll.h>

#include "shim/socket/sendq.h"

#define READABLE (POLLIN | POLLRDNORM)
#define WRITABLE (POLLOUT | POLLWRNORM)
#define ALWAYS_REPORTED (POLLERR | POLLHUP)

/* In place of all events: the caller must sock_follow(). */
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

/* That of another process's listener may be out of reach, and then looks empty. */
struct accept_queue *listener_queue(struct endpoint *endpoint);

/* A process that has lost acceld could not serve these. */
static inline uint32_t listener_queued(struct endpoint *endpoint)
{
	uint32_t consumed = load_acquire(&listener_queue(endpoint)->consumed);

	return session.lost ? 0 : load_acquire(&listener_queue(endpoint)->produced) - consumed;
}

static inline uint32_t listener_parked(struct endpoint *endpoint)
{
	uint32_t unparked = load_acquire(&listener_queue(endpoint)->unparked);

	return load_acquire(&listener_queue(endpoint)->parked) - unparked;
}

static inline uint32_t listener_waiting(struct endpoint *endpoint)
{
	return listener_queued(endpoint) + listener_parked(endpoint);
}

static inline uint32_t low_water(struct endpoint *endpoint)
{
	uint32_t mark = (uint32_t)endpoint_state(endpoint)->options.values[OPT_RCVLOWAT];

	/* As on Linux, a window that lack of memory has closed counts as having reached it. */
	return likely(mark <= 1) ? 1 : min_of(mark, within_buffer_cap(STREAM_MAX / 2) / 2);
}

/*
 * Whether a third of the send buffer is free, and the unsent bytes are under half of their limit.
 * If not, asks to be told when that is so.
 */
NOINLINE bool endpoint_has_space(struct endpoint *endpoint);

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

/* Of the events in @interest and ALWAYS_REPORTED, those that hold. It needs no lock. */
ALWAYS_INLINE uint32_t endpoint_events(struct endpoint *endpoint, uint32_t interest)
{
	/* Before the stream's end, which is final once a FIN shows here. */
	uint32_t status = load_acquire(&endpoint->status);
	uint32_t requests = load_relaxed(&endpoint->requests);

	return likely(endpoint_is_plain(status, requests))
		       ? stream_events(endpoint, interest)
		       : endpoint_unusual_events(endpoint, interest, status, requests);
}

/*
 * On Linux's loopback, what one end does has reached the other when the call returns, and programs
 * that talk to themselves rely on it. So before such a program looks at a socket, it waits briefly
 * for what is on its way there.
 */
void endpoint_await_peer(struct endpoint *endpoint);

static inline void endpoint_settle(struct endpoint *endpoint)
{
	if (unlikely(load_relaxed(&endpoint->peer)))
		endpoint_await_peer(endpoint);
}

/* For epoll, which does not know where to look: the endpoint that last acted on its peer. */
extern _Atomic uint32_t last_to_act;

static inline void sock_note_action(struct sock *sock)
{
	if (unlikely(load_relaxed(&sock->endpoint->peer)))
		store_relaxed(&last_to_act, sock->id);
}

void settle_last_action(void);

#endif
