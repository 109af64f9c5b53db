/* Connections to acceld's control socket. Nothing here takes a lock or changes the session. */
#ifndef ACCEL_SHIM_DIAL_H
#define ACCEL_SHIM_DIAL_H

#include "shim/daemon/session.h"

/* The kernel's overflow uid, which stands for any user that our user namespace does not map. */
#define UNMAPPED_USER 65534

/* Sends a request, with @fd unless that is -1. Returns 0 if there was a reply, whatever it says. */
int dial_exchange(int control, struct control_message *message, int fd, struct fd_list *received);
/* Reads the replies to all requests that have been sent. Returns 0 or a negative errno. */
int dial_discard_replies(int control);

/* These two connect and make a first request. They return the connection or a negative errno. */
int dial_daemon(struct control_message *message, struct fd_list *received);
int dial_to_rejoin(struct control_message *message, int arena_fd, struct fd_list *received);

/*
 * Only connects, and returns a non-blocking socket or a negative errno. Unless @daemons_user is
 * UNMAPPED_USER, it also tries the rejoin socket, which that user must own.
 */
int dial_without_waiting(uid_t daemons_user);

/* The same on a copy of @entry, a connection that CONTROL_SEPARATE has made. */
int dial_by_entry(int entry, struct control_message *message, struct fd_list *received);
/* Ends @control, and waits until acceld has released all that it stood for. */
void dial_hang_up(int control);

/* From now on, requests on @control wait for their reply for as long as acceld lives. */
void dial_clear_timeouts(int control);
/* The user that runs the other end of @control. */
uid_t dial_peer_user(int control);
/* Only sends a request, with @fd unless that is -1. Returns a negative errno on failure. */
ssize_t dial_send(int control, struct control_message *message, int fd);

#endif
