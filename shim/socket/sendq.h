/* The producer's side of a send stream (common/abi/stream.h). */
#ifndef ACCEL_SHIM_SENDQ_H
#define ACCEL_SHIM_SENDQ_H

#include "shim/socket/sock.h"

/* Cuts the size of a buffer, in either direction, down to what the user's limit on memory leaves.
 */
static inline uint32_t within_buffer_cap(uint32_t size)
{
	return min_of(size, load_relaxed(&session.arena->advice.buffer_cap) ?: size);
}

/* How many bytes the socket may have queued. */
uint32_t sendq_limit(struct endpoint *endpoint);

/* TCP_NOTSENT_LOWAT, or else net.ipv4.tcp_notsent_lowat. 0 means that there is no such limit. */
static inline uint32_t sendq_notsent_lowat(struct endpoint *endpoint)
{
	return (uint32_t)endpoint_state(endpoint)->options.values[OPT_NOTSENT_LOWAT]
		       ?: load_relaxed(&session.arena->advice.notsent_lowat);
}

/*
 * How many queued bytes have never been sent. The fast path reports that only from the first call
 * on, and until its next visit all unacknowledged bytes count.
 */
NOINLINE uint32_t sendq_unsent(struct endpoint *endpoint);

/* Queues some of @from. Returns how much, 0 if the buffer is full, or -ENOBUFS with no chunk. */
ssize_t sendq_append(struct sock *sock, struct transfer *from);

/* Counts the buffer as full until it is empty. False if it is empty now. */
bool sendq_starve(struct endpoint *endpoint);

/* Queues up to SMALL_CHUNK bytes, but only into an empty queue. Returns whether it has. */
bool sendq_put_first(struct sock *sock, const void *bytes, uint32_t length);

/* Frees the chunks that the fast path has finished with. */
void sendq_trim(struct endpoint *endpoint);
/* Frees them all. No daemon will read them. */
void sendq_discard(struct endpoint *endpoint);

#endif
