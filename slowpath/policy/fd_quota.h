/*
 * Quotas on acceld's descriptors, for each user and process. A user other than root gets no more
 * once it holds three times what is still free, so some are always left for the next user. Each
 * descriptor is charged and released by its number.
 */
#ifndef ACCEL_FD_QUOTA_H
#define ACCEL_FD_QUOTA_H

#include <sys/types.h>

#include "common/daemons/counters.h"
#include "slowpath/util/list.h"

/* A process needs one, and one more for each child that has not run yet. */
#define CONNECTIONS_PER_PROCESS 256u

enum fd_quota_kind {
	FD_QUOTA_CONNECTION, /* to the control socket */
	FD_QUOTA_PROGRAM,    /* a program's arena, and with it the fast path's doorbell */
	FD_QUOTA_DOORBELL,   /* of a ready set */
	FD_QUOTA_SOCKET, /* a placeholder socket that has a port, or one that waits to be collected
			  */
	FD_QUOTA_POOL_FILE,
	FD_QUOTA_KINDS
};

struct fd_quota {
	uint32_t descriptor_limit; /* how many descriptors acceld can use for its clients */
	struct stats *stats;
	uint32_t held[FD_QUOTA_KINDS]; /* by all users together */
	struct list holdings;	       /* one for each user who holds anything */
	struct fd_charge *charges;     /* indexed by descriptor */
	size_t charge_count;
};

void fd_quota_init(struct fd_quota *quota, uint32_t descriptor_limit, struct stats *stats);

/*
 * Whether @user may have one more of @kind. It counts a refusal. @process is 0 if it is not known,
 * and for any kind but a connection.
 */
bool fd_quota_allows(struct fd_quota *quota, enum fd_quota_kind kind, uid_t user, pid_t process);

/*
 * Whether acceld may keep the socket @fd, and make another, for a connection of @user. The last
 * eighth of its descriptors is for programs and their doorbells. A refusal is not counted.
 */
bool fd_quota_has_room_for_socket(struct fd_quota *quota, uid_t user, int fd);

/* Replaces any charge that @fd has. */
void fd_quota_charge(struct fd_quota *quota, int fd, enum fd_quota_kind kind, uid_t user,
		     pid_t process);
/* @fd need not have been charged, and may be -1. */
void fd_quota_release(struct fd_quota *quota, int fd);

#endif
