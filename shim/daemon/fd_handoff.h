/* The kernel sockets that a departing acceld leaves in the control connection
 * (common/abi/control.h).
 */
#ifndef ACCEL_SHIM_FD_HANDOFF_H
#define ACCEL_SHIM_FD_HANDOFF_H

#include "shim/socket/sock.h"

/* All need the process lock. */

/* Puts each socket in place. With @wait it goes on until acceld has hung up. */
void mail_collect(int control, bool wait);
/* For a vfork child: does so for one socket, and leaves the mail to the parent. */
bool mail_peek(int control, struct sock *sock);

/* Takes a client that waited in accel's queue. Returns its kernel socket or a negative errno. */
int mail_take_client(struct sock *listener, struct parcel *client);
/* Lets go of those, or with @only_spent of the queues that have run dry. */
void mail_drop_clients(struct sock *listener, bool only_spent);
/* Makes listeners readable again for which a process that lacks this mail has found no client. */
void mail_recount_clients(void);

#endif
