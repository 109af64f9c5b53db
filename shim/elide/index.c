#include "shim/elide/index.h"

#include <sys/mman.h>
#include <sys/single_threaded.h>

#include "shim/elide/elide.h"
#include "shim/elide/faults.h"

/* The stack for our own frames, and for one signal frame with the largest register set. */
#define STACK_NEED ((uintptr_t)16 * KIB)
/* The stack for our own frames alone. */
#define HOLDER_STACK KIB

#define ATTEMPTS 24u
#define YIELDS 16u

struct index the_index;

/* The part of this thread's stack that was known to be present when the index had this `epoch`. */
static _Thread_local struct {
	struct range present;
	uint32_t epoch;
	bool has_no_signal_stack; /* none of the program's own */
} stack;

/* Faults in @length bytes below @top. Unlike a touch, this is harmless at a guard page. */
static void populate_below(uintptr_t top, uintptr_t length, int advice)
{
	uintptr_t end = page_up(top), start = page_down(top - min_of(length, top));

	while (start < end && sys(SYS_madvise, start, end - start, advice))
		start += PAGE_BYTES;
}

static void populate_signal_stack(void)
{
	stack_t signals = { .ss_flags = SS_DISABLE };

	if (stack.has_no_signal_stack)
		return;
	sys(SYS_sigaltstack, NULL, &signals);
	stack.has_no_signal_stack = signals.ss_flags & SS_DISABLE || crash_stack_is(&signals);
	if (signals.ss_flags & SS_DISABLE)
		crash_stack_offer();
	else if (!stack.has_no_signal_stack)
		populate_below((uintptr_t)signals.ss_sp + signals.ss_size,
			       min_of(signals.ss_size, STACK_NEED), MADV_POPULATE_WRITE);
}

void index_prepare_stack(void)
{
	uintptr_t here = (uintptr_t)__builtin_frame_address(0);
	uint32_t epoch = load_relaxed(&the_index.epoch);

	if (likely(stack.epoch == epoch && here - STACK_NEED >= stack.present.start &&
		   here < stack.present.end))
		return;
	/*
	 * Include the callers' frames, and room for deeper calls, so that this is seldom repeated.
	 */
	stack.present = (struct range){ here - STACK_NEED - PAGE_BYTES, here + PAGE_BYTES };
	stack.epoch = epoch;
	/* After MADV_FREE, the kernel may take a page that has not been written, with no event. */
	populate_below(here, STACK_NEED + PAGE_BYTES, MADV_POPULATE_WRITE);
	populate_below(stack.present.end, PAGE_BYTES, MADV_POPULATE_READ);
	populate_signal_stack();
}

void elide_note_signal_stack(void)
{
	stack.has_no_signal_stack = false;
	stack.present.end = 0;
}

bool index_lock_within(const struct timespec *timeout)
{
	/* If the stack is about to overflow, let it be now, while a handler can still be served. */
	(void)*((volatile char *)__builtin_frame_address(0) - HOLDER_STACK);
	index_prepare_stack();
	self.has_index = true;
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(mutex_lock_within(&the_index.lock, RANK_ELIDE_INDEX, timeout)))
		return true;
	index_leave();
	return false;
}

void index_lock(void)
{
	index_lock_within(NULL);
}

/*
 * Whether the index matches the address space. The event for munmap() comes after the change, and
 * by then another thread may have mapped the same addresses. But the kernel counts an event as
 * pending from before its change, and reports that as EAGAIN.
 */
static bool is_current(void)
{
	return !the_index.moved.end &&
	       (__libc_single_threaded || no_event_is_pending(own_fd(&the_index.faults)));
}

bool index_lock_current(void)
{
	for (unsigned attempt = 0; attempt < ATTEMPTS && elision_runs(); attempt++) {
		index_lock();
		if (likely(is_current()))
			return true;
		index_unlock();
		index_yield(attempt);
	}
	return false;
}

/*
 * Later attempts sleep for 1 to 17 us. A yield does not let a thread of lower priority run. And if
 * another thread purges without a pause, only a timer can wake us between two of its events.
 */
void index_yield(unsigned attempt)
{
	const struct timespec nap = { 0, 1000 + attempt * 769 % 16000 };

	if (attempt < YIELDS)
		sys(SYS_sched_yield);
	else
		sys(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &nap, NULL);
}
