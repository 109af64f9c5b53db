#include "shim/daemon/mapping.h"

#include <sys/mman.h>

#include "shim/daemon/shared.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/mutex.h"

#define ARENA_BYTES (GRANULES * GRANULE)

_Static_assert(offsetof(struct shared, ready_lists[MAX_READY_SETS]) == sizeof(struct shared),
	       "nothing that follows them would be mapped");
_Static_assert(GRANULE % LARGE_CHUNK == 0 && POOL_BYTES % GRANULE == 0, "a chunk is in one");
_Static_assert(offsetof(struct arena, endpoints) % sizeof(struct endpoint) == 0 &&
		       sizeof(((struct arena *)0)->more_watchers[0]) == sizeof(struct endpoint),
	       "an endpoint is in one, and so are its watchers");

_Atomic bool granule_is_mapped[GRANULES] SPARSE;

static struct mutex lock;
/* The granules that are being mapped, and may not be flagged yet. `end` is 0 if there are none. */
static struct {
	_Atomic size_t first, end;
} growth;
static bool is_whole; /* there was no place for a mapping with holes, so it has none */

static void set_flags(size_t first, size_t end, bool mapped)
{
	for (size_t granule = first; granule < end; granule++)
		store_release(&granule_is_mapped[granule], mapped);
}

/*
 * Grows the mapping that ends at @end by @more bytes. Unlike a new mapping, this needs no
 * descriptor, and mlockall(MCL_FUTURE) does not apply to it.
 */
static long extend(uint8_t *end, size_t more)
{
	size_t page = (size_t)getpagesize();

	return sys(SYS_mremap, end - page, page, page + more, 0);
}

/* Makes a new PROT_NONE mapping usable, but keeps it out of core dumps and memory locking. */
static void leave_unlocked(long address, size_t size)
{
	sys(SYS_madvise, address, size, MADV_DONTDUMP);
	/* Under mlockall(MCL_FUTURE), a mapping that began accessible would have been filled. */
	sys(SYS_munlock, address, size);
	sys(SYS_mprotect, address, size, PROT_READ | PROT_WRITE);
}

/* Maps one page and extends that, so that only one page counts against RLIMIT_MEMLOCK. */
static long map_granules(uint8_t *base, int fd, size_t first, size_t end)
{
	size_t page = (size_t)getpagesize();
	uint8_t *start = base + first * GRANULE;
	long result = sys(SYS_mmap, start, page, PROT_NONE,
			  MAP_SHARED | MAP_NORESERVE | MAP_FIXED_NOREPLACE, fd, first * GRANULE);

	if (result < 0)
		return result;
	leave_unlocked(result, page);
	result = extend(start + page, (end - first) * GRANULE - page);
	if (result < 0)
		sys(SYS_munmap, start, page);
	return min_of(result, 0);
}

/*
 * Leaves the table of @size bytes at @offset unmapped, except for its start, from which the mapping
 * will grow. The start covers the first entry, if that is no larger than a large chunk.
 */
static void plan_hole(size_t offset, size_t size)
{
	set_flags((offset + LARGE_CHUNK) / GRANULE + 1, (offset + size) / GRANULE, false);
}

#define PLAN_HOLE(table) \
	plan_hole(offsetof(struct arena, table), sizeof(((struct arena *)0)->table))

static void plan_mailbox(size_t offset)
{
	const size_t unused = offsetof(struct mailbox, lanes[1]);

	plan_hole(offset + unused, sizeof(struct mailbox) - unused);
}

/* Flags what is mapped from the start: everything but the bulk of the large tables. */
static void plan_first_mapping(void)
{
	const size_t ready_lists =
		offsetof(struct arena, program) + offsetof(struct shared, ready_lists);

	set_flags(0, GRANULES, true);
	for (uint32_t pool = RX_POOL; pool <= TX_POOL; pool += POOL_CHUNKS) {
		plan_hole(chunk_offset(pool), (size_t)SMALL_CHUNKS * SMALL_CHUNK);
		plan_hole(chunk_offset(pool + SMALL_CHUNKS), (size_t)LARGE_CHUNKS * LARGE_CHUNK);
	}
	plan_hole(chunk_offset(FIRST_PERSISTENT), (size_t)PERSISTENT_CHUNKS * LARGE_CHUNK);
	for (size_t core = 0; core < MAX_CORES; core++)
		plan_mailbox(offsetof(struct arena, to_fast) + core * sizeof(struct mailbox));
	plan_mailbox(offsetof(struct arena, to_slow));
	PLAN_HOLE(endpoints);
	PLAN_HOLE(more_watchers);
	PLAN_HOLE(ready_sets);
	PLAN_HOLE(holders);
	PLAN_HOLE(accept_queues);
	plan_hole(ready_lists, ARENA_BYTES - ready_lists);
}

