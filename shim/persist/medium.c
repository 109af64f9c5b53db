/*
 * The log's use of libpmem. That library depends on a dozen others, so only a process that keeps a
 * log loads it.
 */
#ifdef __x86_64__
#include <cpuid.h>
#endif
#include <dlfcn.h>
#include <libpmem.h>
#include <pthread.h>
#include <sys/mman.h>

#include "shim/persist/state.h"
#include "wlog/files.h"

#define LIBRARY "libpmem.so.1"
#define FUNCTIONS(X) \
	X(map_file) X(unmap) X(memcpy_nodrain) X(flush) X(drain) X(msync) X(has_auto_flush)

static struct {
#define X(name) typeof(pmem_##name) *name;
	FUNCTIONS(X)
#undef X
} pmem;

#ifdef __x86_64__
/*
 * libpmem prefers CLWB, which on some processors takes ten times as long as CLFLUSHOPT over many
 * lines. Its advantage, that the line may stay in the cache, is worth nothing for bytes that only
 * write-back will read.
 */
__attribute__((target("clflushopt"))) static void flush_and_evict(const void *bytes, size_t length)
{
	for (uintptr_t line = (uintptr_t)bytes & -(uintptr_t)CACHE_LINE;
	     line < (uintptr_t)bytes + length; line += CACHE_LINE)
		__builtin_ia32_clflushopt((void *)line);
}

static void fence(void)
{
	__builtin_ia32_sfence();
}

static void choose_flush(struct wlog_medium *medium)
{
	unsigned a, features, c, d;

	/* Where the caches are persistent themselves, libpmem flushes nothing. */
	if (__get_cpuid_count(7, 0, &a, &features, &c, &d) && features & bit_CLFLUSHOPT &&
	    pmem.has_auto_flush() != 1) {
		medium->flush = flush_and_evict;
		medium->drain = fence;
	}
}
#else
static void choose_flush(struct wlog_medium *medium UNUSED)
{
}
#endif

/*
 * Two threads may run this at once. There is no lock, because neither may wait for the other's
 * dlopen().
 */
bool medium_load(void)
{
	static _Atomic bool loaded;
	bool complete = true;
	void *library;

	assert_may_lock(RANK_WAL_CLAIM);
	if (atomic_load(&loaded))
		return true;
	library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	if (!library)
		return false;
#define X(name)                                    \
	pmem.name = dlsym(library, "pmem_" #name); \
	complete &= pmem.name != NULL;
	FUNCTIONS(X)
#undef X
	if (complete)
		atomic_store(&loaded, true);
	return complete;
}

static int sync_pages(const void *bytes, size_t length)
{
	size_t lead = (uintptr_t)bytes % PAGE_BYTES;
	int saved = errno, state, error;

	/*
	 * libpmem allocates when msync() fails, which neither the write-back thread nor a holder of
	 * a lock may do.
	 */
	if (self.is_helper || self.lock_depth)
		return (int)sys(SYS_msync, (const char *)bytes - lead, lead + length, MS_SYNC);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	error = pmem.msync(bytes, length) ? -errno : 0;
	pthread_setcancelstate(state, NULL);
	errno = saved;
	return error;
}

/*
 * Moves a mapping to an address that libpmem does not know. libpmem keeps a list of its mappings,
 * and refuses a new one at an address that is still listed. Ours end in places where libpmem cannot
 * be called: under locks, and in a forked child.
 */
static void *unlisted(void *address, size_t length)
{
	long copy = sys(SYS_mremap, address, 0, length, MREMAP_MAYMOVE);

	if (copy < 0)
		return address;
	pmem.unmap(address, length);
	return (void *)copy;
}

void *medium_map(int fd, struct wlog_medium *medium)
{
	struct fd_path path = fd_path_of(fd);
	size_t length = 0;
	int is_pmem = 0;
	void *address = pmem.map_file(path.text, 0, 0, 0, &length, &is_pmem);

	assert_lacks(RANK_PROCESS);
	*medium = (struct wlog_medium){ is_pmem, pmem.memcpy_nodrain, pmem.flush, pmem.drain,
					sync_pages };
	if (is_pmem)
		choose_flush(medium);
	/* Once the file is unlinked, a core dump would include the whole mapping, holes and all. */
	if (address)
		sys(SYS_madvise, address, length, MADV_DONTDUMP);
	return address ? unlisted(address, length) : NULL;
}
