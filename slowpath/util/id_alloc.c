#include "slowpath/util/id_alloc.h"

#include <stdlib.h>

static bool grow(struct id_alloc *ids)
{
	uint32_t capacity = max_of(2 * ids->capacity, 16u);
	struct id_slot *slots = reallocarray(ids->slots, capacity, sizeof(*slots));

	if (!slots)
		return false;
	ids->slots = slots;
	ids->capacity = capacity;
	return true;
}

static void occupy(struct id_alloc *ids, uint32_t id, void *owner)
{
	ids->slots[id].owner = owner;
	ids->slots[id].warmth = WARM;
}

uint32_t id_take(struct id_alloc *ids, void *owner)
{
	uint32_t id;

	if (ids->free_count)
		id = ids->slots[--ids->free_count].free_id;
	else if (ids->highest + 1 < ids->limit && (ids->highest + 1 < ids->capacity || grow(ids)))
		id = ++ids->highest;
	else
		return 0;
	occupy(ids, id, owner);
	return id;
}

bool id_claim(struct id_alloc *ids, uint32_t id, void *owner)
{
	uint32_t place;

	if (id >= ids->limit)
		return false;
	while (ids->highest < id) {
		if (ids->highest + 1 >= ids->capacity && !grow(ids))
			return false;
		id_return(ids, ++ids->highest);
	}
	for (place = ids->free_count; place && ids->slots[place - 1].free_id != id; place--)
		continue;
	if (!place)
		return false;
	ids->slots[place - 1].free_id = ids->slots[--ids->free_count].free_id;
	occupy(ids, id, owner);
	return true;
}

void id_return(struct id_alloc *ids, uint32_t id)
{
	occupy(ids, id, NULL);
	ids->slots[ids->free_count++].free_id = id;
	ids->warm_passes = WARM - COLD_PAGES;
}

bool ids_cool(struct id_alloc *ids)
{
	if (!ids->warm_passes)
		return false;
	ids->warm_passes--;
	for (uint32_t place = 0; place < ids->free_count; place++) {
		struct id_slot *slot = &ids->slots[ids->slots[place].free_id];

		slot->warmth -= slot->warmth > COLD_PAGES;
	}
	return true;
}

void id_alloc_free(struct id_alloc *ids)
{
	free(ids->slots);
	*ids = (struct id_alloc){ .limit = ids->limit };
}
