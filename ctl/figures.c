#include "ctl/figures.h"

#include <string.h>

#define COUNTER(name, meaning) [STAT_##name] = { #name, meaning, false },
#define GAUGE(name, meaning) [STAT_##name] = { #name, meaning, true },

const struct figure figures[STAT_COUNT] = { COUNTERS(COUNTER) REASONS(
	HANDED_BACK_, COUNTER) REASONS(LEFT_, COUNTER) GAUGES(GAUGE) CORES(COUNTER) };

const char *figure_reason(enum stat_id id, const char *prefix)
{
	size_t length = strlen(prefix);

	if (figures[id].is_gauge || strncmp(figures[id].name, prefix, length) != 0)
		return NULL;
	return figures[id].name + length;
}
