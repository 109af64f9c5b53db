/*
 * The fault thread's life. libc does not know it: pthread_create() would call the allocator, which
 * is locked in a child after fork and may be the caller of our hook, and the program would stop
 * counting as single-threaded.
 */
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/elide/faults.h"
#include "shim/elide/mappings.h"
#include "shim/pin/pin.h"
#include "shim/runtime/memory.h"

struct home {
	/* Registered, so that purging it makes an event that wakes the thread. */
	_Alignas(PAGE_BYTES) uint8_t bell[PAGE_BYTES];
	uint8_t stack[64 * KIB];
	/* Zeros around the thread pointer, for the stack protector and a hook's look at `self`. */
	uint8_t below[32 * KIB];
	void *thread_pointer[32 * KIB / sizeof(void *)];
};

enum {
	STARTING,
	SERVING,
	FAILED
};

static struct home *home;
static _Atomic uint32_t state;
static _Atomic pid_t thread_id; /* the kernel clears it when the thread ends */

static int run(void *argument)
{
	int fd = (int)(intptr_t)argument;
	/* A table of its own, with nothing else in it. */
	bool alone = !sys(SYS_close_range, fd + 1, ~0u, CLOSE_RANGE_UNSHARE) &&
		     !sys(SYS_close_range, 0, fd - 1, 0);

	sys(SYS_prctl, PR_SET_NAME, "accel-faults");
	sys(SYS_prctl, PR_SET_TIMERSLACK, 1);
	atomic_store(&state, alone ? SERVING : FAILED);
	sys(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 1);
	if (alone) {
		faults_serve(fd, (uintptr_t)home->bell);
		sys(SYS_close, fd);
	}
	return 0;
}

static void join(pid_t id)
{
	while (atomic_load(&thread_id))
		sys(SYS_futex, &thread_id, FUTEX_WAIT, id);
	/* unshare() still counts it for a moment. Under a tracer that moment may last. */
	for (unsigned attempt = 0; attempt < 10000 && !sys(SYS_tgkill, sys(SYS_getpid), id, 0);
	     attempt++)
		index_give_way(attempt);
}

bool fault_thread_start(int fd)
{
	const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
			  CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
	uint64_t all = UINT64_MAX, before;
	int saved = errno, id;

	home = home ?: map_apart(sizeof(*home));
	if (!home || mapping_register(fd, (uintptr_t)home->bell, (uintptr_t)home->stack))
		return false;
	home->thread_pointer[0] = home->thread_pointer;
	atomic_store(&state, STARTING);
	pin_lift();

	sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, SIGNAL_BYTES);
	id = REAL(clone)(run, home->below, flags, (void *)(intptr_t)fd, &thread_id,
			 home->thread_pointer, &thread_id);
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, SIGNAL_BYTES);
	errno = saved;
	if (id < 0)
		return false;
	while (atomic_load(&state) == STARTING)
		sys(SYS_futex, &state, FUTEX_WAIT_PRIVATE, STARTING);
	if (atomic_load(&state) == FAILED)
		join(id);
	return atomic_load(&state) == SERVING;
}

void fault_thread_stop(void)
{
	pid_t id = atomic_load(&thread_id);

	/* mlockall() would have made the kernel refuse. */
	sys(SYS_munlock, home->bell, sizeof(home->bell));
	sys(SYS_madvise, home->bell, sizeof(home->bell), MADV_DONTNEED);
	join(id);
}
