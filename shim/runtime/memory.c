#include "shim/runtime/memory.h"

#include <sys/mman.h>

#include "shim/runtime/libc.h"

#define BLOCK_BYTES ((size_t)64 * KIB)
#define KEPT_EMPTY_BLOCKS 16u

#define SPARSE_RANGES 128u
#define SMALLEST_SPARSE MIB

struct free_object {
	uintptr_t untouched; /* may be a refcount: see struct slab */
	struct free_object *next;
};

/* The header of a block. Each slot of the block holds a pointer to this header, then an object. */
struct slab_block {
	struct slab_block *next;
	struct free_object *free;
	uint32_t used;
	uint32_t carved; /* slots that have been used since the block last gave up its pages */
};

struct slot {
	struct slab_block *block;
	char object[];
};

struct scratch {
	size_t size;
	_Alignas(max_align_t) char bytes[];
};

/* The last scratch memory to be returned. The next call is likely to need as much. */
static struct scratch *_Atomic spare;

/* How many calls of map_apart() have begun, and how many have made their mapping. */
static _Atomic uint32_t apart_begun, apart_ended;
static _Atomic bool apart_held;

/* A thread claims an entry by setting `start`. The entry is valid once `end` is set too. */
static struct {
	_Atomic uintptr_t start, end;
} sparse_ranges[SPARSE_RANGES];

static void *map_as(size_t size, int protection)
{
	long address = sys(SYS_mmap, NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return address < 0 ? NULL : (void *)address;
}

static void *map_private(size_t size)
{
	return map_as(size, PROT_READ | PROT_WRITE);
}

static struct sparse_range zeroed_data(void)
{
	return (struct sparse_range){ ((uintptr_t)__bss_start + PAGE_BYTES - 1) & -PAGE_BYTES,
				      ((uintptr_t)_end + PAGE_BYTES - 1) & -PAGE_BYTES };
}

void memory_prepare(void)
{
	struct sparse_range data = zeroed_data();

	sys(SYS_madvise, data.start, data.end - data.start, MADV_NOHUGEPAGE);
}

void sparse_note(const void *start, size_t size)
{
	for (size_t i = 0; i < SPARSE_RANGES; i++) {
		uintptr_t unused = 0;

		if (atomic_compare_exchange_strong(&sparse_ranges[i].start, &unused,
						   (uintptr_t)start)) {
			atomic_store(&sparse_ranges[i].end, (uintptr_t)start + size);
			return;
		}
	}
}

void sparse_forget(const void *start)
{
	for (size_t i = 0; i < SPARSE_RANGES; i++) {
		if (atomic_load(&sparse_ranges[i].start) == (uintptr_t)start) {
			atomic_store(&sparse_ranges[i].end, 0);
			atomic_store(&sparse_ranges[i].start, 0);
		}
	}
}

struct sparse_range sparse_range_after(uintptr_t address)
{
	struct sparse_range first = zeroed_data();

	if (first.end <= address)
		first = (struct sparse_range){ UINTPTR_MAX, UINTPTR_MAX };
	for (size_t i = 0; i < SPARSE_RANGES; i++) {
		struct sparse_range range = { atomic_load(&sparse_ranges[i].start),
					      atomic_load(&sparse_ranges[i].end) };

		if (range.start && range.end > address && range.start < first.start)
			first = range;
	}
	return first;
}

uint32_t apart_count(void)
{
	return atomic_load(&apart_ended);
}

/*
 * This function and map_apart() each write their own variable and then read the other's, so at
 * least one of them sees the other.
 */
bool apart_hold(uint32_t count)
{
	atomic_store(&apart_held, true);
	if (atomic_load(&apart_begun) == count)
		return true;
	apart_release();
	return false;
}

void apart_release(void)
{
	atomic_store(&apart_held, false);
}

void *map_apart(size_t size)
{
	const struct timespec nap = { 0, 1000 };
	char *guard;

	atomic_fetch_add(&apart_begun, 1);
	while (atomic_load(&apart_held))
		sys(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &nap, NULL);
	guard = map_as(size + 2 * PAGE_BYTES, PROT_NONE);
	atomic_fetch_add(&apart_ended, 1);
	if (!guard)
		return NULL;
	/*
	 * If transparent huge pages are always on, they would back memory that is unused or purged.
	 */
	sys(SYS_madvise, guard + PAGE_BYTES, size, MADV_NOHUGEPAGE);
	if (size >= SMALLEST_SPARSE) {
		sparse_note(guard + PAGE_BYTES, size);
		/* After mlockall(MCL_FUTURE), the mprotect() below would populate every page. */
		sys(SYS_munlock, guard + PAGE_BYTES, size);
	}
	if (!sys(SYS_mprotect, guard + PAGE_BYTES, size, PROT_READ | PROT_WRITE))
		return guard + PAGE_BYTES;
	unmap_apart(guard + PAGE_BYTES, size);
	return NULL;
}

void unmap_apart(void *memory, size_t size)
{
	sparse_forget(memory);
	sys(SYS_munmap, (char *)memory - PAGE_BYTES, size + 2 * PAGE_BYTES);
}

static size_t slot_bytes(const struct slab *slab)
{
	return sizeof(struct slot) + slab->size;
}

static bool is_full(const struct slab *slab, const struct slab_block *block)
{
	return sizeof(*block) + (block->used + 1) * slot_bytes(slab) > BLOCK_BYTES;
}

void *slab_take(struct slab *slab)
{
	struct slab_block *block = slab->with_room;
	void *object;

	if (!block)
		block = slab->with_room =
			slab->apart ? map_apart(BLOCK_BYTES) : map_private(BLOCK_BYTES);
	if (!block)
		return NULL;
	slab->empty_blocks -= !block->used && block->carved;
	object = block->free;
	if (object) {
		block->free = block->free->next;
	} else {
		struct slot *slot =
			(struct slot *)((char *)(block + 1) + block->carved++ * slot_bytes(slab));

		slot->block = block;
		object = slot->object;
	}
	block->used++;
	if (is_full(slab, block))
		slab->with_room = block->next;
	return object;
}

void slab_return(struct slab *slab, void *object)
{
	struct slab_block *block = container_of(object, struct slot, object)->block;
	struct free_object *freed = object;

	if (is_full(slab, block)) {
		block->next = slab->with_room;
		slab->with_room = block;
	}
	freed->next = block->free;
	block->free = freed;
	if (--block->used)
		return;
	if (slab->empty_blocks < KEPT_EMPTY_BLOCKS) {
		slab->empty_blocks++;
		return;
	}
	/* The first page stays, for the header. */
	block->free = NULL;
	block->carved = 0;
	sys(SYS_madvise, (char *)block + PAGE_BYTES, BLOCK_BYTES - PAGE_BYTES, MADV_DONTNEED);
}

static void unmap_scratch(struct scratch *scratch)
{
	if (scratch)
		sys(SYS_munmap, scratch, scratch->size);
}

void *scratch_take(size_t size)
{
	struct scratch *scratch = atomic_exchange(&spare, NULL);

	size += sizeof(*scratch);
	if (!scratch || scratch->size < size) {
		unmap_scratch(scratch);
		scratch = map_private(2 * size);
		if (!scratch)
			return NULL;
		scratch->size = 2 * size;
	}
	return scratch->bytes;
}

void scratch_return(void *scratch)
{
	unmap_scratch(atomic_exchange(&spare, container_of(scratch, struct scratch, bytes)));
}
