#include "common/daemons/capture_writer.h"

void captures_set(struct captures *captures, uint32_t slot, struct capture_area *area, uid_t user)
{
	captures->each[slot] = (struct capture){ area, user };
	captures->active = (captures->active & ~(1u << slot)) | (area ? 1u << slot : 0);
}

uint32_t captures_of(const struct captures *captures, uid_t user)
{
	uint32_t found = 0;

	for_each_bit(slot, captures->active)
		found |= (uint32_t)(captures->each[slot].user == user) << slot;
	return found;
}

static bool append(struct capture_lane *lane, const struct sighting *sighting, uint32_t kept)
{
	/* Pairs with the release in capture_pop(). */
	uint32_t head = load_acquire(&lane->head), tail = load_relaxed(&lane->tail);
	struct capture_record *record = capture_record_at(lane, tail);

	if (tail - head > LANE_BYTES - capture_record_size(kept))
		return false;
	*record = (struct capture_record){ sighting->time, sighting->length, (uint16_t)kept,
					   sighting->partial_checksum };
	memcpy(record + 1, sighting->frame, kept);
	/* Publishes the record. Pairs with the acquire in first_record(). */
	store_release(&lane->tail, tail + capture_record_size(kept));
	return true;
}

void captures_offer(const struct captures *captures, uint32_t which, uint32_t lane,
		    const struct sighting *sighting, struct stats *stats)
{
	for_each_bit(slot, which) {
		struct capture_area *area = captures->each[slot].area;
		_Atomic uint64_t *dropped = &area->lanes[lane].dropped;
		uint32_t kept = min_of(load_acquire(&area->filter_steps), MAX_FILTER_STEPS);

		kept = filter_run(area->filter, kept, sighting->frame, sighting->length);
		if (!kept)
			continue;
		kept = min_of(kept, min_of(sighting->length, CAPTURED_MAX));
		if (append(&area->lanes[lane], sighting, kept)) {
			stat_add(stats, capture_frames, 1);
		} else {
			store_relaxed(dropped, load_relaxed(dropped) + 1);
			stat_add(stats, capture_drops, 1);
		}
	}
}

uint64_t capture_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * SECOND * 1000 + (uint64_t)now.tv_nsec;
}
