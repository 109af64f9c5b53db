/* Adds records, and makes them durable. */
#include <errno.h>
#include <string.h>

#include "wlog/wlog.h"

static size_t whole_lines(size_t length)
{
	return (length + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static uint64_t room_before_wrap(const struct wlog *log, uint64_t position)
{
	return log->view.ring_bytes - position % log->view.ring_bytes;
}

bool wlog_has_room(struct wlog *log, size_t length)
{
	uint64_t head = load_relaxed(&log->head), left = room_before_wrap(log, head);
	uint64_t size = whole_lines(wlog_head_bytes(WLOG_PIECES) + length);

	/* The acquire pairs with the release in free_space(). */
	return head + (left < size ? left : 0) + size - load_acquire(&log->tail) <=
		       log->view.ring_bytes &&
	       wlog_waiting(log) + length <= log->view.ring_bytes;
}

static void seal(struct wlog *log, struct wlog_record *record)
{
	record->checksum = wlog_record_checksum(record, log->view.seed);
	if (log->medium.is_pmem)
		log->medium.flush(record, wlog_head_bytes(record->count));
}

/*
 * Returns the position for a record of @size bytes. If that would not fit before the end of the
 * ring, it first pads to the end.
 */
static uint64_t pad_for(struct wlog *log, size_t size)
{
	uint64_t head = load_relaxed(&log->head), left = room_before_wrap(log, head);
	struct wlog_record *record = wlog_record_at(&log->view, head);

	if (left >= size)
		return head;
	*record = (struct wlog_record){ .position = head,
					.size = (uint32_t)left,
					.file = WLOG_PADDING };
	seal(log, record);
	return head + left;
}

/*
 * Copies @part into the record. Another thread may be changing the source, so the checksum is taken
 * from a copy. On persistent memory the log is written past the cache, so that copy is the bounce
 * buffer.
 */
static void copy_in(struct wlog *log, struct wlog_sum *sum, uint8_t *to, struct wlog_part part)
{
	for (size_t done = 0, step; done < part.length; done += step) {
		uint8_t *copy = log->medium.is_pmem ? log->bounce : to + done;

		step = min_of(part.length - done,
			      sizeof(log->bounce) - (uintptr_t)(to + done) % CACHE_LINE);
		memcpy(copy, (const uint8_t *)part.bytes + done, step);
		wlog_sum_add(sum, copy, step);
		if (log->medium.is_pmem)
			log->medium.copy(to + done, copy, step);
	}
}

static void fill(struct wlog *log, struct wlog_record *record, const struct wlog_part *parts)
{
	uint8_t *to = (uint8_t *)(record->pieces + record->count);
	struct wlog_sum sum;

	wlog_sum_begin(&sum, log->view.seed);
	for (size_t i = 0; i < record->count; i++) {
		record->pieces[i] =
			(struct wlog_piece){ parts[i].offset, (uint32_t)parts[i].length };
		record->length += (uint32_t)parts[i].length;
		if (parts[i].offset == WLOG_INLINE) {
			copy_in(log, &sum, to, parts[i]);
			to += parts[i].length;
		} else {
			wlog_sum_add(&sum, parts[i].bytes, parts[i].length);
			log->medium.flush(parts[i].bytes, parts[i].length);
		}
	}
	record->payload_checksum = wlog_sum_end(&sum);
}

void wlog_append(struct wlog *log, unsigned file, const struct wlog_part *parts, size_t count)
{
	size_t size = wlog_head_bytes(count);
	struct wlog_record *record;
	uint64_t position;

	for (size_t i = 0; i < count; i++)
		size += parts[i].offset == WLOG_INLINE ? parts[i].length : 0;
	size = whole_lines(size);
	position = pad_for(log, size);
	record = wlog_record_at(&log->view, position);
	*record = (struct wlog_record){ .position = position,
					.size = (uint32_t)size,
					.file = (uint16_t)file,
					.count = (uint16_t)count };
	fill(log, record, parts);
	seal(log, record);
	/*
	 * A fence covers only this CPU's flushes, so it cannot be left to the thread that calls
	 * fsync().
	 */
	if (log->medium.is_pmem) {
		log->medium.drain();
		atomic_store(&log->durable, position + size);
	}
	log->files[file].end += record->length;
	atomic_fetch_add(&log->bytes_appended, record->length);
	/* Publishes the record. Pairs with the load from which write-back gets its end position. */
	atomic_store(&log->head, position + size);
	atomic_store(&log->files[file].last, position + size);
}

int wlog_sync(struct wlog *log, uint64_t position)
{
	uint64_t from = max_of(atomic_load(&log->durable), atomic_load(&log->tail));

	for (uint64_t length; from < position; from += length) {
		length = min_of(position - from, room_before_wrap(log, from));
		if (log->medium.msync(wlog_record_at(&log->view, from), length))
			atomic_store(&log->unreliable, true);
		if (atomic_load(&log->unreliable))
			return -EIO;
		atomic_store(&log->durable, from + length);
	}
	return 0;
}
