/*
 * The generator makes the same calls in two "worlds", and compares the results. One world has
 * kernel sockets on loopback, made past the shim; the other's are in the chosen placement. Each has
 * a listener, an epoll set, and slots for descriptors.
 */
#pragma once

#include "../suite.h"

enum {
	SLOTS = 6,
	MOST_WEIGHT = 30
};

struct slot {
	int fd;		  /* or -1 */
	uint32_t watched; /* the events of its entry in the set, or 0 */
};

struct world {
	bool raw; /* this is the world of kernel sockets */
	struct listener listener;
	int set;
	struct slot slots[SLOTS];
};

/* All that a program can learn of one descriptor without changing anything. */
struct view {
	int poll_mask;
	int select_mask;
	int epoll_mask;
	int unread;
	int has_peer;
	int peer_has_finished;
	int flags;
};

struct outcome {
	long result;
	int error;
	int sigpipes;
	uint32_t digest; /* of the bytes or the value that the call gave */
};

/* One call of a sequence. Its numbers are random, and each kind of call uses them as it needs. */
struct step {
	const struct call *call;
	int slot;
	int other;
	uint32_t size;
	uint32_t choice;
};

struct call {
	const char *name;
	long (*make)(struct world *world, const struct step *step, uint32_t *digest);
	int weight; /* up to MOST_WEIGHT */
	bool hands_back;
};

extern const struct call calls[];
extern const size_t call_count;

void world_open(struct world *world, bool raw);
void world_close(struct world *world);
/* A connection of this world's kind. Its `fd` is the client. */
struct pair world_pair(const struct world *world);
void world_view(const struct world *world, struct view views[SLOTS]);
