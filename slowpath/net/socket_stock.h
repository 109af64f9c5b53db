/*
 * Makes the TCP sockets in which connections are rebuilt. For life, a socket has the cgroup of the
 * process that made it, and that process's user and group as the firewall sees them. So unless
 * those are acceld's own, a short-lived child that has them makes a batch of sockets.
 */
#ifndef ACCEL_SOCKET_STOCK_H
#define ACCEL_SOCKET_STOCK_H

#include "slowpath/tcp/snapshot.h"

#define STOCK_BATCHES 8
#define LARGEST_BATCH 64u

struct socket_batch {
	struct socket_origin origin;
	uint64_t expires_at;
	uint32_t size; /* how many were asked for */
	uint32_t count;
	int fds[LARGEST_BATCH];
};

/* Zero it to begin. */
struct socket_stock {
	uint64_t own_cgroup; /* acceld's, or 0 if that is not known */
	struct socket_batch batches[STOCK_BATCHES];
	/* Users whose children have lately kept acceld waiting. */
	struct slow_user {
		uid_t user;
		pid_t child;		/* one that was killed for that, until it has been reaped */
		uint64_t in_debt_until; /* 0 if the record is free */
	} slow[STOCK_BATCHES];
	int error; /* the last that was logged */
};

/*
 * Returns a new socket of @origin's family, user, group and cgroup, or -1. @cgroup is a descriptor
 * for that cgroup, or -1 to leave the socket in acceld's.
 */
int stock_take(struct socket_stock *stock, const struct socket_origin *origin, int cgroup);

/* Does now whatever would make the next stock_take() slow. Returns false if that has failed. */
bool stock_prepare(struct socket_stock *stock, const struct socket_origin *origin, int cgroup);

/* Closes the sockets that nobody has wanted for a while. Returns when to call it again. */
uint64_t stock_serve(struct socket_stock *stock, uint64_t now);

#endif
