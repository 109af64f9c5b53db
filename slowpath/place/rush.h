/*
 * A woken acceld takes the CPU from whoever woke it, so on a shared CPU it would handle one
 * handshake at a time, with two switches for each. While connections open at a high rate it
 * therefore gives up that right (SCHED_BATCH), and finds a batch when the waker has run out of
 * work.
 */
#ifndef ACCEL_RUSH_H
#define ACCEL_RUSH_H

#include "common/base/base.h"

#define RUSH_INTERVAL (10 * MILLISECOND)
#define RUSH_CONNECTIONS 40

struct rush {
	uint64_t since, opened_before;
	bool on;
};

/* @opened counts all connections so far. Returns when to call again at the latest. */
uint64_t rush_follow(struct rush *rush, uint64_t now, uint64_t opened);
/* Call it before starting a process, which would inherit the policy. */
void rush_end(struct rush *rush);

#endif
