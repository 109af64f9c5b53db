#include "shim/runtime/helper.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>

#include "shim/runtime/call.h"
#include "shim/runtime/memory.h"

#define STACK_BYTES (64 * KIB)
#define JOIN_ATTEMPTS 10000

/*
 * How much memory a helper needs on each side of its thread pointer. It must cover `self`, which
 * hooks read, errno, and libc's thread control block.
 */
static size_t storage_bytes(void)
{
	intptr_t pointer = (intptr_t)__builtin_thread_pointer();
	size_t reach =
		(size_t)max_of(labs(pointer - (intptr_t)&self), labs(pointer - (intptr_t)&errno));

	return (reach / PAGE_BYTES + 8) * PAGE_BYTES;
}

/* Where a thread with @thread_pointer has its copy of the caller's thread-local @variable. */
static void *copy_for(void *thread_pointer, void *variable)
{
	return (char *)thread_pointer + ((char *)variable - (char *)__builtin_thread_pointer());
}

bool helper_start(struct helper *helper, int (*run)(void *), void *argument)
{
	const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
			  CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
	uint64_t all = UINT64_MAX, before;
	int saved = errno, id;
	void **thread_pointer;

	assert_holds(RANK_PROCESS);
	helper->memory = helper->memory ?: map_apart(STACK_BYTES + 2 * storage_bytes());
	if (!helper->memory)
		return false;
	thread_pointer = (void **)(helper->memory + STACK_BYTES + storage_bytes());
	thread_pointer[0] = thread_pointer;
	/*
	 * After a fork, the storage may still say that the parent's helper holds or awaits locks.
	 */
	*(struct thread *)copy_for(thread_pointer, &self) = (struct thread){ .is_helper = true };
	IF_LOCK_CHECKS(*(struct held_locks *)copy_for(thread_pointer, &held_locks) =
			       (struct held_locks){ 0 });

	sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, SIGNAL_BYTES);
	id = LIBC(clone)(run, helper->memory + STACK_BYTES, flags, argument, &helper->id,
			 thread_pointer, &helper->id);
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, SIGNAL_BYTES);
	errno = saved;
	helper->last_id = id;
	return id > 0;
}

void helper_join(struct helper *helper)
{
	const struct timespec nap = { .tv_nsec = 8000 };

	assert_holds(RANK_PROCESS);
	while (atomic_load(&helper->id))
		sys(SYS_futex, &helper->id, FUTEX_WAIT, helper->last_id);
	/*
	 * The kernel counts the thread for a moment longer, and unshare() would fail. Under a
	 * tracer that moment may last, so the wait is bounded.
	 */
	for (unsigned attempt = 0;
	     attempt < JOIN_ATTEMPTS && !sys(SYS_tgkill, sys(SYS_getpid), helper->last_id, 0);
	     attempt++)
		sys(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &nap, NULL);
}
