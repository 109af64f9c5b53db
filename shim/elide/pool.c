#include "shim/elide/pool.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "shim/elide/policy.h"
#include "shim/elide/pool_support.h"

/* Until there are blocks, no pointer lies within BLOCK_SPACE of it. */
#define NO_BLOCKS (UINTPTR_MAX / 2)

/* Free pages that stay backed for reuse, with a quarter of those in use. Asking jemalloc for their
 * number takes microseconds. */
#define MOST_DIRTY (18 * MIB)
#define CHECK_EVERY (64 * MIB)

_Atomic uintptr_t blocks_start = NO_BLOCKS;

static uintptr_t blocks_next;
static extent_hooks_t block_hooks;
static unsigned block_arena;
static bool used;
static size_t surplus; /* freed and not taken again, since the last check */

/* Evaluates a call into jemalloc, which may change errno. */
#define IN_POOL(call)                      \
	({                                 \
		int saved_ = errno;        \
		mutex_lock(&pool_mutex);   \
		used = true;               \
		__auto_type got_ = (call); \
		mutex_unlock(&pool_mutex); \
		errno = saved_;            \
		got_;                      \
	})

/* Counts freed bytes. jemalloc purges by time, and only while it is being called. */
static void bound_dirty_pages(size_t freed)
{
	static size_t unchecked;
	uint64_t epoch = 1;
	size_t pages = 0, size = sizeof(pages);

	unchecked += freed;
	surplus += freed;
	if (likely(unchecked < CHECK_EVERY && surplus < MOST_DIRTY))
		return;
	unchecked = surplus = 0;
	pool_mallctl("epoch", NULL, NULL, &epoch, sizeof(epoch));
	pool_mallctl("stats.arenas.0.pdirty", &pages, &size, NULL, 0);
	if (pages * PAGE_BYTES < MOST_DIRTY + extents_held() / 4)
		return;
	pool_mallctl("arena.0.purge", NULL, NULL, NULL, 0);
	/* A program whose needs swing this far will have most of them backed again. */
	policy_cost(NULL, pages * PAGE_BYTES * BACKING_FACTOR / 2);
}

static size_t shrink(void *memory, size_t size)
{
	size_t before = pool_sallocx(memory, 0), after = pool_xallocx(memory, size, 0, 0);

	bound_dirty_pages(before - min_of(before, after));
	return after;
}

static void give_back(void *memory)
{
	size_t size = pool_sallocx(memory, 0);

	pool_dallocx(memory, 0);
	bound_dirty_pages(size);
}

static void *take(size_t size, int flags)
{
	surplus -= min_of(surplus, size);
	return pool_mallocx(size, flags);
}

void *pool_take(size_t size, bool page_aligned)
{
	return IN_POOL(take(size, page_aligned ? MALLOCX_ALIGN(PAGE_BYTES) : 0));
}

size_t pool_shrink(void *memory, size_t size)
{
	return IN_POOL(shrink(memory, max_of(size, (size_t)1)));
}

void pool_return(void *memory)
{
	if (memory)
		IN_POOL((give_back(memory), 0));
}

size_t pool_size_of(const void *memory)
{
	return IN_POOL(pool_sallocx(memory, 0));
}

void pool_trim(void)
{
	/* 4096 is MALLCTL_ARENAS_ALL. */
	if (used)
		IN_POOL(pool_mallctl("arena.4096.purge", NULL, NULL, NULL, 0));
}

/* Blocks come from one reserved range, so that free() knows them by their address. */
static void *extend_blocks(extent_hooks_t *hooks UNUSED, void *wanted, size_t size,
			   size_t alignment, bool *zeroed, bool *committed, unsigned arena UNUSED)
{
	uintptr_t start = (blocks_next + alignment - 1) / alignment * alignment;
	uintptr_t room = load_relaxed(&blocks_start) + BLOCK_SPACE - blocks_next;

	if (wanted || size > room || start - blocks_next > room - size ||
	    sys(SYS_mprotect, blocks_next, start + size - blocks_next, PROT_READ | PROT_WRITE))
		return NULL;
	blocks_next = start + size;
	*zeroed = *committed = true;
	return (void *)start;
}

static void create_block_arena(void)
{
	size_t size = sizeof(extent_hooks_t *);
	extent_hooks_t *hooks;
	struct rlimit limit;
	long space;

	/* The reservation must not come out of what the program may map. */
	if (sys(SYS_prlimit64, 0, RLIMIT_AS, NULL, &limit) || limit.rlim_cur != RLIM_INFINITY ||
	    pool_mallctl("arena.0.extent_hooks", (void *)&hooks, &size, NULL, 0))
		return;
	space = sys(SYS_mmap, NULL, BLOCK_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (space < 0)
		return;
	blocks_next = (uintptr_t)space;
	store_relaxed(&blocks_start, blocks_next);
	block_hooks = (extent_hooks_t){ .alloc = extend_blocks,
					.purge_forced = hooks->purge_forced,
					.split = hooks->split,
					.merge = hooks->merge };
	hooks = &block_hooks;
	size = sizeof(block_arena);
	pool_mallctl("arenas.create", &block_arena, &size, (void *)&hooks,
		     sizeof(extent_hooks_t *));
}

static void *take_block(size_t size)
{
	static bool tried;

	if (!tried)
		create_block_arena();
	tried = true;
	if (!block_arena || size >= BLOCK_SPACE)
		return NULL;
	return take(size,
		    MALLOCX_ARENA(block_arena) | MALLOCX_TCACHE_NONE | MALLOCX_ALIGN(PAGE_BYTES));
}

void *pool_take_block(size_t size)
{
	return IN_POOL(take_block(size));
}
