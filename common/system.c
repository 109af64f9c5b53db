#include "common/system.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/core.h"
#include "common/message.h"
#include "common/placement.h"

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

void core_make_resident(struct core *core)
{
	make_resident(&core->exceptions, sizeof(core->exceptions));
	make_resident(&core->replays, sizeof(core->replays));
	make_resident(&core->outgoing, sizeof(core->outgoing));
	make_resident(core->buckets, sizeof(core->buckets));
}

/*
 * A doorbell is a pipe, not an eventfd: the daemons' end has its own O_NONBLOCK, which the program
 * cannot clear to make them wait. A full pipe has been rung already.
 */
void wake_channel(struct arena *arena, uint32_t channel, enum channel_sleep how, int doorbell)
{
	if (how != CHANNEL_ON_DOORBELL)
		sys(SYS_futex, sleepers_futex(arena, channel, how), FUTEX_WAKE, INT_MAX);
	else if (doorbell >= 0)
		sys(SYS_write, doorbell, "", 1);
}

bool doorbells_set(struct doorbells *doorbells, uint32_t channel, int fd)
{
	if (channel >= doorbells->count) {
		int *grown = reallocarray(doorbells->fds, channel + 1, sizeof(int));

		if (!grown) {
			close(fd);
			return false;
		}
		doorbells->fds = grown;
		while (doorbells->count <= channel)
			grown[doorbells->count++] = -1;
	}
	if (doorbells->fds[channel] >= 0)
		close(doorbells->fds[channel]);
	doorbells->fds[channel] = fd;
	return true;
}

int doorbells_get(const struct doorbells *doorbells, uint32_t channel)
{
	return channel < doorbells->count ? doorbells->fds[channel] : -1;
}

void doorbells_free(struct doorbells *doorbells)
{
	for (uint32_t i = 0; i < doorbells->count; i++) {
		if (doorbells->fds[i] >= 0)
			close(doorbells->fds[i]);
	}
	free(doorbells->fds);
	*doorbells = (struct doorbells){ 0 };
}
