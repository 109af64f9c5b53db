/* What a process has left in a log's directory. None of it is trusted until it has been checked. */
#ifndef ACCEL_WLOG_REMAINS_H
#define ACCEL_WLOG_REMAINS_H

#include "wlog/directory.h"
#include "wlog/format.h"

struct wlog_remains {
	struct wlog_view view;
	size_t image_bytes, pool_bytes;
	struct wlog_checkpoint state;
	uint64_t end; /* the records from the tail to here are whole */
	bool torn;    /* and one there is not */
};

/* Returns a negative errno, -ENOENT if there is no log. wlog_remains_close() must always follow. */
int wlog_remains_open(struct wlog_remains *remains, struct wlog_directory *directory);
void wlog_remains_close(struct wlog_remains *remains);

/* Steps through the bytes that are meant for one file. */
struct wlog_replay {
	const struct wlog_remains *remains;
	unsigned file;
	struct wlog_cursor next;
	uint64_t records;
	uint64_t offset; /* in the file, of `payload.bytes` */
	struct wlog_payload payload;
};

struct wlog_replay wlog_replay_of(const struct wlog_remains *remains, unsigned file);
bool wlog_replay_next(struct wlog_replay *replay);

#endif
