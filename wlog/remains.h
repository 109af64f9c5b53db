/*
 * Reads the log that a dead process has left behind. Nothing in it is trusted until it has been
 * checked.
 */
#ifndef ACCEL_WLOG_REMAINS_H
#define ACCEL_WLOG_REMAINS_H

#include "wlog/directory.h"
#include "wlog/format.h"

struct wlog_remains {
	struct wlog_view view;
	size_t image_bytes, pool_bytes;
	struct wlog_checkpoint state;
	uint64_t end; /* the records from the tail up to this position are intact */
	bool torn;    /* the record at `end` was only partly written */
};

/*
 * Maps and checks the log. Returns 0 or a negative errno, -ENOENT if there is no log. Call
 * wlog_remains_close() afterwards, also on failure.
 */
int wlog_remains_open(struct wlog_remains *remains, struct wlog_directory *directory);
void wlog_remains_close(struct wlog_remains *remains);

/* Steps through the bytes that are meant for one file. */
struct wlog_replay {
	const struct wlog_remains *remains;
	unsigned file;
	struct wlog_cursor next;
	uint64_t records;
	uint64_t offset; /* the offset in the file at which `payload.bytes` belong */
	struct wlog_payload payload;
};

struct wlog_replay wlog_replay_of(const struct wlog_remains *remains, unsigned file);
bool wlog_replay_next(struct wlog_replay *replay);

#endif
