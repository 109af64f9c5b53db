/*
 * A thread's stay inside the shim.
 *
 * The kernel runs a signal handler only between system calls, never in the middle of one. So does
 * the shim: a signal that comes between call_enter() and call_leave() is put off until the latter
 * (signals.c). A handler may then use any socket, fork, or jump away, and meets no held lock.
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

/* The kernel's struct sigaction. libc's is larger, and its sigaction() adds a flag. */
struct kernel_action {
	handler_fn *handler;
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

struct thread {
	uint32_t depth;
	uint32_t lock_depth; /* of the process lock */
	const void *caller;  /* of the receive in progress */
	uint32_t lane;	     /* of the fast path's mailboxes */
	bool is_helper;	     /* helper.h */
	bool has_index;	     /* it has elision's index lock, or is about to */
	struct file *held;   /* by the call in progress; released if the thread is cancelled */

	int handling; /* the signal whose handler runs, or was left by a jump; or 0 */

	/* Sets of signals, written by the handler. */
	_Atomic uint64_t deferred;
	_Atomic uint64_t held_back;    /* of those, the ones that it blocked */
	_Atomic uint64_t interrupting; /* of those, the ones without SA_RESTART */
	_Atomic uint64_t postponed;    /* until elision's index is unlocked (elide/crash.c) */
	uint64_t keep_blocked;	       /* the program's own mask, once a wait has used another */

	/* Every sleep takes its time from here. The handler zeroes it, so no signal is slept on. */
	struct timespec nap;
	struct busy_poll busy_poll;
	uint16_t cpu;  /* on which it last waited, as an index of arena.handovers */
	pid_t cut_off; /* a vfork child on this stack that has overwritten the shim's descriptors */
};

extern _Thread_local struct thread self;

/* Set for good when a seccomp filter leaves the shim no way to work (process/disable.c). */
extern _Atomic bool shim_is_disabled;

/* Starts putting off signals. Until then the program's handlers are left alone. */
void signals_take_over(void);
/* Gives the kernel the program's own handlers again. */
void signals_give_back(void);
void signals_deliver(void);
/* Follows any other system call by which the shim lets signals in. */
void signals_run_noted(void);
int signals_set_action(int number, const struct sigaction *action, struct sigaction *old);
/* The same for the system call, with its arguments. Returns a negative errno on failure. */
long signals_set_raw_action(int number, const void *action, void *old, size_t mask_size);
/* Runs one of libc's older ways to set a handler. */
sighandler_t signals_set_handler(sighandler_t (*set)(int, sighandler_t), int number,
				 sighandler_t handler);
/* Whether malloc() may have been interrupted. It misses faults, abort() and SA_NODEFER. */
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

/* Whether a wait must end: for a signal that @mask, which may be NULL, lets in, or as below. */
static inline bool call_is_interrupted(const sigset_t *mask)
{
	return load_relaxed(&self.deferred) & ~(mask ? mask->__val[0] : 0) ||
	       load_relaxed(&shim_is_disabled);
}

/* Whether a wait has failed only because the shim was disabled. It must go on in the kernel. */
static inline bool call_is_recalled(int result)
{
	return unlikely(result < 0) && load_relaxed(&shim_is_disabled) &&
	       !load_relaxed(&self.deferred);
}

/* What an interrupted socket call returns. One with a time-out is never restarted. */
static inline int call_interruption(bool has_timeout)
{
	if (call_is_recalled(-EINTR))
		return RESTART_CALL;
	return has_timeout || load_relaxed(&self.interrupting) ? -EINTR : RESTART_CALL;
}

#endif
