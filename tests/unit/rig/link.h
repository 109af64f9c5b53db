/*
 * Hosts joined by one switch. A frame leaves at the rate of its host's line, waits in the switch's
 * queue for its destination, and then meets the delay and the faults. All that is random follows
 * from a seed.
 */
#ifndef RIG_LINK_H
#define RIG_LINK_H

#include "tests/unit/rig/host.h"
#include "tests/unit/rig/line.h"

#define LINK_HOSTS 16

struct link_faults {
	uint32_t delay;	  /* one way; a test may change it at any time */
	bool keeps_order; /* after the delay has fallen, frames wait for those that left before */
	/* The chance in a thousand that a frame changes the delay, to anything up to a second. */
	uint32_t delay_changes;
	/* In percent of the frames. One that is reordered takes up to three times as long. */
	uint32_t loss, reordering, duplication, corruption;
	uint8_t stripped; /* bits of enum segment_option that are taken out of each SYN */
	/* If not 0, each host pauses for up to this long between its runs, as on a shared CPU. */
	uint32_t longest_nap;
};

struct station {
	struct line up, down; /* to the switch, and from it; unlimited until a test sets them */
	struct list frames;   /* the frames on their way to this host, by time of arrival */
	uint64_t naps_until;
};

struct link {
	uint32_t count;
	struct host *hosts[LINK_HOSTS];
	struct station stations[LINK_HOSTS];
	struct link_faults faults;
	uint64_t seed;
	uint64_t now; /* since it was made; each host has its own clock */
	uint64_t lost, overflowed, marked;
	bool traced; /* prints each segment; TRACE=1 in the environment sets it */
};

void link_init(struct link *link, struct host *a, struct host *b, uint64_t seed);
void link_add(struct link *link, struct host *host);
/* Frees the frames in flight. The caller destroys the hosts. */
void link_free(struct link *link);

/*
 * Runs the hosts, moves on to the next arrival or deadline but by @limit at most, and runs them
 * again. Returns false, with no time passed, if there is neither and @limit is NEVER.
 */
bool link_step(struct link *link, uint64_t limit);

#endif
