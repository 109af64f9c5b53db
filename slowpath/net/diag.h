/*
 * Asks the kernel who has a port or a tuple now. A program can close or change a socket the moment
 * after it has shown it, and the kernel shares ports among sockets that we are never shown.
 */
#ifndef ACCEL_DIAG_H
#define ACCEL_DIAG_H

#include "slowpath/tcp/stack.h"

/* Warns if the kernel cannot tell. The shown sockets are then all that we go by. */
void diag_init(void);

/* Whether a kernel socket, other than one in TIME_WAIT, is connected with @tuple. */
bool diag_has_connection(const struct tuple *tuple);

/*
 * Removes the kernel's TIME_WAIT entry for @tuple. Returns false if there is none, or if the kernel
 * was built without CONFIG_INET_DIAG_DESTROY.
 */
bool diag_end_time_wait(const struct tuple *tuple);

/* For struct stack_io. */
bool diag_kernel_agrees(struct stack *stack, const struct listen_key *key,
			const struct address *address);

#endif
