/*
 * Descriptor handoff. A draining acceld sends kernel sockets down the control connection: one for
 * each connection, and for each listener a queue of the clients that waited to be accepted.
 */
#ifndef ACCEL_SHIM_FD_HANDOFF_H
#define ACCEL_SHIM_FD_HANDOFF_H

#include "shim/socket/sock.h"

/* Reads the handoffs and puts each socket in place. With @wait, reads until acceld hangs up. */
void fd_handoff_collect(int control, bool wait);
/* For a vfork child: puts one socket in place, and leaves all handoffs queued for the parent. */
bool fd_handoff_peek(int control, struct sock *sock);

/* Takes a client that waited in accel's queue. Returns its kernel socket or a negative errno. */
int fd_handoff_take_client(struct sock *listener, struct handoff *client);
/* Closes the listener's queues of handed-off clients, or with @only_empty just the empty ones. */
void fd_handoff_drop_clients(struct sock *listener, bool only_empty);
/*
 * Corrects each listener's count of handed-off clients, which makes it readable again. The count
 * can be too low, because a process that was not sent the queue finds no client and zeroes it.
 */
void fd_handoff_recount_clients(void);

#endif
