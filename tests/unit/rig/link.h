/* A wire between two hosts, whose faults follow from a seed. */
#ifndef RIG_LINK_H
#define RIG_LINK_H

#include "tests/unit/rig/host.h"

struct link_faults {
	uint32_t delay; /* one way */
	/* In percent of the frames. One that is reordered takes up to three times as long. */
	uint32_t loss, reordering, duplication, corruption;
};

struct link {
	struct host *hosts[2];
	struct link_faults faults;
	uint64_t seed;
	uint64_t now;	       /* since it was made; each host has its own clock */
	struct list frames[2]; /* on their way to each host, by arrival */
	uint64_t lost;
	bool traced; /* prints each segment; TRACE=1 in the environment sets it */
};

void link_init(struct link *link, struct host *a, struct host *b, uint64_t seed);
void link_free(struct link *link);

/*
 * Runs both hosts, moves on to the next arrival or deadline but by @limit at most, and runs them
 * again. Returns false, with no time passed, if there is neither and @limit is NEVER.
 */
bool link_step(struct link *link, uint64_t limit);

#endif
