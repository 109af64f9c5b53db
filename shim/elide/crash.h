/*
 * The kernel writes a core dump without waiting for the userfaultfd, so lazy pages would show as
 * zeros. While pages may be lazy, the shim therefore catches the signals that dump core, fills the
 * pages, and lets the signal take its course. The program is shown only its own actions.
 */
#ifndef ACCEL_SHIM_CRASH_H
#define ACCEL_SHIM_CRASH_H

#include <signal.h>

#include "common/base/base.h"

/* crash.c */

extern _Atomic bool crash_guarded;

/*
 * Whether the signals are caught, so that pages may become lazy. Under the index lock, a true
 * result holds until the unlock.
 */
static inline bool crash_is_guarded(void)
{
	return likely(load_relaxed(&crash_guarded));
}

/* Starts catching the signals. It fails for a while after one that is likely to end the process. */
bool crash_guard(void);
/* Gives the kernel the program's own actions again. */
void crash_unguard(void);

/*
 * These two bracket a call that reads or sets a signal's action, so that the program sees its own.
 */
void crash_before_action(int number);
void crash_after_action(int number);

/* Unblocks the signals that were postponed because this thread held the index lock. */
void crash_deliver_postponed(void);

/* dump.c */

/* Whether a fatal signal would write a core now. */
bool dump_is_possible(void);

/*
 * Fills every lazy page, and returns whether it could. Its waits are bounded. If the process
 * @is_dying and the index lock cannot be had, it fills without the lock, and the index is wrong
 * afterwards.
 */
bool dump_prepare(bool is_dying);

/* crash_stack.c: signal stacks, without which no handler can run after a stack overflow. */

/* Call once, when the shim starts. */
void crash_stack_prepare(void);

/*
 * Gives the calling thread, which has no signal stack, one of the shim's if a core dump is
 * possible.
 */
void crash_stack_offer(void);
/* Whether @stack, as sigaltstack() has reported it, is the one that the shim gave this thread. */
bool crash_stack_is(const stack_t *stack);

/*
 * Changes the start routine and argument of a new thread, so that it installs a signal stack first.
 * Returns NULL if it has changed nothing. If no thread starts, the result must be destroyed.
 */
struct crash_stack *crash_stack_for_thread(void *(**run)(void *), void **argument);
void crash_stack_destroy(struct crash_stack *stack);

#endif
