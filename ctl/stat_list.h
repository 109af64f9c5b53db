/*
 * Counters and gauges as acceld has sent them (common/abi/stat_record.h). accelctl has no table of
 * its own: it prints whichever records come, and looks up by name the few that it interprets.
 */
#ifndef ACCEL_STAT_LIST_H
#define ACCEL_STAT_LIST_H

#include "common/abi/stat_record.h"

/* The names of the counters of sockets left to the kernel, and of connections handed back. */
#define LEFT_PREFIX "kernel_"
#define HANDED_BACK_PREFIX "handed_back_"

/* A name that accelctl relies on. A test checks each use of this against what acceld sends. */
#define STAT(name) #name

struct stat_list {
	const struct stat_record *begin, *end;
};

/* Whether each name and meaning is a string that can be printed in any format with no escaping. */
bool stat_list_is_valid(struct stat_list list);

/* The value of the record called @name, or 0 if the list has none. */
uint64_t stat_value(struct stat_list list, const char *name);

/* For a counter whose name begins with @prefix, the rest of the name. Otherwise NULL. */
const char *stat_reason(const struct stat_record *record, const char *prefix);

#endif
