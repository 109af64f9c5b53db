/*
 * Rebuilds connections in kernel sockets, with TCP_REPAIR. Whoever holds a socket in repair mode
 * can bind any port and connect with any tuple, so these never put a program's socket into it.
 */
#ifndef ACCEL_REPAIR_H
#define ACCEL_REPAIR_H

#include "slowpath/net/netdev.h"
#include "slowpath/policy/fd_quota.h"

/* These serve struct stack_io. The sockets that are made here are charged to @quota. */
bool repair_rebuild(struct netdev *netdev, struct fd_quota *quota, struct snapshot *end);
void repair_clear_error(int socket);
void repair_reset_on_close(int socket);
void repair_close(struct fd_quota *quota, int socket);

/* Sets SO_KEEPALIVE and TCP_USER_TIMEOUT, which a muted socket does not have as its program set. */
void repair_restore_timers(int socket, const struct tcp_settings *settings);

#endif