/* Finds the next range of flagged granules from *@first to @limit. Returns its end, or 0. */
static size_t next_range(size_t *first, size_t limit)
{
	size_t end;

	while (*first < limit && !load_relaxed(&granule_is_mapped[*first]))
		++*first;
	for (end = *first; end < limit && load_relaxed(&granule_is_mapped[end]); end++)
		continue;
	return end > *first ? end : 0;
}

static void unmap_ranges(uint8_t *base, size_t limit)
{
	for (size_t first = 0, end; (end = next_range(&first, limit)); first = end)
		sys(SYS_munmap, base + first * GRANULE, (end - first) * GRANULE);
}

static long map_with_holes(uint8_t *base, int fd, uint32_t token)
{
	size_t holder_end = offsetof(struct arena, holders) +
			    (token % MAX_PROCESSES + 1) * sizeof(struct holder);

	plan_first_mapping();
	set_flags(offsetof(struct arena, holders) / GRANULE, holder_end / GRANULE + 1, true);
	for (size_t first = 0, end; (end = next_range(&first, GRANULES)); first = end) {
		long result = map_granules(base, fd, first, end);

		if (result) {
			unmap_ranges(base, first);
			return result;
		}
	}
	return (long)base;
}

static long map_whole(int fd)
{
	long address = sys(SYS_mmap, huge_aligned_room(ARENA_BYTES), ARENA_BYTES, PROT_NONE,
			   MAP_SHARED | MAP_NORESERVE, fd, 0);

	if (address < 0)
		return address;
	leave_unlocked(address, ARENA_BYTES);
	set_flags(0, GRANULES, true);
	is_whole = true;
	return address;
}

/*
 * Returns an address for the arena at which no other mapping will land in its holes. The kernel
 * maps downwards from near the shim's own address, and puts a program and its heap at two thirds of
 * that. Runtimes that choose addresses themselves keep below half. Nine sixteenths is terabytes
 * from both, and as random as the shim's address.
 */
static uint8_t *remote_address(void)
{
	return (uint8_t *)((uintptr_t)&lock / 16 * 9 & -HUGE_PAGE_BYTES);
}

int arena_map(int fd, uint32_t token)
{
	long address = map_with_holes(remote_address(), fd, token);

	/* A sanitizer's shadow memory may lie there. */
	if (address == -EEXIST)
		address = map_whole(fd);
	if (address < 0)
		return (int)address;
	session.arena = (struct arena *)address;
	sparse_note(session.arena, ARENA_BYTES);
	return 0;
}

void arena_unmap(void)
{
	unmap_ranges((uint8_t *)session.arena, GRANULES);
	sparse_forget(session.arena);
	session.arena = NULL;
	is_whole = false;
}

void arena_blank_out(void)
{
	mutex_lock(&lock, RANK_ARENA_MAPPING);
	for (size_t first = 0, end; (end = next_range(&first, GRANULES)); first = end) {
		uint8_t *start = (uint8_t *)session.arena + first * GRANULE;
		size_t size = (end - first) * GRANULE;

		/*
		 * With no memory for that, it is still better to lose the mapping than to keep it.
		 */
		if (sys(SYS_mmap, start, size, PROT_READ | PROT_WRITE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) < 0)
			sys(SYS_munmap, start, size);
	}
	mutex_unlock(&lock);
}

