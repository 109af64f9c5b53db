/*
 * The send queue: the producer's side of a send stream (common/abi/stream.h). The socket is locked,
 * unless a comment says otherwise.
 */
#ifndef ACCEL_SHIM_SENDQ_H
#define ACCEL_SHIM_SENDQ_H

#include "shim/socket/sock.h"

/* Caps the size of a send or receive buffer at what the user's memory limit allows. */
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
 * Returns how many queued bytes have never been sent. The fast path tracks that only from the first
 * call on, so until it next serves the flow, all unacknowledged bytes count as unsent. Needs no
 * lock.
 */
NOINLINE uint32_t sendq_unsent(struct endpoint *endpoint);

/*
 * Queues some of @from. Returns how many bytes, 0 if the buffer is full, or -ENOBUFS if there is no
 * chunk.
 */
ssize_t sendq_append(struct sock *sock, struct transfer *from);

/*
 * For a socket that found no chunk and could not be handed back: treats its send buffer as full
 * until the peer has acknowledged everything. Returns false, and does nothing, if the buffer is
 * empty already. Needs no lock.
 */
bool sendq_starve(struct endpoint *endpoint);

/* Queues up to SMALL_CHUNK bytes, but only into an empty queue. Returns whether it has. */
bool sendq_put_first(struct sock *sock, const void *bytes, uint32_t length);

/* Frees the chunks that the fast path has finished with. */
void sendq_trim(struct endpoint *endpoint);
/* Frees all the chunks. Only for a chain that no daemon will read again. */
void sendq_discard(struct endpoint *endpoint);

#endif
