/* The calls that start a thread, or that read or set a thread's CPU affinity. */
#include <threads.h>

#include "shim/daemon/pin.h"
#include "shim/elide/crash.h"
#include "shim/hooks/serve.h"
#include "shim/process/process.h"

static void note_attributes(const pthread_attr_t *attributes)
{
	cpu_set_t cpus;

	/* If the attributes name no affinity, libc reports every possible CPU. */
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

/* A program that counts its CPUs, or saves its affinity, must not see our pin. */
long serve_sched_getaffinity(void)
{
	pin_lift();
	return USE_KERNEL;
}

EXPORT int sched_getaffinity(pid_t id, size_t size, cpu_set_t *cpus)
{
	return SERVED_OR(serve_sched_getaffinity(), REAL(sched_getaffinity)(id, size, cpus));
}

EXPORT int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *cpus)
{
	serve_sched_getaffinity();
	return REAL(pthread_getaffinity_np)(thread, size, cpus);
}

static bool may_have_pins(void)
{
	return settings.pin && !in_vfork_child();
}

/* In these two, the lock keeps the thread from pinning itself over the program's choice. */

long serve_sched_setaffinity(enum front front, pid_t id, size_t size, const cpu_set_t *cpus)
{
	long result;

	if (!may_have_pins())
		return USE_KERNEL;
	pin_lock();
	result = PASS_ON(front, sched_setaffinity, id, size, cpus);
	if (!result)
		pin_note_choice(id ?: (pid_t)sys(SYS_gettid), 0, size, cpus);
	pin_unlock();
	return result;
}

EXPORT int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus)
{
	int error;

	if (!may_have_pins())
		return REAL(pthread_setaffinity_np)(thread, size, cpus);
	pin_lock();
	error = REAL(pthread_setaffinity_np)(thread, size, cpus);
	if (!error)
		pin_note_choice(0, thread, size, cpus);
	pin_unlock();
	return error;
}

EXPORT int sched_setaffinity(pid_t id, size_t size, const cpu_set_t *cpus)
{
	return SERVED_OR(serve_sched_setaffinity(FRONT_LIBC, id, size, cpus),
			 REAL(sched_setaffinity)(id, size, cpus));
}
