/* Reads a file of "name = value" lines. Sections are ignored, and a value may be in quotes. */
#ifndef ACCEL_CONFIG_H
#define ACCEL_CONFIG_H

#include <stdbool.h>

/* Returns NULL, or the remedy for a setting that it cannot use. */
typedef const char *config_fn(void *context, const char *name, const char *value);

/* Stops at the first fault, and logs it with its line. */
bool config_read(const char *path, bool may_be_absent, config_fn *set, void *context);

#endif
