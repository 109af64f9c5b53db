/* Amounts as people write them. Letter case and spaces do not matter, except where noted. */
#ifndef ACCEL_UNITS_H
#define ACCEL_UNITS_H

#include "common/base/base.h"

/* Digits only, since 1.000 and 1,000 each have two readings. */
bool units_count(const char *text, uint64_t *count);

/* Such as 65536, 64M, 64 MiB or 1.5 GB. The prefixes are powers of 1024. */
bool units_size(const char *text, uint64_t *bytes);

/*
 * Such as 100 Mbit/s, in powers of 1000, or 10 MiB/s, in powers of 1024. Only the case tells Mb/s
 * and Mbps from MB/s, so those must be written just so.
 */
bool units_rate(const char *text, uint64_t *bytes_a_second);

/* A time in seconds, unless it ends in ms or min. */
bool units_time(const char *text, double *seconds);

#endif
