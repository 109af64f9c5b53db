/* The table of common/abi/counters.h, for the commands that print it. */
#ifndef ACCEL_FIGURES_H
#define ACCEL_FIGURES_H

#include "common/abi/counters.h"

#define LEFT_PREFIX "kernel_"
#define HANDED_BACK_PREFIX "handed_back_"

extern const struct figure {
	const char *name, *meaning;
	bool is_gauge;
} figures[STAT_COUNT];

/* For a counter whose name begins with @prefix, the rest of the name. Otherwise NULL. */
const char *figure_reason(enum stat_id id, const char *prefix);

#endif
