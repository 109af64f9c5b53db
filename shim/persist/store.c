/*
 * The pool file is mapped shared, so a forked child's views of an extent are not private copies,
 * and the parent must not reuse the extent while the child lives. Each fork therefore gets a
 * number. The child holds a lock on that byte of the file, through a mapping that ends when it and
 * its own children have ended. An extent is reused only when no fork that happened during its
 * lifetime is still locked.
 */
#include "shim/persist/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "common/abi/arena.h"
#include "shim/elide/policy.h"
#include "shim/persist/chunks.h"
#include "shim/persist/state.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/page_alloc.h"
#include "shim/runtime/report.h"
#include "wlog/files.h"

/*
 * The size of each part of the pool file, as a multiple of the log's: room for the records that
 * wait, and for the program's own views.
 */
#define PART_FACTOR 3
#define OFFER_INTERVAL SECOND
#define PROBE_INTERVAL (100 * MILLISECOND)

enum allocation {
	UNTRIED,
	ALLOCATED,
	FAILED
};

static struct mutex lock;

static struct store {
	struct own_fd file;
	uint8_t *_Atomic bytes; /* NULL while there is none */
	size_t chunk_bytes, extent_bytes;
	enum allocation chunks, extents;
	_Atomic uint64_t next_offer;

	struct page_alloc allocator;
	/* Retired extents that a record or a child still needed at the last check. */
	struct extent *kept;
	uint64_t seen_tail, next_probe;
	uint32_t forks;
	uint32_t unwatched; /* the last fork for which no lock could be taken */
	void *childs_lock;
} store;

/* Mappings of pool files that this process has closed. Under the process lock. */
static struct leftover {
	struct leftover *next;
	void *start;
	size_t size;
} * leftovers;
static struct slab leftover_slab = { .size = sizeof(struct leftover) };

static void note_leftover(void *start, size_t size)
{
	struct leftover *leftover = slab_take(&leftover_slab);

	if (!leftover)
		return;
	*leftover = (struct leftover){ leftovers, start, size };
	leftovers = leftover;
}

bool store_has_leftovers(void)
{
	assert_holds(RANK_PROCESS);
	return leftovers;
}

void store_unmap_leftovers(void)
{
	assert_holds(RANK_PROCESS);
	while (leftovers) {
		struct leftover *leftover = leftovers;

		leftovers = leftover->next;
		sparse_forget(leftover->start);
		sys(SYS_munmap, leftover->start, leftover->size);
		slab_return(&leftover_slab, leftover);
	}
}

void store_lock(void)
{
	mutex_lock(&lock, RANK_WAL_STORE);
}

void store_unlock(void)
{
	mutex_unlock(&lock);
}

static size_t bitmap_bytes(void)
{
	return (store.extent_bytes / PAGE_BYTES / 8 / PAGE_BYTES + 1) * PAGE_BYTES;
}

const uint8_t *store_open(struct wlog_directory *directory)
{
	size_t part = PART_FACTOR * settings.pmem_size / MIB * MIB;
	size_t chunk_bytes = min_of(part, (size_t)PERSISTENT_CHUNKS * LARGE_CHUNK);
	int fd = wlog_directory_file(directory, WLOG_POOL, O_RDWR | O_CREAT | O_EXCL);
	struct wlog_medium medium = { 0 };
	uint8_t *bytes = NULL;

	if (fd < 0)
		return NULL;
	if (!sys(SYS_ftruncate, fd, chunk_bytes + part))
		bytes = medium_map(fd, &medium);
	process_lock();
	if (own_adopt(&store.file, fd) && bytes && medium.is_pmem) {
		store_lock();
		store.chunk_bytes = chunk_bytes;
		store.extent_bytes = part;
		sparse_note(bytes, chunk_bytes + part);
		store.allocator =
			(struct page_alloc){ map_apart(bitmap_bytes()), part / PAGE_BYTES };
		atomic_store(&store.bytes, store.allocator.taken ? bytes : NULL);
		store_unlock();
	}
	process_unlock();
	return atomic_load(&store.bytes);
}

