/*
 * The allocator for one size of chunk in one direction: a bitmap that hands out the lowest free
 * index. The chunks in use so stay at the start of the pool, and a process maps only that start.
 *
 * A send pool lies in the arena. The program's threads and acceld change it with atomic operations
 * and no lock, so neither waits for the other, even if that one is stopped. A receive pool lies in
 * the receive allocator, under its lock.
 *
 * acceld gives the pages of a chunk back to the kernel once it has stayed free for a few seconds
 * (slowpath/tcp/trim.c).
 */
#ifndef ACCEL_CHUNK_POOL_H
#define ACCEL_CHUNK_POOL_H

#include "common/abi/stream.h"
#include "common/abi/trim.h"

#define GROUP_CHUNKS 32u
#define NO_CHUNK UINT32_MAX

enum pool_access {
	POOL_LOCKED, /* the caller holds a lock on the chunk pool */
	POOL_SHARED, /* others may change it at the same time */
};

struct chunk_pool {
	_Atomic uint32_t used;
	/* No chunk at or above this index is taken, or has pages. Only acceld lowers it. */
	_Atomic uint32_t end;
	_Atomic uint32_t first_group; /* a hint: the groups below it are full */
	/*
	 * One word for each GROUP_CHUNKS chunks. The low half has a bit for each chunk that is
	 * taken, and the high half for each that is being trimmed.
	 */
	_Atomic uint64_t groups[SMALL_CHUNKS / GROUP_CHUNKS];
	_Atomic uint8_t warmth[SMALL_CHUNKS]; /* see WARM in common/abi/trim.h */
};

static inline uint32_t group_bit(uint32_t index)
{
	return 1u << index % GROUP_CHUNKS;
}

static inline bool chunk_pool_is_taken(struct chunk_pool *pool, uint32_t index)
{
	return load_relaxed(&pool->groups[index / GROUP_CHUNKS]) & group_bit(index);
}

ALWAYS_INLINE void chunk_pool_count(struct chunk_pool *pool, int change, enum pool_access access)
{
	if (access == POOL_SHARED)
		atomic_fetch_add(&pool->used, (uint32_t)change);
	else
		store_relaxed(&pool->used, load_relaxed(&pool->used) + (uint32_t)change);
}

/* Takes chunk @index, if its group's word still equals @seen. */
ALWAYS_INLINE bool chunk_pool_try(struct chunk_pool *pool, uint32_t index, uint64_t seen,
				  enum pool_access access)
{
	_Atomic uint64_t *group = &pool->groups[index / GROUP_CHUNKS];
	uint32_t end;

	if (access == POOL_LOCKED)
		store_relaxed(group, seen | group_bit(index));
	else if (!atomic_compare_exchange_weak(group, &seen, seen | group_bit(index)))
		return false;
	store_relaxed(&pool->warmth[index], WARM);
	chunk_pool_count(pool, 1, access);
	end = atomic_load(&pool->end);
	while (unlikely(end <= index) && !atomic_compare_exchange_weak(&pool->end, &end, index + 1))
		continue;
	return true;
}

/*
 * Takes the lowest free index from @lowest, which is 0 or 1, up to @limit. NO_CHUNK if there is
 * none.
 */
ALWAYS_INLINE uint32_t chunk_pool_take(struct chunk_pool *pool, uint32_t lowest, uint32_t limit,
				       enum pool_access access)
{
	uint32_t group = load_relaxed(&pool->first_group);

	if (unlikely(load_relaxed(&pool->used) + lowest >= limit))
		return NO_CHUNK;
	while (group < (limit + GROUP_CHUNKS - 1) / GROUP_CHUNKS) {
		uint64_t seen = load_relaxed(&pool->groups[group]);
		uint32_t unavailable =
			(uint32_t)(seen | seen >> GROUP_CHUNKS) | (group ? 0 : lowest);
		uint32_t index;

		if (unavailable == UINT32_MAX) {
			store_relaxed(&pool->first_group, ++group);
			continue;
		}
		index = group * GROUP_CHUNKS + (uint32_t)__builtin_ctz(~unavailable);
		if (unlikely(index >= limit))
			break;
		if (likely(chunk_pool_try(pool, index, seen, access)))
			return index;
	}
	/*
	 * `used` says that a chunk is free, so a race has left the hint too high. Reset the hint,
	 * and the next call finds the chunk.
	 */
	store_relaxed(&pool->first_group, 0);
	return NO_CHUNK;
}

static inline void chunk_pool_lower_hint(struct chunk_pool *pool, uint32_t group)
{
	if (group < load_relaxed(&pool->first_group))
		store_relaxed(&pool->first_group, group);
}

/* Returns false, and changes nothing, if the chunk is free already. */
ALWAYS_INLINE bool chunk_pool_put(struct chunk_pool *pool, uint32_t index, enum pool_access access)
{
	_Atomic uint64_t *group = &pool->groups[index / GROUP_CHUNKS];

	if (unlikely(!chunk_pool_is_taken(pool, index)))
		return false;
	if (access == POOL_SHARED)
		atomic_fetch_and(group, ~(uint64_t)group_bit(index));
	else
		store_relaxed(group, load_relaxed(group) & ~(uint64_t)group_bit(index));
	chunk_pool_count(pool, -1, access);
	chunk_pool_lower_hint(pool, index / GROUP_CHUNKS);
	return true;
}

/* The id of the first small or large chunk, counted from the start of its direction's chunks. */
static inline uint32_t first_of_class(bool large)
{
	return large ? SMALL_CHUNKS : 0;
}

static inline uint32_t size_of_class(bool large)
{
	return large ? LARGE_CHUNKS : SMALL_CHUNKS;
}

#endif
