/*
 * What each user and process has of the things that acceld can run out of. A user other than root
 * gets no more once it has three times what is left, so there is always some for the next.
 *
 * Each thing is a descriptor of acceld's, and is charged and released by its number.
 */
#ifndef ACCEL_FD_QUOTA_H
#define ACCEL_FD_QUOTA_H

#include <sys/types.h>

#include "common/base/base.h"

/* A process needs one, and one more for each child that has not run yet. */
#define CONNECTIONS_PER_PROCESS 256u

enum share_kind {
	SHARE_CONNECTION, /* to the control socket */
	SHARE_PROGRAM,	  /* by its arena. It stands for the program's doorbell too. */
	SHARE_DOORBELL,	  /* of a channel */
	SHARE_SOCKET,	  /* a stand-in that has a port, or one that waits to be collected */
	SHARE_POOL_FILE,
	SHARE_KINDS
};

/* Counts a refusal. @process is 0 if it is not known, and for any kind but a connection. */
bool shares_allow(enum share_kind kind, uid_t user, pid_t process);

/* Replaces any charge that @fd has. */
void shares_charge(int fd, enum share_kind kind, uid_t user, pid_t process);
/* @fd need not have been charged, and may be -1. */
void shares_release(int fd);

#endif
