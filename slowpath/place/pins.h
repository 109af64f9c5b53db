/*
 * Chooses the CPUs of threads that run under ACCEL_PIN. acceld keeps the count, since it alone sees
 * every program, and hears of each process that dies.
 */
#ifndef ACCEL_PINS_H
#define ACCEL_PINS_H

#include "common/base/placement.h"

#define NO_CPU UINT32_MAX

/* The pinned threads of all processes, by CPU. */
struct pin_totals {
	uint64_t threads_on[CPU_SETSIZE];
};

/* One process's threads, by CPU. */
struct pins {
	uint16_t *counts;
};

/*
 * Returns a CPU of @allowed that has the fewest threads, or a negative errno. Among those it
 * prefers one that is not the fast path's, and then one on the device's node. For a thread
 * that is on CPU @from already, it is -EALREADY unless the move would be a gain.
 */
int pins_take(struct pin_totals *totals, struct pins *pins, const struct placement *where,
	      const cpu_set_t *allowed, uint32_t from);

/* These return how many threads they have forgotten. */
uint32_t pins_return(struct pin_totals *totals, struct pins *pins, uint32_t cpu);
uint32_t pins_return_all(struct pin_totals *totals, struct pins *pins);

#endif
