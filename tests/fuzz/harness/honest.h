/*
 * Sockets of programs that keep the rules. Every byte that one reads, that leaves the port for it,
 * or that the kernel is handed for it, is checked.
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
/* Returns NULL if @sock is. */
struct honest *honest_adopt(struct sock *sock);
/* Whether it has been connected, and is still the program's and accel's. @honest may be NULL. */
bool honest_is_usable(struct honest *honest);

/* These do nothing unless it is usable. */
void honest_write(struct honest *honest, uint32_t length);
void honest_read(struct honest *honest, uint32_t limit);

void honest_check_sent(const struct segment *sent);
void honest_check_snapshot(const struct snapshot *end);

#endif
