/* Giving memory back, also where pages are larger than here, as they often are on arm64. */
#include <string.h>
#include <unistd.h>

#include "tests/unit/rig/test.h"

#define CHUNKS 256u
#define FILLING 0x5a

static int page_bytes;

/* Not a function: libc declares its own as constant, so the compiler may reuse an old result. */
#define getpagesize() page_bytes
#include "common/trim.h"
#undef getpagesize

static struct chunk_store *filled_store(void)
{
	struct chunk_store *store = mmap(NULL, sizeof(*store), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(store != MAP_FAILED);
	memset(store->bytes, FILLING, (size_t)CHUNKS * SMALL_CHUNK);
	return store;
}

static bool page_is_unused(struct chunk_store *store, const uint64_t *unused, uint32_t id)
{
	intptr_t page = (intptr_t)(store->bytes + chunk_offset(id)) / page_bytes * page_bytes;
	intptr_t first = (page - (intptr_t)store->bytes) / (intptr_t)SMALL_CHUNK;

	for (intptr_t at = first; at < first + page_bytes / (intptr_t)SMALL_CHUNK; at++) {
		if (at < 0 || !(unused[at / 64] & bit_of((uint32_t)at)))
			return false;
	}
	return true;
}

TEST(only_pages_with_no_chunk_in_use_are_freed)
{
	const uint32_t in_use[] = { 0, 3, 4, 21, 90, 91, 200, CHUNKS - 1 };
	uint64_t unused[SMALL_CHUNKS / 64] = { 0 };

	memset(unused, 0xff, CHUNKS / 8);
	for (size_t i = 0; i < ARRAY_SIZE(in_use); i++)
		unused[in_use[i] / 64] &= ~bit_of(in_use[i]);
	for (page_bytes = getpagesize(); page_bytes <= (int)(64 * KIB); page_bytes *= 4) {
		struct chunk_store *store = filled_store();

		trim_pages(store, RX_POOL, false, unused);
		for (uint32_t id = 0; id < CHUNKS; id++)
			assert_int_equal(store->bytes[chunk_offset(id)],
					 page_is_unused(store, unused, id) ? 0 : FILLING);
		munmap(store, sizeof(*store));
	}
}

TEST(a_range_is_wiped_exactly_wherever_its_pages_begin)
{
	const size_t start = PAGE_BYTES + 1, size = 200 * KIB;

	for (page_bytes = getpagesize(); page_bytes <= (int)(64 * KIB); page_bytes *= 4) {
		struct chunk_store *store = filled_store();

		wipe_and_free(store->bytes + start, size);
		for (size_t at = 0; at < (size_t)CHUNKS * SMALL_CHUNK; at++)
			require(store->bytes[at] == (at - start < size ? 0 : FILLING));
		munmap(store, sizeof(*store));
	}
}