void store_close(void)
{
	assert_holds(RANK_PROCESS);
	store_lock();
	chunks_disown();
	own_close(&store.file);
	if (store.bytes && store.extents != ALLOCATED) {
		sparse_forget(store.bytes);
		sys(SYS_munmap, store.bytes, store.chunk_bytes + store.extent_bytes);
	} else if (store.bytes) {
		note_leftover(store.bytes, store.chunk_bytes + store.extent_bytes);
	}
	if (store.allocator.taken)
		unmap_apart(store.allocator.taken, bitmap_bytes());
	store = (struct store){ 0 };
	store_unlock();
}

/*
 * Allocates a part of the file at its first use. A store to a hole would raise SIGBUS if the file
 * system were full.
 */
static bool allocate(enum allocation *part, size_t start, size_t length)
{
	int fd = own_fd(&store.file), error;

	if (likely(*part != UNTRIED))
		return *part == ALLOCATED;
	error = (int)(sys(SYS_fallocate, fd, 0, start, length) ?: sys(SYS_fsync, fd));
	*part = error ? FAILED : ALLOCATED;
	if (error)
		log_at(LOG_ERROR,
		       "no room for the pool in %s (%s); received bytes are copied to the log",
		       settings.pmem_directory, strerrordesc_np(-error));
	return !error;
}

static void store_offer_chunks(void)
{
	uint64_t now;

	assert_may_lock(RANK_WAL_CLAIM);
	if (likely(settings.pmem_off) || !atomic_load(&store.bytes) || !chunks_are_wanted() ||
	    (now = clock_now()) < load_relaxed(&store.next_offer))
		return;
	process_lock();
	if (atomic_load(&store.bytes) && allocate(&store.chunks, 0, store.chunk_bytes))
		chunks_offer(own_fd(&store.file), (uint32_t)(store.chunk_bytes / LARGE_CHUNK));
	/*
	 * Wait before repeating an unanswered offer, but let the next acceld get its offer at once.
	 */
	store_relaxed(&store.next_offer, chunks_are_wanted() ? now + OFFER_INTERVAL : 0);
	process_unlock();
}

static bool store_owns(const struct extent *extent)
{
	const uint8_t *bytes = atomic_load(&store.bytes);

	return bytes && extent->stored.pages &&
	       (size_t)(extent->bytes - bytes) - store.chunk_bytes < store.extent_bytes;
}

uint64_t store_hold_piece(struct extent *extent, const void *bytes, size_t length)
{
	assert_holds(RANK_WAL_APPEND);
	if (!extent->bytes)
		return (uint64_t)chunks_hold(bytes, length);
	return store_owns(extent) ? (uint64_t)((const uint8_t *)bytes - store.bytes) : WLOG_INLINE;
}

void store_note_record(struct extent *extent, size_t length)
{
	policy_gain(extent->origin, length);
	extent->stored.needed_until = load_relaxed(&persistence.log.head);
}

void store_release_piece(uint64_t offset)
{
	if (offset < store.chunk_bytes)
		chunks_release(offset);
}

static size_t first_page(const struct extent *extent)
{
	return ((size_t)(extent->bytes - store.bytes) - store.chunk_bytes) / PAGE_BYTES;
}

static bool has_living_child(uint32_t born, uint32_t died)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = born + 1, .l_len = died - born };

	return born < store.unwatched || sys(SYS_fcntl, own_fd(&store.file), F_OFD_GETLK, &range) ||
	       range.l_type != F_UNLCK;
}

static void free_extent(struct extent *extent)
{
	page_alloc_return(&store.allocator, first_page(extent), extent->stored.pages);
	extent_destroy(extent);
}

