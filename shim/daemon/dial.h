/*
 * Connections to acceld's control socket. Nothing here changes the session. The functions that can
 * wait are bounded by stall.h, need the process lock, and fail with -ETIMEDOUT.
 */
#ifndef ACCEL_SHIM_DIAL_H
#define ACCEL_SHIM_DIAL_H

#include "shim/daemon/session.h"

/* The kernel's overflow uid, which stands for any user that our user namespace does not map. */
#define UNMAPPED_USER 65534

/*
 * Connects, and returns the socket or a negative errno. Unless @daemons_user is UNMAPPED_USER, it
 * also tries the rejoin socket, which that user must own.
 */
int dial(uid_t daemons_user);
/* The same, but it does not wait for room in acceld's backlog, and needs no lock. */
int dial_without_waiting(uid_t daemons_user);

/* Sends a request, with @fd unless that is -1. It never waits, and may fail with -EAGAIN. */
ssize_t dial_send(int control, struct control_message *message, int fd);

enum patience {
	WAIT_BOUNDED,
	WAIT_UNBOUNDED, /* for as long as acceld lives */
};

/* As dial_send(), but waits for room. Returns 0 or a negative errno. */
int dial_ask(int control, struct control_message *message, int fd, enum patience patience);
/*
 * Reads the reply to the request in @message into its place, and drops those to earlier requests.
 * Returns 0 if there was a reply, whatever it says. After -ETIMEDOUT it can be called again.
 */
int dial_receive(int control, struct control_message *message, struct fd_list *received,
		 enum patience patience);
/* Does both, within the bound. */
int dial_exchange(int control, struct control_message *message, int fd, struct fd_list *received);

/* Ends @control, and waits until acceld has released all that it stood for. */
void dial_hang_up(int control);

/* The user that runs the other end of @control. */
uid_t dial_peer_user(int control);

#endif
