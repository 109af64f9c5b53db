/*
 * Rebuilds connections in kernel sockets, with TCP_REPAIR. A socket that an unprivileged program
 * holds must never be given to these: see may_see_repair() in control/sockets.c.
 */
#ifndef ACCEL_REPAIR_H
#define ACCEL_REPAIR_H

#include "slowpath/tcp/stack.h"

/* These are members of struct stack_io. */
bool repair_rebuild(struct stack *stack, struct snapshot *ends, size_t count);
void repair_bind(int socket, const struct tuple *tuple);
void repair_clear_error(int socket);
void repair_reset_on_close(int socket);
void repair_close(struct stack *stack, int socket);

#endif
