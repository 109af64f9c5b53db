/*
 * The shim's settings, from environment variables. They are copied at the start, since some
 * programs overwrite their environment.
 */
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

enum takeover_mode {
	TAKEOVER_AUTO,
	/* The other two are for tests. */
	TAKEOVER_EAGER,
	TAKEOVER_RANDOM, /* as eager, and connections are also handed back at random calls */
};

struct settings {
	bool net, require, pin;
	/*
	 * The write log is known to be off. Like all fields it is false before settings_read(), so
	 * false does not mean that the log is on.
	 */
	bool pmem_off;
	enum takeover_mode takeover;
	uint64_t takeover_seed;
	enum elide_mode elide;
	size_t elide_threshold, elide_memory;
	enum log_level log_level;
	/*
	 * These paths are absolute, so that they survive chdir(). An unset file is an empty string.
	 */
	const char *socket, *log_file, *stats_file;
	char program[64];

	bool silent; /* ACCEL_LOG=off, which also suppresses the warnings shown by default */
	bool pmem_references;
	size_t pmem_size;
	const char *pmem_directory, *pmem_log; /* NULL when not set */
	const char *pmem_files; /* patterns, each ended by a NUL; an empty one ends the list */

	cpu_set_t pin_cpus;
};

extern struct settings settings;

void settings_read(void);

#endif
