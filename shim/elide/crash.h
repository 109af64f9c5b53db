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

/* Whether pages may become lazy. Under the index lock, a true result holds until the unlock. */
static inline bool crash_is_guarded(void)
{
	return likely(load_relaxed(&crash_guarded));
}

/* Starts catching. It fails for a moment after a signal that is likely to end the process. */
bool crash_guard(void);
/* Gives the kernel the program's own actions again. */
void crash_unguard(void);

/* Around a call by which the program reads or sets the action for a signal. */
void crash_before_action(int number);
void crash_after_action(int number);

/* Lets in the signals that came while this thread had the index lock. */
void crash_deliver_postponed(void);

/* dump.c */

/* Whether a fatal signal would write a core now. */
bool dump_is_possible(void);

/*
 * Fills every lazy page, and returns whether it could. Its waits are bounded. If the process
 * @is_dying it does without the index lock where it must, which leaves the index wrong.
 */
bool dump_prepare(bool is_dying);

/* crash_stack.c: signal stacks, without which no handler can run after a stack overflow. */

/* At the shim's start. */
void crash_stack_prepare(void);

/* For a thread that has no signal stack. It gets the shim's if a core dump is possible. */
void crash_stack_offer(void);
/* Whether the kernel's description of this thread's signal stack is that of the shim's. */
bool crash_stack_is(const stack_t *stack);

/*
 * Changes the start routine and argument of a new thread, so that it takes a signal stack first.
 * Returns NULL if it has changed nothing. If no thread starts, the result must be destroyed.
 */
struct crash_stack *crash_stack_for_thread(void *(**run)(void *), void **argument);
void crash_stack_destroy(struct crash_stack *stack);

#endif