bool arena_grow_to(size_t granule)
{
	size_t first = granule + 1;
	bool mapped;

	mutex_lock(&lock, RANK_ARENA_MAPPING);
	while (!load_relaxed(&granule_is_mapped[first - 1]))
		first--;
	atomic_store(&growth.first, first);
	atomic_store(&growth.end, granule + 1);
	mapped = first > granule || extend((uint8_t *)session.arena + first * GRANULE,
					   (granule + 1 - first) * GRANULE) >= 0;
	if (mapped)
		set_flags(first, granule + 1, true);
	atomic_store(&growth.end, 0);
	mutex_unlock(&lock);
	return mapped;
}

bool arena_reach(const void *address, size_t size)
{
	size_t last = granule_of((const uint8_t *)address + size - 1);

	for (size_t granule = last + 1; granule-- > granule_of(address);) {
		if (!load_acquire(&granule_is_mapped[granule]) && !arena_grow_to(granule))
			return false;
	}
	return true;
}

uint32_t arena_reach_holders(void)
{
	uint32_t slots = clamp(atomic_load(&session.arena->process_slots), 1u, MAX_PROCESSES);

	return arena_reach(session.arena->holders, slots * sizeof(struct holder)) ? slots : 0;
}

bool another_process_holds(size_t table, uint32_t id)
{
	uint32_t slots = arena_reach_holders();

	for (struct holder *at = session.arena->holders; at < session.arena->holders + slots;
	     at++) {
		_Atomic uint64_t *words = (_Atomic uint64_t *)((uint8_t *)at + table);

		if (at != session.holder && atomic_load(&words[id / 64]) & bit_of(id))
			return true;
	}
	return !slots;
}

uint32_t arena_reach_lane(uint32_t cpu)
{
	for (struct mailbox *box = session.arena->to_fast; box < session.arena->to_fast + MAX_CORES;
	     box++) {
		if (!arena_reach(&box->lanes[lane_of_cpu(cpu)], sizeof(box->lanes[0])))
			return 0;
	}
	return arena_open_lane(session.arena, cpu);
}

/* The first granule beyond the used part of the chunk pool that starts at chunk @first_id. */
static size_t granules_needed(uint32_t first_id, _Atomic uint32_t *end)
{
	size_t chunks = clamp(atomic_load(end), 1u, size_of_class(chunk_is_large(first_id)));

	return (chunk_offset(first_id) + chunks * chunk_capacity(first_id) - 1) / GRANULE + 1;
}

/*
 * Unmaps a chunk pool beyond its @end. Whoever takes a chunk raises that end before any thread
 * learns of the chunk and reads its granule's flag. This clears the flags and then reads the end
 * again. So either that thread finds the flag clear and waits for the lock, or the chunk stays
 * mapped.
 */
static void shrink_pool(uint32_t first_id, _Atomic uint32_t *end)
{
	size_t limit = (chunk_offset(first_id) + (size_t)size_of_class(chunk_is_large(first_id)) *
							 chunk_capacity(first_id)) /
		       GRANULE;
	size_t needed = granules_needed(first_id, end), top = needed, kept;

	while (top < limit && load_relaxed(&granule_is_mapped[top]))
		top++;
	if (top == needed)
		return;
	set_flags(needed, top, false);
	full_fence();
	kept = clamp(granules_needed(first_id, end), needed, top);
	if (kept < top &&
	    sys(SYS_munmap, (uint8_t *)session.arena + kept * GRANULE, (top - kept) * GRANULE))
		kept = top;
	set_flags(needed, kept, true);
}

void arena_shrink(void)
{
	assert_holds(RANK_PROCESS);
	if (is_whole)
		return;
	mutex_lock(&lock, RANK_ARENA_MAPPING);
	for (int large = 0; large < 2; large++) {
		shrink_pool(RX_POOL + first_of_class(large),
			    &session.arena->receive_pool_ends[large]);
		shrink_pool(TX_POOL + first_of_class(large), &session.arena->send_pools[large].end);
	}
	mutex_unlock(&lock);
}

void arena_mapping_after_fork(void)
{
	size_t first = atomic_load(&growth.first), end = atomic_exchange(&growth.end, 0);

	lock = (struct mutex){ MUTEX_FREE };
	if (!end)
		return;
	while (first < end && load_relaxed(&granule_is_mapped[first]))
		first++;
	if (first < end)
		sys(SYS_munmap, (uint8_t *)session.arena + first * GRANULE,
		    (end - first) * GRANULE);
}
