#include "fastpath/engine/wheel.h"

#define WORDS (WHEEL_SLOTS / 64)

static void unlink_entry(struct wheel *wheel, uint32_t id)
{
	struct wheel_entry *entry = &wheel->entries[id];
	uint32_t slot = entry->due % WHEEL_SLOTS;

	/* Entry 0 is a dummy, so `next` needs no test for the end of the list. */
	wheel->entries[entry->next].previous = entry->previous;
	if (entry->previous)
		wheel->entries[entry->previous].next = entry->next;
	else
		wheel->heads[slot] = entry->next;
	if (!wheel->heads[slot])
		wheel->occupied[slot / 64] &= ~bit_of(slot);
	entry->due = 0;
}

void wheel_add(struct wheel *wheel, uint32_t id, uint64_t now, uint64_t due)
{
	struct wheel_entry *entry = &wheel->entries[id];
	uint32_t slot;

	due = min_of(due, min_of(wheel_deadline(wheel), now) + WHEEL_SLOTS - 1);
	if (entry->due && entry->due <= due)
		return;
	if (entry->due)
		unlink_entry(wheel, id);
	slot = due % WHEEL_SLOTS;
	*entry = (struct wheel_entry){ due, wheel->heads[slot], 0 };
	wheel->entries[entry->next].previous = id;
	wheel->heads[slot] = id;
	wheel->occupied[slot / 64] |= bit_of(slot);
	wheel->earliest = min_of(wheel_deadline(wheel), due);
}

/*
 * Returns the earliest due time, or 0. All entries lie within one revolution of the last earliest
 * one, so the first occupied slot from @slot on holds it.
 */
static uint64_t next_due(const struct wheel *wheel, uint32_t slot)
{
	uint64_t bits = wheel->occupied[slot / 64] & (UINT64_MAX << slot % 64);

	for (uint32_t word = slot / 64; word <= slot / 64 + WORDS;
	     bits = wheel->occupied[++word % WORDS]) {
		if (bits)
			return wheel
				->entries[wheel->heads[word % WORDS * 64 + __builtin_ctzll(bits)]]
				.due;
	}
	return 0;
}

uint32_t wheel_take(struct wheel *wheel, uint64_t now)
{
	uint32_t slot = wheel->earliest % WHEEL_SLOTS, id;

	if (likely(now < wheel_deadline(wheel)))
		return 0;
	id = wheel->heads[slot];
	unlink_entry(wheel, id);
	wheel->earliest = next_due(wheel, slot);
	return id;
}
