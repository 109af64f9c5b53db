/* The kernel sockets that a departing acceld leaves in the control connection
 * (common/abi/control.h).
 */
#ifndef ACCEL_SHIM_FD_HANDOFF_H
#define ACCEL_SHIM_FD_HANDOFF_H

#include "shim/socket/sock.h"

/* All need the process lock. */

/* Puts each socket in place. With @wait it goes on until acceld has hung up. */
void fd_handoff_collect(int control, bool wait);
/* For a vfork child: does so for one socket, and leaves the mail to the parent. */
bool fd_handoff_peek(int control, struct sock *sock);

/* Takes a client that waited in accel's queue. Returns its kernel socket or a negative errno. */
int fd_handoff_take_client(struct sock *listener, struct handoff *client);
/* Lets go of those, or with @only_spent of the queues that have run dry. */
void fd_handoff_drop_clients(struct sock *listener, bool only_spent);
/* Makes listeners readable again for which a process that lacks this mail has found no client. */
void fd_handoff_recount_clients(void);

#endif
