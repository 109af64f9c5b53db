/*
 * Rebuilds connections in kernel sockets, with TCP_REPAIR. A socket that an unprivileged program
 * holds must never be given to these: see may_see_repair() in control/sockets.c.
 */
#ifndef ACCEL_REPAIR_H
#define ACCEL_REPAIR_H

#include "slowpath/net/netdev.h"
#include "slowpath/policy/fd_quota.h"

/* These serve struct stack_io. The sockets that are made here are charged to @quota. */
bool repair_rebuild(struct netdev *netdev, struct fd_quota *quota, struct snapshot *end);
void repair_bind(int socket, const struct tuple *tuple);
void repair_clear_error(int socket);
void repair_reset_on_close(int socket);
void repair_close(struct fd_quota *quota, int socket);

/* Ends the connection of any TCP socket with a reset, which frees its tuple. */
void repair_disconnect(int socket);

#endif
