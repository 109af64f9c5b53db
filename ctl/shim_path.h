/* Where the libaccel.so of accelctl's own release is. */
#ifndef ACCEL_SHIM_PATH_H
#define ACCEL_SHIM_PATH_H

#include "common/base/sysfs.h"

#define SHIM_NAME "libaccel.so"
#define INSTALLED_SHIM ACCEL_LIBDIR "/" SHIM_NAME

/* What separates the entries of LD_PRELOAD. The loader knows no quoting. */
#define PRELOAD_SEPARATORS ": "

/*
 * Looks beside accelctl, and then in the installation that accelctl belongs to. Returns an empty
 * path if there is no shim.
 */
struct path shim_find(void);

/* Whether the @length bytes at @entry name a shim, in whatever folder. */
bool shim_is_named(const char *entry, size_t length);

#endif
