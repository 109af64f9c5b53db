/*
 * Sockets of programs that keep the rules. Every byte is checked that such a socket reads, that is
 * sent on the wire for it, or that a hand-back gives to the kernel.
 */
#ifndef FUZZ_HONEST_H
#define FUZZ_HONEST_H

#include "tests/fuzz/harness/world.h"

struct honest {
	struct sock *sock;
	struct tuple tuple;
	bool trusts_peer; /* the other end sends the rig's pattern */
	bool started, shut, closed;
	uint32_t first_seq; /* once started */
};

void honest_forget_all(void);
/* Starts checking @sock. Returns NULL if @sock is NULL. */
struct honest *honest_track(struct sock *sock);
/* Whether the socket has connected, and is neither closed nor handed back. @honest may be NULL. */
bool honest_is_usable(struct honest *honest);

/* These two do nothing unless the socket is usable. */
void honest_write(struct honest *honest, uint32_t length);
void honest_read(struct honest *honest, uint32_t limit);

void honest_check_sent(const struct segment *sent);
void honest_check_snapshot(const struct snapshot *end);

#endif
