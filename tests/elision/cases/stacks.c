/* Buffers in stacks and static memory, and stacks in what was a buffer. */
#include "../suite.h"

#include <ucontext.h>

static char *bytes;

/* Calls into the shim at many stack depths, so that its frames lie on untouched pages. */
static void work_at_depth(size_t depth)
{
	volatile char *gap = alloca(depth);

	*gap = 0;
	copy_into(bytes, depth, 32 * KIB);
	assert_holds(bytes, depth, 32 * KIB);
}

static void work_down_the_stack(void)
{
	for (size_t depth = 1; depth < SIZE / 2; depth += 1500)
		work_at_depth(depth);
}

static void use_as_buffer(char *buffer)
{
	char *copy = map_pages(SIZE);

	read_into(buffer, 1, SIZE);
	memcpy(copy, buffer, SIZE);
	assert_holds(buffer, 1, SIZE);
	copy_into(buffer, 2, SIZE);
	assert_holds(copy, 1, SIZE);
	assert_writes(buffer, 2, SIZE);
}

static __attribute__((noinline)) void use_a_frame(void)
{
	char buffer[SIZE];

	use_as_buffer(buffer);
}

/* The frame is left as it was filled, and later calls run on those pages. */
static long reuse_the_frame(int unused)
{
	(void)unused;
	bytes = lazy_pages(0);
	use_a_frame();
	work_down_the_stack();
	use_a_frame();
	count_signal(SIGUSR1, 0);
	must(raise(SIGUSR1));
	use_a_frame();
	return 0;
}

static void buffer_on_the_main_stack(void)
{
	reuse_the_frame(0);
}

/* libc gives each thread the stack of the one before. */
static void buffer_on_a_thread_stack(void)
{
	for (int i = 0; i < 3; i++)
		task_finish(task_start(reuse_the_frame, 0));
}

static void buffers_in_static_memory(void)
{
	static char zeroed[SIZE], initialised[SIZE] = { 1 };
	static _Thread_local char per_thread[SIZE];
	char *const buffers[] = { zeroed, initialised, per_thread };

	lazy_pages(0);
	for (size_t i = 0; i < COUNT(buffers); i++) {
		use_as_buffer(buffers[i]);
		assert_reads(buffers[i], 2, SIZE);
	}
}

static void work_in_handler(int number)
{
	(void)number;
	work_down_the_stack();
	step_reach(step_reached() + 1);
}

static void alternate_signal_stack(void)
{
	stack_t stack = { .ss_sp = lazy_pages(0), .ss_size = SIZE };
	struct sigaction action = { .sa_handler = work_in_handler, .sa_flags = SA_ONSTACK };

	bytes = map_pages(SIZE);
	must(sigaltstack(&stack, NULL));
	must(sigaction(SIGUSR1, &action, NULL));
	must(raise(SIGUSR1));
	copy_into(stack.ss_sp, 1, SIZE);
	must(raise(SIGUSR1));
	assert_int_equal(step_reached(), 2);
}

static void run_as_coroutine(void (*run)(void), char *stack, size_t size)
{
	ucontext_t caller, coroutine;

	must(getcontext(&coroutine));
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = size };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, run, 0);
	must(swapcontext(&caller, &coroutine));
}

static void coroutine_stack(void)
{
	bytes = map_pages(SIZE);
	run_as_coroutine(work_down_the_stack, lazy_pages(0), SIZE);
}

/* Its pages are not lazy, but they are untouched, and the mapping's faults go to the shim. */
static void coroutine_stack_beside_a_buffer(void)
{
	bytes = map_pages(2 * SIZE);
	load(bytes, 0, SIZE);
	run_as_coroutine(work_down_the_stack, bytes + SIZE, SIZE);
}

static void reuse_a_coroutine_frame(void)
{
	reuse_the_frame(0);
}

static void buffer_on_a_coroutine_stack(void)
{
	run_as_coroutine(reuse_a_coroutine_frame, map_pages(2 * SIZE), 2 * SIZE);
}

static void fork_and_work(void)
{
	child_finish(child_start(work_in_handler, 0));
}

static void fork_on_a_coroutine_stack(void)
{
	bytes = map_pages(SIZE);
	run_as_coroutine(fork_and_work, lazy_pages(0), SIZE);
}

static void *work_in_thread(void *unused)
{
	work_down_the_stack();
	return unused;
}

/* The thread's own variables, and so the shim's, lie in that memory too. */
static void thread_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	bytes = map_pages(SIZE);
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, load(map_pages(MIB), 0, MIB), MIB);
	assert_returns(pthread_create(&thread, &attributes, work_in_thread, NULL), 0);
	assert_returns(pthread_join(thread, NULL), 0);
}

static const struct suite_case cases[] = {
	CASE(buffer_on_the_main_stack),
	CASE(buffer_on_a_thread_stack),
	CASE(buffers_in_static_memory),
	CASE(alternate_signal_stack),
	CASE(coroutine_stack),
	CASE(coroutine_stack_beside_a_buffer),
	CASE(buffer_on_a_coroutine_stack),
	CASE(fork_on_a_coroutine_stack),
	CASE(thread_stack),
};

GROUP(stacks, cases);
