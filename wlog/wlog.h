/*
 * A write log in use. It has two sides, and the caller gives each a lock: one appends records, and
 * the other digests them into the files. Neither allocates or uses thread-local storage.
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

/* How stores to the mapping become durable. */
struct wlog_medium {
	bool is_pmem;
	/* On persistent memory. What the first two have done is durable after the third. */
	void *(*copy)(void *to, const void *from, size_t length);
	void (*flush)(const void *bytes, size_t length);
	void (*drain)(void);
	/* Elsewhere. */
	int (*msync)(const void *bytes, size_t length);
};

struct wlog_file {
	const _Atomic int *fd; /* open for reading and writing, without O_APPEND */
	bool appending;	       /* its bytes go to the end, wherever that is by then */
	uint64_t device, inode;

	/* The appending side's. */
	uint64_t end;	       /* its size, as the program sees it */
	_Atomic uint64_t last; /* the position after its last record */

	/* The digesting side's. */
	uint64_t written;	/* its size at `shown` */
	uint64_t reached;	/* more than that after a failed sync */
	bool direct;		/* it takes O_DIRECT */
	_Atomic bool disturbed; /* someone else has changed its size, or taken its name */
};

struct wlog {
	struct wlog_view view;
	struct wlog_medium medium;
	/* No record needs the piece at @offset of the pool any more. */
	void (*release)(uint64_t offset);

	_Atomic uint64_t head, durable, shown, tail;
	_Atomic uint64_t bytes_appended, bytes_written_back;
	_Atomic bool unreliable; /* an msync has failed, so a later one proves nothing */
	struct wlog_file files[WLOG_FILES];

	/* The digesting side's. */
	uint8_t *staging; /* WLOG_STAGING_BYTES, aligned to a page, for O_DIRECT. May be NULL. */
	uint64_t shown_skip;
	struct wlog_checkpoint state;
	struct wlog_name scratch;

	/* The appending side's. */
	_Alignas(CACHE_LINE) uint8_t bounce[16 * KIB];
};

/* Bytes for a record. Unless @offset is WLOG_INLINE they lie there in the pool, and stay. */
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

/* The most payload for one record. */
static inline size_t wlog_longest(const struct wlog *log)
{
	return min_of(log->view.ring_bytes / 8, (uint64_t)MIB);
}

/* append.c */

bool wlog_has_room(struct wlog *log, size_t length);
/* It needs room, and at most WLOG_PIECES parts. On persistent memory the record is then durable. */
void wlog_append(struct wlog *log, unsigned file, const struct wlog_part *parts, size_t count);
/* Makes the records before @position durable. It needs a third lock, and neither of the others. */
int wlog_sync(struct wlog *log, uint64_t position);

/* checkpoint.c */

/* Starts a log in the zeroed `view.image`. Only `view`, `medium` and `release` are set. */
int wlog_format(struct wlog *log);
/* Stores `state`. */
int wlog_checkpoint(struct wlog *log);

/* These two need both locks. The first returns the file's number, or -EMFILE if none is free. */
int wlog_enter(struct wlog *log, const _Atomic int *fd, bool appending);
/* Records of it that are not digested yet are given up. */
int wlog_leave(struct wlog *log, unsigned file);

/* fstat(), with -EBADF if its descriptor has been closed behind our back and is another file's. */
int wlog_status(const struct wlog *log, unsigned file, struct stat *status);

/* Notes in `state` where the file is now. Returns 1 if that is new, 0, or a negative errno. */
int wlog_follow(struct wlog *log, unsigned file);

/* batch.c */

/* Writes some of what follows `shown`. Returns the bytes, perhaps none, or a negative errno. */
long wlog_write_batch(struct wlog *log, unsigned file, uint64_t end, bool for_reading);

/* digest.c */

/* Writes the records before @position to their files, for the program to read. */
int wlog_show(struct wlog *log, uint64_t position);
/* The same when they are only to be synced. It stops after some @budget bytes. */
int wlog_write(struct wlog *log, uint64_t position, uint64_t budget);
/* Syncs what has been shown, and only then frees its space. */
int wlog_commit(struct wlog *log);

#endif
