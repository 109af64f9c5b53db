#include "slowpath/place/pins.h"

#include <errno.h>
#include <stdlib.h>

/* One pinned thread outweighs both of the preferences in cost_of(). */
#define THREAD_COST 4

static uint64_t cost_of(const struct pin_totals *totals, const struct placement *where,
			unsigned cpu)
{
	return THREAD_COST * totals->threads_on[cpu] + (CPU_ISSET(cpu, &where->fast_cpus) ? 2 : 0) +
	       !CPU_ISSET(cpu, &where->node_cpus);
}

int pins_take(struct pin_totals *totals, struct pins *pins, const struct placement *where,
	      const cpu_set_t *allowed, uint32_t from)
{
	int best = -EINVAL;

	for_each_cpu(cpu, allowed) {
		if (best < 0 ||
		    cost_of(totals, where, cpu) < cost_of(totals, where, (unsigned)best))
			best = (int)cpu;
	}
	if (best < 0)
		return best;
	if (from < CPU_SETSIZE &&
	    cost_of(totals, where, (unsigned)best) + THREAD_COST >= cost_of(totals, where, from))
		return -EALREADY;
	pins->counts = pins->counts ?: calloc(CPU_SETSIZE, sizeof(*pins->counts));
	if (!pins->counts || pins->counts[best] == UINT16_MAX)
		return -ENOMEM;
	pins->counts[best]++;
	totals->threads_on[best]++;
	return best;
}

uint32_t pins_return(struct pin_totals *totals, struct pins *pins, uint32_t cpu)
{
	if (!pins->counts || cpu >= CPU_SETSIZE || !pins->counts[cpu])
		return 0;
	pins->counts[cpu]--;
	totals->threads_on[cpu]--;
	return 1;
}

uint32_t pins_return_all(struct pin_totals *totals, struct pins *pins)
{
	uint32_t total = 0;

	for (unsigned cpu = 0; pins->counts && cpu < CPU_SETSIZE; cpu++) {
		totals->threads_on[cpu] -= pins->counts[cpu];
		total += pins->counts[cpu];
	}
	free(pins->counts);
	pins->counts = NULL;
	return total;
}
