/* What a look at packet filters, of whatever kind, can find. */
#ifndef ACCEL_FILTERS_H
#define ACCEL_FILTERS_H

#include "common/base/base.h"

/* Of several findings, the greatest counts. */
enum filters {
	FILTERS_NONE,
	FILTERS_UNKNOWN,
	FILTERS_PRESENT,
};

/* Where the kernel announces no changes, a connection is admitted on a look of at most this age. */
#define FILTERS_LAG MILLISECOND

#endif
