/*
 * Allocates small ids. The last one returned is reused first, so that the memory it indexes is
 * still resident and cached.
 */
#ifndef ACCEL_ID_ALLOC_H
#define ACCEL_ID_ALLOC_H

#include "common/abi/trim.h"

struct id_alloc {
	uint32_t limit;	  /* ids run from 1 to limit - 1 */
	uint32_t highest; /* ever handed out */
	uint32_t free_count, capacity;
	uint32_t warm_passes; /* calls of ids_cool() until every free id is cold */
	struct id_slot {
		void *owner;
		uint8_t warmth;	  /* of the memory that a free id stands for (common/abi/trim.h) */
		uint32_t free_id; /* the stack of free ids, kept in the same array */
	} * slots;
};

/* Returns 0 when there is no id, or no memory. */
uint32_t id_take(struct id_alloc *ids, void *owner);
/* Takes @id if it is in range and free. This is quick only for an id above all earlier ones. */
bool id_claim(struct id_alloc *ids, uint32_t id, void *owner);
void id_return(struct id_alloc *ids, uint32_t id);
void id_alloc_free(struct id_alloc *ids);
/* Takes one off the warmth of each free id. Returns false, at no cost, if all were cold already. */
bool ids_cool(struct id_alloc *ids);

/* Returns NULL if @id is free or out of range. */
static inline void *id_owner(const struct id_alloc *ids, uint32_t id)
{
	return id && id <= ids->highest ? ids->slots[id].owner : NULL;
}

static inline bool id_is_cold(const struct id_alloc *ids, uint32_t id)
{
	return ids->slots[id].warmth <= COLD_PAGES;
}

static inline uint32_t ids_in_use(const struct id_alloc *ids)
{
	return ids->highest - ids->free_count;
}

#endif
