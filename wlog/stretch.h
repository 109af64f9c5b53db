/*
 * Iterates over a stretch of the log: the payload of consecutive records for one file, starting at
 * log->shown. Write-back sends one stretch in one write.
 */
#ifndef ACCEL_WLOG_STRETCH_H
#define ACCEL_WLOG_STRETCH_H

#include "wlog/wlog.h"

struct stretch {
	const struct wlog_view *view;
	struct wlog_cursor next;
	uint64_t end;
	unsigned file;
	size_t room;
	struct wlog_payload payload;
};

/* Starts a stretch that stops at the position @end, or after @room bytes. */
static inline struct stretch stretch_of(struct wlog *log, unsigned file, uint64_t end, size_t room)
{
	return (struct stretch){
		&log->view, { load_relaxed(&log->shown), log->shown_skip }, end, file, room
	};
}

/* Sets `payload.bytes` and `payload.length` to the next piece. Returns false at the end. */
static inline bool stretch_next(struct stretch *stretch)
{
	while (stretch->room && !wlog_payload_next(&stretch->payload)) {
		const struct wlog_record *record =
			wlog_record_at(stretch->view, stretch->next.position);

		if (stretch->next.position >= stretch->end || record->file != stretch->file)
			return false;
		stretch->payload = wlog_payload_of(stretch->view, record, stretch->next.skip);
		stretch->next = (struct wlog_cursor){ stretch->next.position + record->size, 0 };
	}
	stretch->payload.length = min_of(stretch->payload.length, stretch->room);
	stretch->room -= stretch->payload.length;
	return stretch->payload.length;
}

#endif
