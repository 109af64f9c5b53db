/* The environment variables. They are copied at the start, as programs overwrite theirs. */
#ifndef ACCEL_SHIM_SETTINGS_H
#define ACCEL_SHIM_SETTINGS_H

#include <limits.h>
#include <sys/un.h>

#include "common/base/cpus.h"

enum log_level {
	LOG_NOTHING,
	LOG_ERROR,
	LOG_INFO,
	LOG_DEBUG,
};

enum elide_mode {
	ELIDE_OFF,
	ELIDE_WHERE_IT_PAYS,
	ELIDE_FORCE,
};

struct settings {
	bool net, require, pin;
	bool pmem_off; /* known to be: the others start as false too */
	enum elide_mode elide;
	size_t elide_threshold, elide_memory;
	enum log_level log_level;
	/* Absolute, so that they survive chdir. Empty when not set. */
	const char *socket, *log_file, *stats_file;
	char program[64];

	bool silent; /* ACCEL_LOG=off, which also stops what is said unasked */
	bool pmem_references;
	size_t pmem_size;
	const char *pmem_directory, *pmem_log; /* NULL when not set */
	const char *pmem_files; /* patterns, each ended by a zero, up to an empty one */

	cpu_set_t pin_cpus;
};

extern struct settings settings;

void settings_read(void);

#endif
