/*
 * A log's directory. Two bytes of its lock file are locked: the guard, while a process looks at the
 * directory or recovers it, and the owner's, for as long as a process appends.
 */
#ifndef ACCEL_WLOG_DIRECTORY_H
#define ACCEL_WLOG_DIRECTORY_H

#include <limits.h>

#include "common/base/base.h"

#define WLOG_LOCK "lock"
#define WLOG_LOG "log"
#define WLOG_NEW_LOG "log.new"
#define WLOG_POOL "pool"

/* The lock file starts with the owner's process id, in 32 bits. The rest is the shim's. */
#define WLOG_LOCK_BYTES PAGE_BYTES

struct wlog_directory {
	const char *path;
	int fd, lock;
	char problem[PATH_MAX + 256]; /* what the last failure was, and its remedy */
};

/* These return a negative errno, and then set `problem`. */

/* Waits for the guard. With -EBUSY there is an owner. wlog_directory_close() must always follow. */
int wlog_directory_open(struct wlog_directory *directory, const char *path);
/* Returns a descriptor of one of its files, which must be this user's alone. */
int wlog_directory_file(struct wlog_directory *directory, const char *name, int flags);
/* Returns a descriptor that makes the caller the owner, for as long as it is open or mapped. */
int wlog_directory_own(struct wlog_directory *directory);
/* Removes the log, and the pool. */
int wlog_directory_clear(struct wlog_directory *directory);

int wlog_directory_fail(struct wlog_directory *directory, int error, const char *format, ...)
	PRINTF(3, 4);
/* With the words for @error at the end. */
int wlog_directory_cannot(struct wlog_directory *directory, int error, const char *verb,
			  const char *name);

void wlog_directory_drop_guard(struct wlog_directory *directory);
void wlog_directory_close(struct wlog_directory *directory);

#endif
