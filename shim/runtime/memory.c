#include "shim/runtime/memory.h"

#include <sys/mman.h>

#include "shim/runtime/libc.h"

#define BLOCK_BYTES (64 * KIB)

struct free_object {
	uintptr_t untouched;
	struct free_object *next;
};

struct scratch {
	size_t size;
	_Alignas(max_align_t) char bytes[];
};

/* Kept for the next call, which is likely to need as much. */
static struct scratch *_Atomic spare;

static _Atomic uint32_t apart_begun, apart_ended;
static _Atomic bool apart_held;

static void *map_as(size_t size, int protection)
{
	long address = sys(SYS_mmap, NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return address < 0 ? NULL : (void *)address;
}

static void *map_private(size_t size)
{
	return map_as(size, PROT_READ | PROT_WRITE);
}

void memory_prepare(void)
{
	uintptr_t start = ((uintptr_t)__bss_start + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;

	sys(SYS_madvise, start, (uintptr_t)_end - start, MADV_NOHUGEPAGE);
}

uint32_t apart_count(void)
{
	return atomic_load(&apart_ended);
}

/* Each side writes and then reads, so at least one of this and map_apart() sees the other. */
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
	/* Where every mapping gets huge pages, they would back what is unused or was purged. */
	sys(SYS_madvise, guard + PAGE_BYTES, size, MADV_NOHUGEPAGE);
	if (!sys(SYS_mprotect, guard + PAGE_BYTES, size, PROT_READ | PROT_WRITE))
		return guard + PAGE_BYTES;
	unmap_apart(guard + PAGE_BYTES, size);
	return NULL;
}

void unmap_apart(void *memory, size_t size)
{
	sys(SYS_munmap, (char *)memory - PAGE_BYTES, size + 2 * PAGE_BYTES);
}

void *slab_take(struct slab *slab)
{
	struct free_object *object = slab->free;

	if (object) {
		slab->free = object->next;
		return object;
	}
	if ((size_t)(slab->end - slab->fresh) < slab->size) {
		char *block = slab->apart ? map_apart(BLOCK_BYTES) : map_private(BLOCK_BYTES);

		if (!block)
			return NULL;
		slab->fresh = block;
		slab->end = block + BLOCK_BYTES;
	}
	slab->fresh += slab->size;
	return slab->fresh - slab->size;
}

void slab_return(struct slab *slab, void *object)
{
	struct free_object *freed = object;

	freed->next = slab->free;
	slab->free = freed;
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
