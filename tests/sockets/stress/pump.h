/* Moves checked bytes over a few connections at once, in one of several styles of waiting. */
#pragma once

#include "../suite.h"

enum {
	LINKS = 3
};

enum style {
	BLOCKING,
	BY_POLL,
	BY_LEVEL,
	BY_EDGE,
	BY_ONE_SHOT,
	STYLES
};

enum direction {
	IN,
	OUT
};

/* One end of each of some connections. It lies in memory that forked children share. */
struct bundle {
	enum style style;
	int set; /* for the styles that use epoll */
	struct link {
		int fd;
		_Atomic size_t moved[2]; /* by direction */
	} links[LINKS];
};

struct job {
	size_t bytes[2]; /* to move on each link, by direction. BLOCKING can do only one. */
	size_t piece;	 /* the most that one call moves */
};

/* Prepares connected sockets for the bundle's style. */
void pump_prepare(struct bundle *bundle);
/* Waits have no time-out, so a lost wake-up stalls this. */
void pump(struct bundle *bundle, struct job job);
/* Whether two jobs in opposite directions may run at once. An epoll set has only one waiter. */
bool pump_can_split(const struct bundle *bundle);
