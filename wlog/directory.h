/*
 * The directory of a write log. Two bytes of its lock file serve as locks. A process holds the
 * guard byte while it inspects or recovers the directory, and the owner byte for as long as it
 * appends to the log.
 */
#ifndef ACCEL_WLOG_DIRECTORY_H
#define ACCEL_WLOG_DIRECTORY_H

#include <limits.h>

#include "common/base/base.h"

#define WLOG_LOCK "lock"
#define WLOG_LOG "log"
#define WLOG_NEW_LOG "log.new"
#define WLOG_POOL "pool"

/*
 * The size of the lock file. It starts with the owner's process id, in 32 bits. The shim uses the
 * rest to let other processes reach the owner.
 */
#define WLOG_LOCK_BYTES PAGE_BYTES

struct wlog_directory {
	const char *path;
	int fd, lock;
	char problem[PATH_MAX + 256]; /* what the last failure was, and its remedy */
};

/* On failure, the next four functions return a negative errno and set `problem`. */

/*
 * Opens the directory and waits for the guard lock. -EBUSY means that a process owns the log. Call
 * wlog_directory_close() afterwards, also on failure.
 */
int wlog_directory_open(struct wlog_directory *directory, const char *path);
/*
 * Opens a file in the directory, and returns its descriptor. The file must be private to this user.
 */
int wlog_directory_file(struct wlog_directory *directory, const char *name, int flags);
/* Takes the owner lock. It lasts for as long as the returned descriptor is open or mapped. */
int wlog_directory_own(struct wlog_directory *directory);
/* Removes the log and the pool file. */
int wlog_directory_clear(struct wlog_directory *directory);

/* Sets `problem` from @format, and returns @error. */
int wlog_directory_fail(struct wlog_directory *directory, int error, const char *format, ...)
	PRINTF(3, 4);
/* Sets `problem` to "cannot VERB NAME: " and the text for @error, and returns @error. */
int wlog_directory_cannot(struct wlog_directory *directory, int error, const char *verb,
			  const char *name);

void wlog_directory_drop_guard(struct wlog_directory *directory);
void wlog_directory_close(struct wlog_directory *directory);

#endif
