/* The changes to mappings for which a userfaultfd has no event, or one that comes too late. */
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "shim/elide/crash.h"
#include "shim/hooks/hook.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"

/* The next library, such as tcmalloc, may be the one that has called syscall(). */
#define NEXT(name, ...)                                                                           \
	(unlikely(self.in_syscall)                                                                \
		 ? (typeof(name(__VA_ARGS__)))libc_result(unchecked_sys(SYS_##name, __VA_ARGS__)) \
		 : REAL(name)(__VA_ARGS__))

/* Evaluates @call, with forks held if @hold, one of the gates in elide.h, says so. */
#define HOLDING_FORKS(hold, call)                      \
	({                                             \
		bool held_ = elision_runs() && (hold); \
		__auto_type result_ = (call);          \
		if (held_)                             \
			elide_release_forks();         \
		result_;                               \
	})

/* A call that fails may have changed part of the range, so none of these looks at its result. */

int mprotect(void *address, size_t length, int protection)
{
	int result = NEXT(mprotect, address, length, protection);

	probe_forget();
	if (protection != (PROT_READ | PROT_WRITE))
		elide_withdraw(address, length, false);
	return result;
}

int pkey_mprotect(void *address, size_t length, int protection, int key)
{
	int result = NEXT(pkey_mprotect, address, length, protection, key);

	probe_forget();
	elide_withdraw(address, length, key > 0);
	return result;
}

/* Locked memory often holds secrets, which must not pass through an extent either. */
int mlock(const void *address, size_t length)
{
	elide_withdraw(address, length, true);
	return NEXT(mlock, address, length);
}

int mlock2(const void *address, size_t length, unsigned flags)
{
	elide_withdraw(address, length, true);
	return NEXT(mlock2, address, length, flags);
}

int mlockall(int flags)
{
	return (int)libc_result(process_lock_memory(flags));
}

/* Advice that makes an event, or leaves the bytes alone in this process, its children and its core
 * dump. */
static bool is_harmless(int advice)
{
	const int collapse = 25;

	return advice >= MADV_NORMAL && advice <= collapse && advice != MADV_DONTFORK &&
	       advice != MADV_WIPEONFORK && advice != MADV_DONTDUMP;
}

int madvise(void *address, size_t length, int advice)
{
	if (advice == MADV_DONTNEED && elision_runs() && elide_purge(address, length))
		return 0;
	if (!is_harmless(advice))
		elide_withdraw(address, length, true);
	return HOLDING_FORKS(elide_before_purge(address, length),
			     NEXT(madvise, address, length, advice));
}

int munmap(void *address, size_t length)
{
	int result =
		HOLDING_FORKS(elide_hold_forks(address, length), NEXT(munmap, address, length));

	probe_forget();
	return result;
}

static void *map(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	void *result = HOLDING_FORKS(flags & MAP_FIXED && elide_hold_forks(address, length),
				     NEXT(mmap, address, length, protection, flags, fd, offset));

	if (flags & MAP_FIXED)
		probe_forget();
	return result;
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (is_logged(fd) && !(flags & MAP_ANONYMOUS))
		return GATED(gate_open(&gate, fd, USE_MAP, KEEPS_ALL), MAP_FAILED,
			     map(address, length, protection, flags, fd, offset));
	return map(address, length, protection, flags, fd, offset);
}

ALIAS(mmap64, mmap);

/* Views would follow by the event. But events of two threads' moves can come in either order. */
void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list arguments;
	void *target, *result;

	va_start(arguments, flags);
	target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
	va_end(arguments);
	if (flags)
		elide_withdraw(address, min_of(length, new_length), false);
	/*
	 * It unmaps what it cuts off, and what it replaces. Linux 6.1 reports the old length at the
	 * target, and only later events put that right.
	 */
	result = HOLDING_FORKS(elide_before_purge(address, length) ||
				       (flags & MREMAP_FIXED &&
					elide_hold_forks(target, max_of(length, new_length))),
			       NEXT(mremap, address, length, new_length, flags, target));
	probe_forget();
	if (result != MAP_FAILED && elide_is_withdrawn_for_good(address, length))
		elide_withdraw(result, new_length, true);
	return result;
}

void *shmat(int id, const void *address, int flags)
{
	struct paused paused =
		flags & SHM_REMAP ? process_before_shm_remap() : (struct paused){ 0 };
	void *result = NEXT(shmat, id, address, flags);

	process_resume(paused);
	return result;
}

int sigaltstack(const stack_t *stack, stack_t *old)
{
	int result = NEXT(sigaltstack, stack, old);

	if (!result && old && crash_stack_is(old))
		*old = (stack_t){ .ss_flags = SS_DISABLE };
	/* The kernel writes there whatever lock the thread has. */
	if (!result && stack && !(stack->ss_flags & SS_DISABLE))
		elide_withdraw(stack->ss_sp, stack->ss_size, true);
	elide_note_signal_stack();
	return result;
}
