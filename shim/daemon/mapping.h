/*
 * This process's mapping of the arena.
 *
 * The arena is 1.9 GB, and all of a mapping counts against RLIMIT_AS. So of each large table only
 * the start is mapped, and the mapping grows in place as entries come into use. The layout is that
 * of struct arena, with holes, at an address far from where the kernel puts other mappings.
 *
 * Call arena_reach() before touching an entry that this process has not touched before, and before
 * each use of a chunk. Only the chunk pools shrink again.
 */
#ifndef ACCEL_SHIM_MAPPING_H
#define ACCEL_SHIM_MAPPING_H

#include "shim/daemon/session.h"

/* The unit of mapping. No chunk lies in two of them. */
#define GRANULE ((size_t)128 * KIB)
#define GRANULES ((sizeof(struct arena) + GRANULE - 1) / GRANULE)

extern _Atomic bool granule_is_mapped[GRANULES];

/* Maps the arena of @fd as session.arena, with the holder of @token. Returns 0 or -errno. */
int arena_map(int fd, uint32_t token);
/* Undoes arena_map(). No other thread may be using the arena. */
void arena_unmap(void);
/* Puts private, zeroed memory in the place of all that is mapped. */
void arena_blank_out(void);

/*
 * Maps all from the nearest mapped granule below up to @granule. Any lock may be held. It is not
 * marked COLD, since GCC 12 then takes all that follows arena_reach_byte() for cold too.
 */
NOINLINE bool arena_grow_to(size_t granule);

static inline size_t granule_of(const void *address)
{
	return ((uintptr_t)address - (uintptr_t)session.arena) / GRANULE;
}

/* Maps the byte at @address, and any chunk that holds it. False if address space has run out. */
static inline bool arena_reach_byte(const void *address)
{
	return likely(load_acquire(&granule_is_mapped[granule_of(address)])) ||
	       arena_grow_to(granule_of(address));
}

/* The same for @size bytes. */
bool arena_reach(const void *address, size_t size);

/* Maps endpoint @id and its bitmap of watchers. Neither crosses a granule's boundary. */
static inline bool arena_reach_endpoint(uint32_t id)
{
	return arena_reach_byte(&session.arena->endpoints[id]) &&
	       arena_reach_byte(&session.arena->more_watchers[id]);
}

static inline bool arena_reach_holder(uint32_t token)
{
	return arena_reach(&session.arena->holders[token % MAX_PROCESSES], sizeof(struct holder));
}

/* Maps the holders of all processes. Returns the number of slots, or 0 on failure. */
uint32_t arena_reach_holders(void);

/*
 * Whether another process has bit @id set in the bitmap at offset @table of its struct holder. Also
 * true if the holders cannot be mapped.
 */
bool another_process_holds(size_t table, uint32_t id);

/* Opens and returns the lane of the fast path's mailboxes for @cpu, or 0 if it cannot be mapped. */
uint32_t arena_reach_lane(uint32_t cpu);

/* Unmaps what acceld has trimmed off the chunk pools. It needs an acceld. */
void arena_shrink(void);

/* In a forked child: undoes a growth that another thread of the parent had begun. */
void arena_mapping_after_fork(void);

#endif
