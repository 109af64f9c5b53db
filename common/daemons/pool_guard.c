#include "common/daemons/pool_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/abi/pool_file.h"
#include "common/base/message.h"

static struct guarded {
	struct daemon_shm *shm;
	struct arena *arena;
	/* 0 if there is no pool file. Storing it publishes the fields above. */
	_Atomic size_t size;
} guarded[MAX_PROGRAMS];

static struct sigaction displaced;

void pool_guard_lose(struct daemon_shm *shm, uint32_t program, struct arena *arena)
{
	/* Any thread of either daemon may get here, and stat_add() allows only one writer. */
	if (rx_allocator_lose_pool_file(&shm->rx_allocators[program], arena))
		atomic_fetch_add(&shm->slow_stats.values[STAT_pool_files_lost], 1);
}

/*
 * Replaces the pool file that contains @address with anonymous memory. Returns false if no pool
 * file does, or on failure. The whole file is replaced: page by page, a program could use up the
 * daemon's limit on mappings.
 */
static bool blank_out(uintptr_t address)
{
	for (uint32_t program = 0; program < MAX_PROGRAMS; program++) {
		struct guarded *pool = &guarded[program];
		size_t size = load_acquire(&pool->size);
		uint8_t *start = size ? pool_file_place(pool->arena) : NULL;

		if (address - (uintptr_t)start >= size)
			continue;
		/*
		 * Give the file up first, so that a thread that writes to the new memory finds out.
		 */
		pool_guard_lose(pool->shm, program, pool->arena);
		if (sys(SYS_mmap, start, size, PROT_READ | PROT_WRITE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) < 0)
			return false;
		sys(SYS_madvise, start, size, MADV_DONTDUMP);
		return true;
	}
	return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context UNUSED)
{
	if (info->si_code > 0 && blank_out((uintptr_t)info->si_addr))
		return;
	sigaction(number, &displaced, NULL);
	raise(number);
}

int pool_guard_map(struct daemon_shm *shm, uint32_t program, struct arena *arena, int fd,
		   uint32_t count)
{
	const struct sigaction action = { .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO };
	struct sigaction before;
	int error;

	if (!sigaction(SIGBUS, &action, &before) && before.sa_sigaction != on_bus_error)
		displaced = before;
	/*
	 * Register the range before mapping it: the program can make another thread of the daemon
	 * read there at any time.
	 */
	guarded[program].shm = shm;
	guarded[program].arena = arena;
	store_release(&guarded[program].size,
		      (size_t)min_of(count, PERSISTENT_CHUNKS) * LARGE_CHUNK);
	error = pool_file_map(arena, fd, count);
	if (error)
		pool_guard_forget(program);
	return error;
}

void pool_guard_forget(uint32_t program)
{
	store_release(&guarded[program].size, 0);
}
