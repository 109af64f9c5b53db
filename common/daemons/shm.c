#include "common/daemons/shm.h"

_Static_assert(STAT_COUNT - STAT_core0_packets == 2 * MAX_CORES, "two figures for each core");

uint64_t core_stat(const struct core *core, enum stat_id id)
{
	uint64_t sum = load_relaxed(&core->slow_stats.values[id]);

	if (id == STAT_cores_active)
		return load_relaxed(&core->cores_active);
	if (id == STAT_cores_limit)
		return load_relaxed(&core->cores_limit);
	if (id >= STAT_core0_packets) {
		const struct stats *own = &core->fast[(id - STAT_core0_packets) / 2].stats;

		if ((id - STAT_core0_packets) % 2)
			return stat_get(own, rx_bytes) + stat_get(own, tx_bytes);
		return stat_get(own, rx_packets) + stat_get(own, tx_packets);
	}
	for (uint32_t index = 0; index < MAX_CORES; index++)
		sum += load_relaxed(&core->fast[index].stats.values[id]);
	return sum;
}
