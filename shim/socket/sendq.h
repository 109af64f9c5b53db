/* The producer's side of a send stream (common/stream.h). The socket is locked. */
#ifndef ACCEL_SHIM_SENDQ_H
#define ACCEL_SHIM_SENDQ_H

#include "shim/socket/sock.h"

/* Linux's smallest SO_SNDBUF. With no more than half of it queued, there is always room. */
#define SMALLEST_SEND_BUFFER 4608u

/* How many bytes the socket may have queued. It needs no lock. */
uint32_t sendq_limit(struct sock_state *state);

/* Queues some of @from. Returns how much, which is 0 if the buffer is full, or -ENOBUFS. */
ssize_t sendq_append(struct sock *sock, struct transfer *from);

/* Frees the chunks that the fast path has finished with. */
void sendq_trim(struct endpoint *endpoint);

#endif
