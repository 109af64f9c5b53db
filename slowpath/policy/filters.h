/* The result of checking for packet filters: netfilter rules, or BPF programs on cgroups. */
#ifndef ACCEL_FILTERS_H
#define ACCEL_FILTERS_H

#include "common/base/base.h"

/* Of several findings, the greatest counts. */
enum filters {
	FILTERS_NONE,
	FILTERS_UNKNOWN,
	FILTERS_PRESENT,
};

/* Where the kernel sends no notification of changes, a check is trusted for this long. */
#define FILTERS_LAG MILLISECOND

#endif
