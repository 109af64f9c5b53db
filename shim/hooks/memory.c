/*
 * The calls that change mappings. Elision learns of most changes from its userfaultfd, but for
 * these there is no event, or one that comes too late.
 *
 * An allocator such as tcmalloc hooks the same names, and reaches the kernel through syscall(). So
 * a call from that front must never be passed on to the next definition of its name.
 */
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "shim/elide/crash.h"
#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"

/* A call that fails may have changed part of its range, so elision is told whatever the result. */

long serve_mprotect(enum front front, void *address, size_t length, int protection)
{
	long result = PASS_ON(front, mprotect, address, length, protection);

	probe_forget();
	if (protection != (PROT_READ | PROT_WRITE))
		elide_withdraw(address, length, false);
	return result;
}

EXPORT int mprotect(void *address, size_t length, int protection)
{
	return (int)libc_result(serve_mprotect(FRONT_LIBC, address, length, protection));
}

long serve_pkey_mprotect(enum front front, void *address, size_t length, int protection, int key)
{
	long result = PASS_ON(front, pkey_mprotect, address, length, protection, key);

	probe_forget();
	elide_withdraw(address, length, key > 0);
	return result;
}

EXPORT int pkey_mprotect(void *address, size_t length, int protection, int key)
{
	return (int)libc_result(serve_pkey_mprotect(FRONT_LIBC, address, length, protection, key));
}

/* mlock() and mlock2(). Locked memory often holds secrets, which must not get into an extent. */
long serve_mlock(const void *address, size_t length)
{
	elide_withdraw(address, length, true);
	return USE_KERNEL;
}

EXPORT int mlock(const void *address, size_t length)
{
	return SERVED_OR(serve_mlock(address, length), REAL(mlock)(address, length));
}

EXPORT int mlock2(const void *address, size_t length, unsigned flags)
{
	return SERVED_OR(serve_mlock(address, length), REAL(mlock2)(address, length, flags));
}

long serve_mlockall(int flags)
{
	return process_lock_memory(flags);
}

EXPORT int mlockall(int flags)
{
	return (int)libc_result(serve_mlockall(flags));
}

/*
 * Whether lazy pages may stay under @advice: it either causes a userfaultfd event, or changes no
 * byte in this process, its children or its core dump.
 */
static bool is_harmless(int advice)
{
	const int collapse = 25;

	return advice >= MADV_NORMAL && advice <= collapse && advice != MADV_DONTFORK &&
	       advice != MADV_WIPEONFORK && advice != MADV_DONTDUMP;
}

INLINED long serve_madvise(enum front front, void *address, size_t length, int advice)
{
	long result;

	if (advice == MADV_DONTNEED && elision_runs() && elide_purge(address, length))
		return 0;
	if (!is_harmless(advice))
		elide_withdraw(address, length, true);
	if (!elision_runs() || !elide_before_purge(address, length))
		return USE_KERNEL;
	result = PASS_ON(front, madvise, address, length, advice);
	elide_release_forks();
	return result;
}

EXPORT int madvise(void *address, size_t length, int advice)
{
	return SERVED_OR(serve_madvise(FRONT_LIBC, address, length, advice),
			 REAL(madvise)(address, length, advice));
}

long serve_munmap(enum front front, void *address, size_t length)
{
	bool holds_forks = elision_runs() && elide_hold_forks(address, length);
	long result = PASS_ON(front, munmap, address, length);

	if (holds_forks)
		elide_release_forks();
	probe_forget();
	return result;
}

EXPORT int munmap(void *address, size_t length)
{
	return (int)libc_result(serve_munmap(FRONT_LIBC, address, length));
}

INLINED long serve_mmap(enum front front, void *address, size_t length, int protection, int flags,
			int fd, off_t offset)
{
	long result = flags & MAP_ANONYMOUS ? USE_KERNEL : before_mapping_fd(fd);
	bool holds_forks;

	/* Only MAP_FIXED can replace a mapping. */
	if (result != USE_KERNEL || !(flags & MAP_FIXED))
		return result;
	holds_forks = elision_runs() && elide_hold_forks(address, length);
	result = PASS_ON(front, mmap, address, length, protection, flags, fd, offset);
	if (holds_forks)
		elide_release_forks();
	probe_forget();
	return result;
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	return SERVED_OR(serve_mmap(FRONT_LIBC, address, length, protection, flags, fd, offset),
			 REAL(mmap)(address, length, protection, flags, fd, offset));
}

ALIAS(mmap64, mmap);

long serve_mremap(enum front front, void *address, size_t length, size_t new_length, int flags,
		  void *target)
{
	bool holds_forks;
	long result;

	/*
	 * Lazy pages could follow a move by its userfaultfd event, but the events of two threads'
	 * moves can come in either order. So they are made ordinary first.
	 */
	if (flags)
		elide_withdraw(address, min_of(length, new_length), false);
	/*
	 * The call unmaps what it cuts off, and what it replaces. Linux 6.1 reports the old length
	 * at the target, and only later events put that right.
	 */
	holds_forks =
		elision_runs() &&
		(elide_before_purge(address, length) ||
		 (flags & MREMAP_FIXED && elide_hold_forks(target, max_of(length, new_length))));
	result = PASS_ON(front, mremap, address, length, new_length, flags, target);
	if (holds_forks)
		elide_release_forks();
	probe_forget();
	if (result >= 0 && elide_is_withdrawn_for_good(address, length))
		elide_withdraw((void *)result, new_length, true);
	return result;
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list arguments;
	void *target;

	va_start(arguments, flags);
	target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
	va_end(arguments);
	return (void *)libc_result(
		serve_mremap(FRONT_LIBC, address, length, new_length, flags, target));
}

/* SHM_REMAP replaces mappings over a length that the arguments do not show. */
long serve_shmat(enum front front, int id, const void *address, int flags)
{
	struct paused paused =
		flags & SHM_REMAP ? process_before_shm_remap() : (struct paused){ 0 };
	long result = PASS_ON(front, shmat, id, address, flags);

	process_resume(paused);
	return result;
}

EXPORT void *shmat(int id, const void *address, int flags)
{
	return (void *)libc_result(serve_shmat(FRONT_LIBC, id, address, flags));
}

long serve_sigaltstack(enum front front, const stack_t *stack, stack_t *old)
{
	long result = PASS_ON(front, sigaltstack, stack, old);

	if (!result && old && crash_stack_is(old))
		*old = (stack_t){ .ss_flags = SS_DISABLE };
	/* The kernel writes a signal frame there even while the thread holds elision's locks. */
	if (!result && stack && !(stack->ss_flags & SS_DISABLE))
		elide_withdraw(stack->ss_sp, stack->ss_size, true);
	elide_note_signal_stack();
	return result;
}

EXPORT int sigaltstack(const stack_t *stack, stack_t *old)
{
	return (int)libc_result(serve_sigaltstack(FRONT_LIBC, stack, old));
}

/* libc has no function for this call. */
long serve_userfaultfd(void)
{
	process_handles_faults();
	return USE_KERNEL;
}
