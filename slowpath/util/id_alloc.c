#include "slowpath/util/id_alloc.h"

#include <stdlib.h>

static bool grow(struct id_alloc *pool)
{
	uint32_t capacity = max_of(2 * pool->capacity, 16u);
	struct id_slot *slots = reallocarray(pool->slots, capacity, sizeof(*slots));

	if (!slots)
		return false;
	pool->slots = slots;
	pool->capacity = capacity;
	return true;
}

static void occupy(struct id_alloc *pool, uint32_t id, void *owner)
{
	pool->slots[id].owner = owner;
	pool->slots[id].warmth = WARM;
}

uint32_t id_take(struct id_alloc *pool, void *owner)
{
	uint32_t id;

	if (pool->free_count)
		id = pool->slots[--pool->free_count].free_id;
	else if (pool->highest + 1 < pool->limit &&
		 (pool->highest + 1 < pool->capacity || grow(pool)))
		id = ++pool->highest;
	else
		return 0;
	occupy(pool, id, owner);
	return id;
}

bool id_claim(struct id_alloc *pool, uint32_t id, void *owner)
{
	uint32_t place;

	if (id >= pool->limit)
		return false;
	while (pool->highest < id) {
		if (pool->highest + 1 >= pool->capacity && !grow(pool))
			return false;
		id_return(pool, ++pool->highest);
	}
	for (place = pool->free_count; place && pool->slots[place - 1].free_id != id; place--)
		continue;
	if (!place)
		return false;
	pool->slots[place - 1].free_id = pool->slots[--pool->free_count].free_id;
	occupy(pool, id, owner);
	return true;
}

void id_return(struct id_alloc *pool, uint32_t id)
{
	occupy(pool, id, NULL);
	pool->slots[pool->free_count++].free_id = id;
	pool->warm_passes = WARM - COLD_PAGES;
}

bool ids_cool(struct id_alloc *pool)
{
	if (!pool->warm_passes)
		return false;
	pool->warm_passes--;
	for (uint32_t place = 0; place < pool->free_count; place++) {
		struct id_slot *slot = &pool->slots[pool->slots[place].free_id];

		slot->warmth -= slot->warmth > COLD_PAGES;
	}
	return true;
}

void id_alloc_free(struct id_alloc *pool)
{
	free(pool->slots);
	*pool = (struct id_alloc){ .limit = pool->limit };
}
