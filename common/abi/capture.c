#include "common/abi/capture.h"

static struct capture_record *first_record(struct capture_lane *lane)
{
	uint32_t head = load_relaxed(&lane->head);

	return load_acquire(&lane->tail) == head ? NULL : capture_record_at(lane, head);
}

struct capture_record *capture_peek(struct capture_area *area, uint32_t *lane)
{
	struct capture_record *oldest = NULL, *before;

	/*
	 * A request may have come into a lane just after we read that lane, and its answer into a
	 * later one. So repeat until the oldest record stays the same.
	 */
	do {
		before = oldest;
		for (uint32_t index = 0; index < CAPTURE_LANES; index++) {
			struct capture_record *record = first_record(&area->lanes[index]);

			if (record && (!oldest || record->time < oldest->time)) {
				oldest = record;
				*lane = index;
			}
		}
	} while (oldest != before);
	return oldest;
}

void capture_pop(struct capture_area *area, uint32_t lane)
{
	struct capture_lane *from = &area->lanes[lane];
	uint32_t head = load_relaxed(&from->head);

	store_release(&from->head, head + capture_record_size(capture_record_at(from, head)->kept));
}
