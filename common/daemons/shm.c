#include "common/daemons/shm.h"

_Static_assert(STAT_COUNT - STAT_core0_packets == 2 * MAX_CORES, "two figures for each core");

uint64_t shm_stat(const struct daemon_shm *shm, enum stat_id id)
{
	uint64_t sum = load_relaxed(&shm->slow_stats.values[id]);

	if (id == STAT_cores_active)
		return load_relaxed(&shm->cores_active);
	if (id == STAT_cores_limit)
		return load_relaxed(&shm->cores_limit);
	if (id >= STAT_core0_packets) {
		const struct stats *own = &shm->fast[(id - STAT_core0_packets) / 2].stats;

		if ((id - STAT_core0_packets) % 2)
			return stat_get(own, rx_bytes) + stat_get(own, tx_bytes);
		return stat_get(own, rx_packets) + stat_get(own, tx_packets);
	}
	for (uint32_t index = 0; index < MAX_CORES; index++)
		sum += load_relaxed(&shm->fast[index].stats.values[id]);
	return sum;
}
