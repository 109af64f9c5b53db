/*
 * A write log that is being written. It has two sides, and the caller gives each a lock: one
 * appends records, and the other writes them back to their files. Neither allocates memory or uses
 * thread-local storage. Three positions divide the ring:
 *
 *     tail            shown            head
 *   ───┼────────────────┼────────────────┼───
 *      │ in the files,  │ only here      │ free
 *      │ not yet synced │                │
 *
 * A function that returns an int gives 0 or a negative errno.
 */
#ifndef ACCEL_WLOG_H
#define ACCEL_WLOG_H

#include <sys/stat.h>

#include "wlog/format.h"

#define WLOG_STAGING_BYTES (4 * MIB)

/* How stores to the log's mapping become durable. */
struct wlog_medium {
	bool is_pmem;
	/* For persistent memory: what copy() and flush() have written is durable after drain(). */
	void *(*copy)(void *to, const void *from, size_t length);
	void (*flush)(const void *bytes, size_t length);
	void (*drain)(void);
	/* For any other medium. */
	int (*msync)(const void *bytes, size_t length);
};

struct wlog_file {
	const _Atomic int *fd; /* open for reading and writing, without O_APPEND */
	/* The program opened it with O_APPEND, so bytes go to its present end. */
	bool appending;
	uint64_t device, inode;

	/* Used by the appending side. */
	uint64_t end;	       /* the file's size as the program sees it */
	_Atomic uint64_t last; /* the position after its last record */

	/* Used by the write-back side. */
	/* The file's size once the records before `shown` are written. */
	uint64_t written;
	/* The furthest ever written, which exceeds `written` after a failed sync. */
	uint64_t reached;
	bool direct; /* the file supports O_DIRECT */
	/* Another process has changed the file's size, or taken its name. */
	_Atomic bool disturbed;
};

struct wlog {
	struct wlog_view view;
	struct wlog_medium medium;
	/* Called when no record needs the piece at @offset of the pool file any more. */
	void (*release)(uint64_t offset);

	_Atomic uint64_t head, durable, shown, tail;
	_Atomic uint64_t bytes_appended, bytes_written_back;
	_Atomic bool unreliable; /* an msync() has failed, so a later success proves nothing */
	struct wlog_file files[WLOG_FILES];

	/* Used by the write-back side. */
	uint8_t *staging; /* WLOG_STAGING_BYTES, aligned to a page, for O_DIRECT. May be NULL. */
	uint64_t shown_skip;
	struct wlog_checkpoint state;
	struct wlog_name scratch;

	/* Used by the appending side. */
	_Alignas(CACHE_LINE) uint8_t bounce[16 * KIB];
};

/*
 * Bytes for a record. With WLOG_INLINE as `offset` they are copied. Otherwise they lie at that
 * offset of the pool file, and must stay unchanged until release().
 */
struct wlog_part {
	const void *bytes;
	size_t length;
	uint64_t offset;
};

static inline uint64_t wlog_waiting(struct wlog *log)
{
	uint64_t written_back = atomic_load(&log->bytes_written_back);

	return atomic_load(&log->bytes_appended) - written_back;
}

/* The longest payload that one record may have. */
static inline size_t wlog_longest(const struct wlog *log)
{
	return min_of(log->view.ring_bytes / 8, (uint64_t)MIB);
}

/* append.c */

bool wlog_has_room(struct wlog *log, size_t length);
/*
 * Appends a record of at most WLOG_PIECES parts. The caller has checked wlog_has_room(). On
 * persistent memory the record is durable when this returns.
 */
void wlog_append(struct wlog *log, unsigned file, const struct wlog_part *parts, size_t count);
/* Makes the records before @position durable. It needs a third lock, and neither of the others. */
int wlog_sync(struct wlog *log, uint64_t position);

/* checkpoint.c */

/*
 * Starts a log in the zeroed `view.image`. The caller has set only `view`, `medium` and `release`.
 */
int wlog_format(struct wlog *log);
/* Writes `state` to the log as the new checkpoint, durably. */
int wlog_checkpoint(struct wlog *log);

/* These two need both locks. The first returns the file's number, or -EMFILE if none is free. */
int wlog_enter(struct wlog *log, const _Atomic int *fd, bool appending);
/* Removes @file from the log. Its records that have not been written back are discarded. */
int wlog_leave(struct wlog *log, unsigned file);

/*
 * fstat() of a logged file. Returns -EBADF if its descriptor was closed past the hooks and now
 * refers to another file.
 */
int wlog_status(const struct wlog *log, unsigned file, struct stat *status);

/*
 * Records the file's present path in `state`. Returns 1 if it has changed, 0 if not, or a negative
 * errno.
 */
int wlog_track_path(struct wlog *log, unsigned file);

/* batch.c */

/*
 * Writes the next stretch after `shown` to @file. Returns the number of bytes, which may be 0, or a
 * negative errno.
 */
long wlog_write_batch(struct wlog *log, unsigned file, uint64_t end, bool for_reading);

/* write_back.c */

/*
 * Writes the records before @position to their files through the page cache, so that the program
 * can read them.
 */
int wlog_show(struct wlog *log, uint64_t position);
/*
 * The same, for records that are only to be synced, which may bypass the page cache. It stops after
 * about @budget bytes.
 */
int wlog_write(struct wlog *log, uint64_t position, uint64_t budget);
/* Syncs the files up to `shown`, writes a checkpoint, and only then frees that part of the ring. */
int wlog_commit(struct wlog *log);

#endif
