/*
 * How the fast path and a program take turns on a core that they share.
 *
 * Left alone, all requests in flight bunch into one convoy. The program gets them at once, its
 * replies leave at once, and each host idles while the other works. So when the fast path has had
 * time to spare, it tells the program of half the sockets only, and sends their replies before it
 * tells of the rest. After that it keeps the two halves even.
 */
#ifndef ACCEL_TURNS_H
#define ACCEL_TURNS_H

#include "common/base.h"

/* A yield that takes this long has run another task. So many quicker ones show that it has gone. */
#define SWITCH_TIME 2
#define QUICK_YIELDS 8

/* One more turn costs about half of this. */
#define SPARE_TIME 10
#define SMALLEST_TURN 4u

/* No more are received before a turn, so that the program finds their bytes in the cache. */
#define TURN_FRAMES 128u

/* A program that has just had its turn has nothing to do. So long, only the port is polled. */
#define KEEP_TIME 20

struct turns {
	uint32_t shared;    /* counts down with each quick yield */
	uint32_t last_size; /* sockets in the last turn */
	uint64_t began_at;  /* the last turn */
	uint64_t idle;	    /* since then */
	uint64_t keep_until;
	bool had_spare;
};

static inline void turns_yielded(struct turns *turns, uint64_t before, uint64_t after)
{
	turns->shared =
		after - before >= SWITCH_TIME ? QUICK_YIELDS : turns->shared - (turns->shared > 0);
}

/* Begins the program's turn. Returns how many of the @waiting sockets it gets. */
static inline uint32_t turns_begin(struct turns *turns, uint32_t waiting, uint64_t now)
{
	uint64_t busy = now - turns->began_at - turns->idle;
	bool spare = turns->idle > max_of(busy / 2, (uint64_t)SPARE_TIME);
	/* Once may have been a hiccup of the other host. */
	bool cut = spare && turns->had_spare;
	uint32_t size = (waiting + (cut ? 0 : turns->last_size) + 1) / 2;

	turns->had_spare = spare && !cut;
	turns->last_size = size + SMALLEST_TURN > waiting ? waiting : size;
	turns->began_at = now;
	turns->idle = 0;
	return turns->last_size;
}

#endif
