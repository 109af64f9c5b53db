#include "common/daemons/system.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"
#include "common/daemons/shm.h"

void shm_make_resident(struct daemon_shm *shm)
{
	make_resident(&shm->exceptions, sizeof(shm->exceptions));
	make_resident(&shm->replays, sizeof(shm->replays));
	make_resident(&shm->outgoing, sizeof(shm->outgoing));
	make_resident(shm->buckets, sizeof(shm->buckets));
}

/*
 * A ready set's doorbell is a pipe, not an eventfd: the daemons' end has its own O_NONBLOCK, which
 * the program cannot clear to make them block. A write that finds the pipe full may be dropped,
 * since the reader has a wake-up pending.
 */
void wake_ready_set(struct arena *arena, uint32_t ready_set, enum ready_set_sleep how, int doorbell)
{
	if (how != READY_SET_ON_DOORBELL)
		sys(SYS_futex, sleepers_futex(arena, ready_set, how), FUTEX_WAKE, INT_MAX);
	else if (doorbell >= 0)
		sys(SYS_write, doorbell, "", 1);
}

bool doorbells_set(struct doorbells *doorbells, uint32_t ready_set, int fd)
{
	if (ready_set >= doorbells->count) {
		int *grown = reallocarray(doorbells->fds, ready_set + 1, sizeof(int));

		if (!grown) {
			close(fd);
			return false;
		}
		doorbells->fds = grown;
		while (doorbells->count <= ready_set)
			grown[doorbells->count++] = -1;
	}
	if (doorbells->fds[ready_set] >= 0)
		close(doorbells->fds[ready_set]);
	doorbells->fds[ready_set] = fd;
	return true;
}

int doorbells_get(const struct doorbells *doorbells, uint32_t ready_set)
{
	return ready_set < doorbells->count ? doorbells->fds[ready_set] : -1;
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
