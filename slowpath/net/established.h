/*
 * Reads the connection of a program's established socket, for a takeover. All of it comes from the
 * kernel, and nothing from the program.
 */
#ifndef ACCEL_NET_ESTABLISHED_H
#define ACCEL_NET_ESTABLISHED_H

#include "slowpath/net/netns.h"

/* The most unread bytes that a takeover carries over. */
#define MOST_UNREAD (256 * KIB)

struct established {
	struct socket_id id;
	struct socket_origin origin;
	uint8_t tos;
	uint32_t history;     /* bits of enum history */
	bool role_is_guessed; /* origin.outgoing may be wrong */
	bool is_idle;	      /* when established_examine() looked */
};

/* For a TCP socket in any state. It fills in all but `outgoing` and `cgroup`. */
bool established_read_origin(int fd, struct socket_origin *origin, struct stat *status);

/*
 * The first step, which is enough to look up the route. Returns false unless @fd is a TCP socket in
 * @netns that has a peer, or has had one.
 */
bool established_identify(const struct netns *netns, int fd, struct established *socket);

enum fitness {
	FIT,
	UNFIT_YET,   /* the handshake is not over */
	UNFIT_ENDED, /* at least one direction has been shut down */
	UNFIT,	     /* it has an option that accel cannot honour */
};

/* The second step. */
enum fitness established_examine(struct netns *netns, int fd, struct established *socket);

/*
 * The last step, once the socket is muted. Returns 0, -EBUSY if the connection was not idle, or
 * CONTROL_USE_KERNEL. state->unread is valid until the next call.
 */
int established_read(struct netns *netns, int fd, const struct established *socket,
		     const struct sysctls *sysctls, struct kernel_tcp *state);

/* Frees the tuple of a muted socket. The peer hears nothing of it. */
void established_disconnect(struct netns *netns, int fd);

#endif
