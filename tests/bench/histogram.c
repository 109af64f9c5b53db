#include "tests/bench/histogram.h"

#include "common/base/base.h"

void histogram_add(struct histogram *histogram, uint64_t value)
{
	uint64_t dropped_bits = max_of(63 - __builtin_clzll(value | 1) - HISTOGRAM_BITS, 0);

	histogram->counts[(dropped_bits << HISTOGRAM_BITS) + (value >> dropped_bits)]++;
	histogram->total++;
}

static uint64_t top_of(uint64_t bucket)
{
	uint64_t dropped_bits = max_of(bucket >> HISTOGRAM_BITS, 1u) - 1;

	return ((bucket - (dropped_bits << HISTOGRAM_BITS) + 1) << dropped_bits) - 1;
}

uint64_t histogram_quantile(const struct histogram *histogram, double fraction)
{
	uint64_t bucket = 0, seen = histogram->counts[0];

	while ((double)seen < fraction * (double)histogram->total)
		seen += histogram->counts[++bucket];
	return top_of(bucket);
}
