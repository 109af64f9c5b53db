/*
 * The state of a thread while it runs the shim's code, and the deferral of its signals.
 *
 * The kernel runs a signal handler only between system calls, never in the middle of one. The shim
 * does the same for its own calls: a signal that arrives between call_enter() and call_leave() is
 * deferred until call_leave() (signals.c). A handler may therefore use any socket, fork, or
 * longjmp() away, and never finds that its own thread holds a lock.
 */
#ifndef ACCEL_SHIM_CALL_H
#define ACCEL_SHIM_CALL_H

#include <signal.h>

#include "common/abi/control.h"
#include "common/base/busy_poll.h"
#include "common/base/lock_order.h"
#include "shim/runtime/libc.h"

/* Results inside the shim are counts, negative errnos, or one of these. */
#define USE_KERNEL (-4000)   /* make the call in the kernel instead */
#define RESTART_CALL (-4001) /* let signals in, look the descriptor up again, and repeat */

/* The size of the kernel's signal set. */
#define SIGNAL_BYTES sizeof(uint64_t)

typedef void handler_fn(int number, siginfo_t *info, void *context);

/*
 * The kernel's struct sigaction. libc's struct is larger, and libc's sigaction() adds SA_RESTORER
 * to the flags.
 */
struct kernel_action {
	handler_fn *handler;
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

struct thread {
	uint32_t depth;	     /* how many calls of call_enter() have not been left */
	uint32_t lock_depth; /* how many times it holds the process lock */
	const void *caller;  /* the return address of the receive in progress */
	uint32_t lane;	     /* its lane in the fast path's mailboxes */
	bool is_helper;	     /* it is one of the shim's own threads (helper.h) */
	bool has_index;	     /* it holds elision's index lock, or is about to */
	/* The file on which the call in progress holds a reference. Cancellation drops that. */
	struct file *held;

	int handling; /* the signal whose handler runs, or was left by a jump; or 0 */

	/* Sets of signals, written by the shim's signal handlers. */
	_Atomic uint64_t deferred;     /* waiting for call_leave() */
	_Atomic uint64_t held_back;    /* deferred, and blocked by the shim */
	_Atomic uint64_t interrupting; /* deferred, and without SA_RESTART */
	_Atomic uint64_t postponed;    /* waiting for the index lock (elide/crash.c) */
	/*
	 * Signals that the thread's own mask blocks. Set after a wait with a temporary mask, as in
	 * ppoll(), so that call_leave() does not unblock them.
	 */
	uint64_t keep_blocked;

	/*
	 * Every sleep passes this to the kernel as its time-out. Deferring a signal zeroes it, so a
	 * signal that arrives just before the sleep still ends it.
	 */
	struct timespec nap;
	struct busy_poll busy_poll;
	uint16_t cpu; /* where it last waited, as an index of arena.handovers */
	/*
	 * The id of a vfork child that runs as this thread and must not use the shim's descriptors,
	 * which it may have overwritten.
	 */
	pid_t cut_off;
};

extern _Thread_local struct thread self;

/*
 * Set for good when a seccomp filter or the descriptor limit leaves the shim no way to work
 * (process/disable.c).
 */
extern _Atomic bool shim_is_disabled;

/* Starts deferring signals. Until the first call, the kernel runs the program's handlers itself. */
void signals_take_over(void);
/* Gives the kernel the program's own handlers again. */
void signals_give_back(void);
/* Unblocks the deferred signals, so that their handlers run. */
void signals_deliver(void);
/*
 * Runs the handlers that ThreadSanitizer has queued. Call it after any other system call by which
 * the shim unblocks signals.
 */
void signals_run_noted(void);
/* sigaction(), with the shim's own handler hidden from the program. */
int signals_set_action(int number, const struct sigaction *action, struct sigaction *old);
/* The same for the system call rt_sigaction. Returns a negative errno on failure. */
long signals_set_raw_action(int number, const void *action, void *old, size_t mask_size);
/* The same for @set, which is one of libc's older functions, such as signal(). */
sighandler_t signals_set_handler(sighandler_t (*set)(int, sighandler_t), int number,
				 sighandler_t handler);
/*
 * Whether this thread is in a signal handler, and so may have interrupted malloc(). It misses the
 * handlers for faults and abort(), and those with SA_NODEFER.
 */
bool signals_in_handler(void);
/* Raises SIGPIPE as the kernel would. */
void signals_raise_pipe(void);

static inline void call_enter(void)
{
	self.depth++;
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void call_leave(void)
{
	atomic_signal_fence(memory_order_seq_cst);
	self.depth--;
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(load_relaxed(&self.deferred)) && !self.depth)
		signals_deliver();
}

/*
 * Whether a wait must end, because a signal has been deferred that @mask does not block, or because
 * the shim has been disabled. @mask may be NULL.
 */
static inline bool call_is_interrupted(const sigset_t *mask)
{
	return load_relaxed(&self.deferred) & ~(mask ? mask->__val[0] : 0) ||
	       load_relaxed(&shim_is_disabled);
}

/*
 * Whether a wait has failed only because the shim was disabled. The caller must then repeat the
 * wait in the kernel.
 */
static inline bool call_is_recalled(int result)
{
	return unlikely(result < 0) && load_relaxed(&shim_is_disabled) &&
	       !load_relaxed(&self.deferred);
}

/*
 * What an interrupted socket call returns. As on Linux, a signal never restarts a call that has a
 * time-out.
 */
static inline int call_interruption(bool has_timeout)
{
	if (call_is_recalled(-EINTR))
		return RESTART_CALL;
	return has_timeout || load_relaxed(&self.interrupting) ? -EINTR : RESTART_CALL;
}

#endif
