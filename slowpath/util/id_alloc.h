/* Hands out small numbers, the last returned first, so that the memory they index stays warm. */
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
uint32_t id_take(struct id_alloc *pool, void *owner);
/* Takes @id, which may be any number, if it is free. It is quick only above all earlier ones. */
bool id_claim(struct id_alloc *pool, uint32_t id, void *owner);
void id_return(struct id_alloc *pool, uint32_t id);
void id_alloc_free(struct id_alloc *pool);
/* Takes one off the warmth of each free id. Returns false, at no cost, if all were cold already. */
bool ids_cool(struct id_alloc *pool);

/* @id may be any number. */
static inline void *id_owner(const struct id_alloc *pool, uint32_t id)
{
	return id && id <= pool->highest ? pool->slots[id].owner : NULL;
}

static inline bool id_is_cold(const struct id_alloc *pool, uint32_t id)
{
	return pool->slots[id].warmth <= COLD_PAGES;
}

static inline uint32_t ids_in_use(const struct id_alloc *pool)
{
	return pool->highest - pool->free_count;
}

#endif
