#include "common/base/system.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/placement.h"

long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	int saved = errno;
	long result = syscall(number, a, b, c, d, e, f);

	if (result == -1)
		result = -errno;
	errno = saved;
	return result;
}

void *map_shared(int fd, size_t size)
{
	void *memory = mmap(huge_aligned_room(size), size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_NORESERVE, fd, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

void make_resident(void *memory, size_t size)
{
	size_t lead = (uintptr_t)memory % (size_t)getpagesize();

	madvise((char *)memory - lead, lead + size, MADV_POPULATE_WRITE);
}
