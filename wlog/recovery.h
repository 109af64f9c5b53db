/*
 * Recovery: writes the records that a dead process has left in its log to their files. It only
 * reads the log, and removes it last, so it may be interrupted and run again at any point.
 */
#ifndef ACCEL_WLOG_RECOVERY_H
#define ACCEL_WLOG_RECOVERY_H

#include <sys/stat.h>

#include "wlog/remains.h"

/* Logged bytes that cannot be written back, because their file is missing or has been changed. */
struct wlog_unplaced {
	const char *file, *reason;
	const char *saved_as; /* the file in the log's directory that now has the bytes */
	uint64_t offset, length;
};

struct wlog_recovery {
	/*
	 * Called after unplaced bytes have been saved to a file of their own. If it is NULL, such
	 * bytes make recovery fail with -ESTALE, and the log stays.
	 */
	void (*set_aside)(void *context, const struct wlog_unplaced *unplaced);
	void *context;
	/*
	 * Closing any descriptor of a file drops the process's POSIX record locks on it. To avoid
	 * that, lend() may supply a descriptor that is open for reading and writing (or return -1),
	 * and keep() may take over a descriptor that recovery would close. Either may be NULL.
	 */
	int (*lend)(const struct stat *status);
	bool (*keep)(int fd);

	/* The results. */
	uint64_t records, bytes;
	uint64_t bytes_written; /* of `bytes`, those that the files did not have yet */
	bool torn;

	/* Working memory. */
	struct wlog_remains remains;
	struct wlog_name name;
	_Alignas(uint64_t) uint8_t buffer[64 * KIB];
};

/* @directory is open and has no owner. Returns 0, or a negative errno with its `problem` set. */
int wlog_recover(struct wlog_recovery *recovery, struct wlog_directory *directory);

#endif
