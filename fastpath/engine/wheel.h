/*
 * A timing wheel of flows, for pacing and for the short timers of loss recovery. A flow is on the
 * wheel at most once, for the earliest time that was asked. A time beyond the wheel's span fires
 * early. So when a flow's timer fires, the flow works out what is due, and no timer is ever
 * cancelled.
 */
#ifndef ACCEL_WHEEL_H
#define ACCEL_WHEEL_H

#include "common/base/bitset.h"

/* One slot for each microsecond. */
#define WHEEL_SLOTS 32768u

/* Zeroed memory is an empty wheel. */
struct wheel {
	uint64_t earliest; /* 0 while it is empty */
	uint64_t occupied[WHEEL_SLOTS / 64];
	uint32_t heads[WHEEL_SLOTS];
	struct wheel_entry {
		uint64_t due; /* 0 while it is not on the wheel */
		uint32_t next, previous;
	} entries[BITSET_IDS];
};

/* @id is not 0, and @due is after @now. */
void wheel_add(struct wheel *wheel, uint32_t id, uint64_t now, uint64_t due);

/* Removes and returns a flow whose time has come, or 0. */
uint32_t wheel_take(struct wheel *wheel, uint64_t now);

static inline uint64_t wheel_deadline(const struct wheel *wheel)
{
	return wheel->earliest ?: NEVER;
}

#endif
