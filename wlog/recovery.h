/*
 * Finishes the digest of a process that has died. It only reads the log, and removes it last, so it
 * may be interrupted and run again at any point.
 */
#ifndef ACCEL_WLOG_RECOVERY_H
#define ACCEL_WLOG_RECOVERY_H

#include <sys/stat.h>

#include "wlog/remains.h"

/* Bytes whose file is no longer what it was. */
struct wlog_unplaced {
	const char *file, *reason;
	const char *saved_as; /* in the directory */
	uint64_t offset, length;
};

struct wlog_recovery {
	/* If NULL, such bytes are a failure with -ESTALE, and the log stays. */
	void (*set_aside)(void *context, const struct wlog_unplaced *unplaced);
	void *context;
	/*
	 * Closing a file drops the process's record locks on it. So the caller may lend a
	 * descriptor for reading and writing, or give -1, and may keep one from being closed. Both
	 * can be NULL.
	 */
	int (*lend)(const struct stat *status);
	bool (*keep)(int fd);

	uint64_t records, bytes;
	uint64_t bytes_written; /* that the files lacked */
	bool torn;

	/* Working memory. */
	struct wlog_remains remains;
	struct wlog_name name;
	_Alignas(uint64_t) uint8_t buffer[64 * KIB];
};

/* @directory is open and has no owner. Returns 0, or a negative errno with its `problem` set. */
int wlog_recover(struct wlog_recovery *recovery, struct wlog_directory *directory);

#endif
