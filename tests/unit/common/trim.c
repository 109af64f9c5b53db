/* Freeing memory, also with pages above 4 KiB, as arm64 often has. */
#include <string.h>
#include <unistd.h>

#include "common/abi/stream.h"
#include "tests/unit/rig/test.h"

#define CHUNKS 256u
#define FILLING 0x5a

static int page_bytes;

/*
 * A macro, not a function: libc declares getpagesize() as constant, so the compiler may reuse an
 * old result.
 */
#define getpagesize() page_bytes
#include "common/abi/trim.h"
#undef getpagesize

static struct chunk_store *filled_store(void)
{
	struct chunk_store *store = mmap(NULL, sizeof(*store), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(store != MAP_FAILED);
	memset(store->bytes, FILLING, (size_t)CHUNKS * SMALL_CHUNK);
	return store;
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
