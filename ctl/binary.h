/* Whether the shim can serve a program, judged from its file. */
#ifndef ACCEL_BINARY_H
#define ACCEL_BINARY_H

#include "common/base/sysfs.h"

struct obstacle {
	const char *kind;
	const char *problem; /* a phrase to print after the file's name */
	const char *remedy;
};

/*
 * Follows @argv through @search (as $PATH; NULL for the default), #! lines and env(1) to the file
 * that will be loaded, and leaves that in @file. Returns NULL if nothing stands in the way, or if
 * the file cannot be read.
 */
const struct obstacle *binary_examine(char *const *argv, const char *search, struct path *file);

#endif
