/*
 * Only a thread itself can set its signal stack. So a thread gets one when it starts while copies
 * are elided, or else when it first takes part in eliding.
 */
#include <pthread.h>

#include "shim/elide/crash.h"
#include "shim/elide/elide.h"
#include "shim/files/table.h"
#include "shim/runtime/call.h"
#include "shim/runtime/memory.h"

/* For a higher thread-specific key, glibc would call the program's calloc(). */
#define KEYS_WITHOUT_ALLOCATION 32

/*
 * Generous, since the program's handlers with SA_ONSTACK run here too. Untouched pages cost
 * nothing.
 */
#define STACK_BYTES (256 * KIB)

/*
 * A new thread's real start routine. It lies at the stack's low end until the thread has read it.
 */
struct crash_stack {
	void *(*run)(void *);
	void *argument;
};

static pthread_key_t key;
static bool has_key;

static _Thread_local struct crash_stack *own;
static _Thread_local bool has_ended;

bool crash_stack_is(const stack_t *stack)
{
	return own && stack->ss_sp == own;
}

void crash_stack_destroy(struct crash_stack *stack)
{
	if (stack)
		unmap_apart(stack, STACK_BYTES);
}

static void thread_ends(void *stack)
{
	stack_t current = { 0 };

	has_ended = true;
	if (!sys(SYS_sigaltstack, NULL, &current) &&
	    (!crash_stack_is(&current) ||
	     !sys(SYS_sigaltstack, &(stack_t){ .ss_flags = SS_DISABLE }, NULL)))
		crash_stack_destroy(stack);
	own = NULL;
}

void crash_stack_prepare(void)
{
	has_key = !pthread_key_create(&key, thread_ends) && key < KEYS_WITHOUT_ALLOCATION;
}

static struct crash_stack *create(void)
{
	return has_key && dump_is_possible() ? map_apart(STACK_BYTES) : NULL;
}

static void install(struct crash_stack *stack)
{
	const stack_t place = { .ss_sp = stack, .ss_size = STACK_BYTES };

	own = stack;
	pthread_setspecific(key, stack);
	sys(SYS_sigaltstack, &place, NULL);
}

void crash_stack_offer(void)
{
	struct crash_stack *stack;

	if (has_ended || self.is_helper || in_vfork_child())
		return;
	stack = own ?: create();
	if (stack)
		install(stack);
}

static void *start_thread(void *stack)
{
	const struct crash_stack start = *(struct crash_stack *)stack;
	stack_t current = { 0 };

	/* A sanitizer's own start routine may have set one. */
	sys(SYS_sigaltstack, NULL, &current);
	if (current.ss_flags & SS_DISABLE)
		install(stack);
	else
		crash_stack_destroy(stack);
	return start.run(start.argument);
}

struct crash_stack *crash_stack_for_thread(void *(**run)(void *), void **argument)
{
	struct crash_stack *stack = elision_runs() ? create() : NULL;

	if (stack) {
		*stack = (struct crash_stack){ *run, *argument };
		*run = start_thread;
		*argument = stack;
	}
	return stack;
}
