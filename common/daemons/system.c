#include "common/daemons/system.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"
#include "common/daemons/shm.h"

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
