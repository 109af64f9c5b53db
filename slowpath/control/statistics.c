#include "slowpath/control/statistics.h"

#include "common/abi/control.h"

static struct stat_record records[STAT_COUNT];

_Static_assert(sizeof(records) <= CONTROL_LIST_BYTES, "all statistics must fit one reply");

#define CHECK_LENGTHS(stat, text)                                        \
	_Static_assert(sizeof(#stat) <= sizeof(records->name) &&         \
			       sizeof(text) <= sizeof(records->meaning), \
		       "the name or meaning of " #stat " is too long for a struct stat_record");
STATS(CHECK_LENGTHS)

struct stat_record statistics_record(enum stat_id id, uint64_t value)
{
#define TEXTS(name, meaning) [STAT_##name] = { #name, meaning },
#define YES(name, meaning) [STAT_##name] = true,
	static const struct {
		const char *name, *meaning;
	} texts[STAT_COUNT] = { STATS(TEXTS) };
	static const bool is_gauge[STAT_COUNT] = { GAUGES(YES) };
	struct stat_record record = { value, is_gauge[id] };

	memcpy(record.name, texts[id].name, strlen(texts[id].name) + 1);
	memcpy(record.meaning, texts[id].meaning, strlen(texts[id].meaning) + 1);
	return record;
}

struct iovec statistics_of_daemons(const struct daemon_shm *shm)
{
	for (int id = 0; id < STAT_COUNT; id++)
		records[id] = statistics_record(id, shm_stat(shm, id));
	return (struct iovec){ records, sizeof(records) };
}
