/*
 * How a counter or gauge travels from acceld to accelctl. Each record describes itself, so the two
 * need not have been built with the same set of counters.
 */
#ifndef ACCEL_STAT_RECORD_H
#define ACCEL_STAT_RECORD_H

#include "common/base/base.h"

struct stat_record {
	uint64_t value;
	uint8_t is_gauge;  /* 0 for a counter, which only grows */
	char name[39];	   /* lower-case letters, digits and underscores, and a final zero */
	char meaning[112]; /* printable ASCII with no backslash, and a final zero */
};

#endif