/* Frees the retired extents that no record and no child needs any more. */
static void reap(void)
{
	uint64_t tail = atomic_load(&persistence.log.tail), now = store.forks ? clock_now() : 0;
	bool probing = now > store.next_probe;
	struct extent *busy = NULL;

	if (tail == store.seen_tail && !probing)
		return;
	store.seen_tail = tail;
	store.next_probe = probing ? now + PROBE_INTERVAL : store.next_probe;
	for (struct extent **link = &store.kept, *extent; (extent = *link);) {
		struct stored *stored = &extent->stored;

		/*
		 * Many extents have lived through the same forks, so skip the system call for one
		 * whose lifetime includes that of an extent just found busy.
		 */
		if (probing && stored->born != stored->died &&
		    !(busy && stored->born <= busy->stored.born &&
		      stored->died >= busy->stored.died)) {
			if (has_living_child(stored->born, stored->died))
				busy = extent;
			else
				stored->born = stored->died;
		}
		if (stored->born != stored->died || stored->needed_until > tail) {
			link = &extent->next_retired;
			continue;
		}
		*link = extent->next_retired;
		free_extent(extent);
	}
}

static bool store_fill(struct extent *extent, size_t size)
{
	size_t pages = (size + PAGE_BYTES - 1) / PAGE_BYTES, first = NO_PAGES;

	assert_lacks(RANK_ELIDE_INDEX);
	if (likely(settings.pmem_off) || !load_relaxed(&store.bytes) ||
	    !atomic_load(&persistence.files_in_log))
		return false;
	store_lock();
	if (store.bytes && allocate(&store.extents, store.chunk_bytes, store.extent_bytes)) {
		reap();
		first = page_alloc_take(&store.allocator, pages);
	}
	if (first != NO_PAGES) {
		extent->bytes = store.bytes + store.chunk_bytes + first * PAGE_BYTES;
		extent->stored = (struct stored){ .pages = (uint32_t)pages, .born = store.forks };
	}
	store_unlock();
	return first != NO_PAGES;
}

static size_t store_shrink(struct extent *extent, size_t size)
{
	uint32_t pages = (uint32_t)max_of((size + PAGE_BYTES - 1) / PAGE_BYTES, (size_t)1);

	assert_lacks(RANK_ELIDE_INDEX);
	store_lock();
	if (store_owns(extent))
		page_alloc_return(&store.allocator, first_page(extent) + pages,
				  extent->stored.pages - pages);
	extent->stored.pages = pages;
	store_unlock();
	return (size_t)pages * PAGE_BYTES;
}

/* Frees @extent once no record and no child needs it. */
static void store_retire(struct extent *extent)
{
	assert_lacks(RANK_ELIDE_INDEX);
	store_lock();
	extent->stored.died = store.forks;
	if (!store_owns(extent)) {
		extent_destroy(extent);
	} else if (extent->stored.born == store.forks &&
		   extent->stored.needed_until <= atomic_load(&persistence.log.tail)) {
		free_extent(extent);
	} else {
		extent->next_retired = store.kept;
		store.kept = extent;
	}
	store_unlock();
}

void store_install(void)
{
	static const struct extent_store pool_file = {
		.fill = store_fill,
		.shrink = store_shrink,
		.retire = store_retire,
		.owns = store_owns,
		.before_borrowing = store_offer_chunks,
	};

	extent_store = &pool_file;
}

void store_before_fork(void)
{
	struct flock byte = { .l_type = F_RDLCK, .l_len = 1 };
	struct fd_path path;
	long fd, address = -1;

	assert_holds(RANK_ELIDE_LAYOUT);
	if (settings.pmem_off)
		return;
	store_lock();
	if (store.extents != ALLOCATED)
		return;
	byte.l_start = ++store.forks;
	path = fd_path_of(own_fd(&store.file));
	fd = sys(SYS_openat, AT_FDCWD, path.text, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && !sys(SYS_fcntl, fd, F_OFD_SETLK, &byte))
		address = sys(SYS_mmap, NULL, PAGE_BYTES, PROT_NONE, MAP_SHARED, fd, 0);
	if (fd >= 0)
		sys(SYS_close, fd);
	if (address < 0)
		store.unwatched = store.forks;
	else
		store.childs_lock = (void *)address;
}

void store_after_fork(bool in_child)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	if (settings.pmem_off)
		return;
	if (store.childs_lock && !in_child)
		sys(SYS_munmap, store.childs_lock, PAGE_BYTES);
	else if (store.childs_lock)
		note_leftover(store.childs_lock, PAGE_BYTES);
	store.childs_lock = NULL;
	store_unlock();
	if (in_child)
		store_close();
}
