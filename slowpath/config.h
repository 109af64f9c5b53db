/* Reads a file of "name = value" lines. Sections mean nothing, and a value may be in quotes. */
#ifndef ACCEL_CONFIG_H
#define ACCEL_CONFIG_H

#include <stdbool.h>

struct config_line {
	int number;
	const char *section, *name, *value;
};

/* Returns NULL, or the remedy for a setting that it cannot use. */
typedef const char *config_fn(void *context, const struct config_line *line);

enum config_flag {
	CONFIG_OPTIONAL = 1 << 0,
	/*
	 * This is a reload. A pipe or terminal is refused, since it would now be empty or would
	 * block.
	 */
	CONFIG_AGAIN = 1 << 1,
};

enum config_result {
	CONFIG_READ,
	CONFIG_ABSENT, /* only with CONFIG_OPTIONAL */
	CONFIG_BAD,
};

/* Stops at the first fault, and logs it with its line. */
enum config_result config_read(const char *path, unsigned flags, config_fn *set, void *context);

#endif
