/* Counts of values, in buckets less than 1% wide. */
#ifndef BENCH_HISTOGRAM_H
#define BENCH_HISTOGRAM_H

#include <stdint.h>

/* A bucket is told by a value's leading one and this many bits after it. */
#define HISTOGRAM_BITS 7

struct histogram {
	uint64_t total;
	uint64_t counts[(64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value);

/* The top of the first bucket that @share of the values do not exceed; 0 if there are none. */
uint64_t histogram_quantile(const struct histogram *histogram, double share);

#endif
