/* New threads, and the program's own say in where threads run. */
#include <threads.h>

#include "shim/daemon/pin.h"
#include "shim/elide/crash.h"
#include "shim/hooks/hook.h"
#include "shim/process/process.h"

static void note_attributes(const pthread_attr_t *attributes)
{
	cpu_set_t cpus;

	/* With none set, libc gives every bit. */
	if (pthread_attr_getaffinity_np(attributes, sizeof(cpus), &cpus) ||
	    CPU_COUNT(&cpus) == CPU_SETSIZE)
		return;
	pin_lock();
	pin_note_choice(0, 0, sizeof(cpus), &cpus);
	pin_unlock();
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
			  void *argument)
{
	struct crash_stack *stack = crash_stack_for_thread(&run, &argument);
	int error;

	process_before_thread();
	if (settings.pin && attributes)
		note_attributes(attributes);
	error = REAL(pthread_create)(thread, attributes, run, argument);
	if (error)
		crash_stack_destroy(stack);
	return error;
}

EXPORT int thrd_create(thrd_t *thread, thrd_start_t run, void *argument)
{
	/* The two kinds of start routine leave their result in the same register. */
	void *(*start)(void *) = (void *(*)(void *))(void (*)(void))run;
	struct crash_stack *stack = crash_stack_for_thread(&start, &argument);
	int result;

	process_before_thread();
	result = REAL(thrd_create)(thread, (thrd_start_t)(void (*)(void))start, argument);
	if (result != thrd_success)
		crash_stack_destroy(stack);
	return result;
}

/* A program that counts its CPUs, or saves its affinity, must not get our pin. */
EXPORT int sched_getaffinity(pid_t id, size_t size, cpu_set_t *cpus)
{
	pin_lift();
	return REAL(sched_getaffinity)(id, size, cpus);
}

EXPORT int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *cpus)
{
	pin_lift();
	return REAL(pthread_getaffinity_np)(thread, size, cpus);
}

/* The lock keeps the thread from pinning itself over the choice. */
#define CHOICE_HOOK(name, type, id, handle)                              \
	EXPORT int name(type thread, size_t size, const cpu_set_t *cpus) \
	{                                                                \
		int result;                                              \
		if (!settings.pin || in_vfork_child())                   \
			return REAL(name)(thread, size, cpus);           \
		pin_lock();                                              \
		result = REAL(name)(thread, size, cpus);                 \
		if (!result)                                             \
			pin_note_choice(id, handle, size, cpus);         \
		pin_unlock();                                            \
		return result;                                           \
	}

CHOICE_HOOK(sched_setaffinity, pid_t, thread ?: (pid_t)sys(SYS_gettid), 0)
CHOICE_HOOK(pthread_setaffinity_np, pthread_t, 0, thread)
