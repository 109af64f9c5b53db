/*
 * Proves that a socket is one end of a connection inside this host. Two such ends whose tuples
 * mirror each other are peers, since a namespace has only one unbound socket on each tuple. All of
 * the proof comes from the kernel, and nothing from the program.
 */
#ifndef ACCEL_PROOF_H
#define ACCEL_PROOF_H

#include "slowpath/net/netdev.h"

struct proven_end {
	struct tuple tuple;
	uint64_t cookie;
	uid_t owner; /* of the socket */
	enum role role;
};

enum proof {
	PROOF_HOLDS,
	PROOF_TOO_EARLY, /* the handshake is not over */
	PROOF_UNSUITABLE,
	PROOF_NOT_LOCAL,
};

/* @fd may be any descriptor. */
enum proof prove_end(struct netdev *netdev, int fd, struct proven_end *proven);

/* Whether that socket is still established on that tuple. */
bool proof_still_holds(struct netdev *netdev, const struct proven_end *proven);

#endif
