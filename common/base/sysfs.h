/* Small files under /sys and /proc. Each path starts with a root: "", or a tree made by a test. */
#ifndef ACCEL_SYSFS_H
#define ACCEL_SYSFS_H

#include <limits.h>

#include "common/base/cpus.h"

struct path {
	char text[PATH_MAX];
};

struct path make_path(const char *format, ...) PRINTF(1, 2);

/* Formats a path. The string is valid until the end of the statement. */
#define PATH(...) (make_path(__VA_ARGS__).text)

/* Drops the final newline. @text is left empty if the file cannot be read. */
bool sysfs_text(const char *path, char *text, size_t size);

long sysfs_number(const char *path, long otherwise);

/* Reads a list of CPUs. The set is empty if the file is empty or cannot be read. */
cpu_set_t sysfs_cpus(const char *path);

/* Reads the selected word of a file such as "always [madvise] never": the one in brackets. */
void sysfs_choice(const char *path, char *choice, size_t size);

#endif
