/* Counts of values, in buckets less than 1% wide. */
#ifndef BENCH_HISTOGRAM_H
#define BENCH_HISTOGRAM_H

#include <stdint.h>

/* A value's bucket is chosen by its leading one and this many bits after it. */
#define HISTOGRAM_BITS 7

struct histogram {
	uint64_t total;
	uint64_t counts[(64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value);

/* The upper bound of the bucket that holds the @fraction quantile, or 0 if there are no values. */
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);

#endif
