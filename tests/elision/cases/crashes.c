/* However a process dies, its core shows its buffers, and the signal and place of its death. */
#include "../suite.h"

#include <malloc.h>
#include <threads.h>

/* The most bytes of code in one of the functions that fault. */
#define FUNCTION_BYTES 256

static const int dumping_signals[] = { SIGQUIT, SIGILL,	 SIGTRAP, SIGABRT, SIGBUS,
				       SIGFPE,	SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS };

static char *bytes, *other, *forbidden;
static void (*last_step)(int number);

static void prepare(void)
{
	cores_enable();
	bytes = lazy_pages(0);
	forbidden = bytes - PAGE;
}

static void load_and_die(int number)
{
	load(bytes, 1, SIZE);
	last_step(number);
}

static struct core core_with(pid_t child, int signal, size_t offset)
{
	struct core core = core_collect(child, signal);

	assert_reads(core_bytes(&core, bytes, SIZE), offset, SIZE);
	return core;
}

/* The core of a child that loads the buffer, and then takes this step. */
static struct core core_after(void (*step)(int), int signal)
{
	last_step = step;
	return core_with(child_start(load_and_die, signal), signal, 1);
}

static void handle(int number, void (*handler)(int), int flags)
{
	must(sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags },
		       NULL));
}

static __attribute__((noinline)) void store_wildly(int unused)
{
	(void)unused;
	*(volatile char *)forbidden = 1;
}

static void call_abort(int unused)
{
	(void)unused;
	abort();
}

static void do_nothing(int unused)
{
	(void)unused;
}

static void assert_stored_wildly(struct core core)
{
	assert_int_equal(core.info.si_code, SEGV_ACCERR);
	assert_ptr_equal(core.info.si_addr, forbidden);
	assert_in_range(core.pc - (uintptr_t)store_wildly, 0, FUNCTION_BYTES);
}

static void fault(void)
{
	prepare();
	assert_stored_wildly(core_after(store_wildly, SIGSEGV));
}

static void aborts(void)
{
	prepare();
	assert_int_equal(core_after(call_abort, SIGABRT).info.si_code, SI_TKILL);
	handle(SIGABRT, do_nothing, 0);
	core_after(call_abort, SIGABRT);
}

/* The children have only the lazy pages that they inherit. */
static void every_signal_sent(void)
{
	prepare();
	for (size_t i = 0; i < COUNT(dumping_signals); i++) {
		pid_t child = child_start(child_idles, -1);

		must(sigqueue(child, dumping_signals[i], (union sigval){ .sival_int = 42 }));
		struct core core = core_with(child, dumping_signals[i], 0);

		assert_int_equal(core.info.si_code, SI_QUEUE);
		assert_int_equal(core.info.si_pid, getpid());
		assert_int_equal(core.info.si_int, 42);
	}
}

static void queue_a_fault(int number)
{
	siginfo_t info = { .si_signo = number, .si_code = SEGV_MAPERR };

	must(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, &info));
}

static void fault_that_is_only_queued(void)
{
	prepare();
	assert_int_equal(core_after(queue_a_fault, SIGSEGV).info.si_code, SEGV_MAPERR);
}

static void raise_in_suspension(int number)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, number);
	must(sigprocmask(SIG_BLOCK, &set, NULL));
	must(raise(number));
	sigemptyset(&set);
	sigsuspend(&set);
}

static void signal_that_only_a_wait_lets_in(void)
{
	prepare();
	core_after(raise_in_suspension, SIGQUIT);
	count_signal(SIGQUIT, SA_RESETHAND);
	raise_in_suspension(SIGQUIT);
	assert_int_equal(signals_counted(), 1);
}

static void reset_and_return(int number)
{
	(void)signal(number, SIG_DFL);
}

static void reset_and_kill(int number)
{
	handle(number, SIG_DFL, SA_NODEFER | SA_ONSTACK | SA_RESETHAND);
	must(kill(getpid(), number));
}

static void reset_unseen(int number)
{
	const long action[4] = { (long)SIG_DFL };

	must(BARE(rt_sigaction, number, action, NULL, sizeof(uint64_t)));
}

static void raise_twice(int number)
{
	must(raise(number));
	must(raise(number));
}

static void after_the_programs_handler(void)
{
	prepare();
	handle(SIGSEGV, reset_and_return, 0);
	assert_stored_wildly(core_after(store_wildly, SIGSEGV));
	handle(SIGSEGV, reset_unseen, 0);
	assert_stored_wildly(core_after(store_wildly, SIGSEGV));
	handle(SIGSEGV, do_nothing, SA_RESETHAND);
	assert_stored_wildly(core_after(store_wildly, SIGSEGV));
	handle(SIGSEGV, store_wildly, 0);
	assert_stored_wildly(core_after(store_wildly, SIGSEGV));
	handle(SIGSEGV, reset_and_kill, SA_NODEFER | SA_RESETHAND);
	assert_int_equal(core_after(store_wildly, SIGSEGV).info.si_code, SI_USER);
	handle(SIGQUIT, reset_and_return, 0);
	core_after(raise_twice, SIGQUIT);
	handle(SIGQUIT, do_nothing, SA_RESETHAND);
	core_after(raise_twice, SIGQUIT);
}

static void allow_core_and_abort(int number)
{
	set_limit(RLIMIT_CORE, 256 * MIB);
	call_abort(number);
}

static void handler_that_allows_the_core(void)
{
	prepare();
	set_limit(RLIMIT_CORE, 1);
	handle(SIGSEGV, allow_core_and_abort, 0);
	core_after(store_wildly, SIGABRT);
}

/* NOLINTNEXTLINE(misc-no-recursion): that is its purpose. */
static __attribute__((noinline)) void overflow(int depth)
{
	volatile char frame[256];

	frame[0] = (char)depth;
	if (depth < INT_MAX)
		overflow(depth + 1);
	frame[1] = frame[0];
}

static long overflow_in_task(int depth)
{
	overflow(depth);
	return 0;
}

static void overflow_in_a_thread(int depth)
{
	task_finish(task_start(overflow_in_task, depth));
}

static int overflow_as_int(void *unused)
{
	(void)unused;
	return (int)overflow_in_task(0);
}

static void overflow_in_a_c11_thread(int unused)
{
	thrd_t thread;

	(void)unused;
	assert_returns(thrd_create(&thread, overflow_as_int, NULL), thrd_success);
	assert_returns(thrd_join(thread, NULL), thrd_success);
}

/* NOLINTNEXTLINE(misc-no-recursion): that is its purpose. */
static void overflow_while_eliding(int depth)
{
	volatile int frame = depth;

	memcpy(other, bytes, SIZE);
	if (depth < INT_MAX)
		overflow_while_eliding(depth + 1);
	(void)frame;
}

static void stack_overflow(void)
{
	set_limit(RLIMIT_STACK, SIZE);
	prepare();
	other = lazy_pages(1);
	struct core core = core_after(overflow, SIGSEGV);

	assert_in_range(core.pc - (uintptr_t)overflow, 0, FUNCTION_BYTES);
	core = core_after(overflow_in_a_thread, SIGSEGV);
	assert_in_range(core.pc - (uintptr_t)overflow, 0, FUNCTION_BYTES);
	core_after(overflow_in_a_c11_thread, SIGSEGV);
	core_after(overflow_while_eliding, SIGSEGV);
	/* The handler has no stack to run on, so the process still dies of SIGSEGV. */
	handle(SIGSEGV, call_abort, 0);
	core_after(overflow, SIGSEGV);
}

static size_t signal_frame_bytes;

static void measure_frame(int unused)
{
	stack_t stack;

	(void)unused;
	must(sigaltstack(NULL, &stack));
	signal_frame_bytes =
		(char *)stack.ss_sp + stack.ss_size - (char *)__builtin_frame_address(0);
}

static void use_signal_stack(size_t size)
{
	must(sigaltstack(&(stack_t){ .ss_sp = map_pages(size), .ss_size = size }, NULL));
}

/* As Rust's runtime does. There is room for one signal, and not for two. */
static void abort_on_a_small_signal_stack(void)
{
	prepare();
	other = lazy_pages(1);
	set_limit(RLIMIT_STACK, SIZE);
	use_signal_stack(SIZE);
	handle(SIGUSR1, measure_frame, SA_ONSTACK);
	must(raise(SIGUSR1));
	use_signal_stack(MAX(signal_frame_bytes + 3 * KIB, (size_t)sysconf(_SC_MINSIGSTKSZ)));
	handle(SIGSEGV, call_abort, SA_ONSTACK);
	core_after(overflow, SIGABRT);
	core_after(overflow_while_eliding, SIGABRT);
}

static long keep_loading(int reports)
{
	char *own = map_pages(SIZE), *copy = map_pages(SIZE);

	for (;;) {
		read_into(own, 2, SIZE);
		memcpy(copy, own, SIZE);
		memcpy(bytes, copy, SIZE);
		must(madvise(copy, SIZE, MADV_DONTNEED));
		if (reports)
			step_reach(step_reached() + 1);
	}
	return 0;
}

static void load_in_two_threads(int unused)
{
	(void)unused;
	task_start(keep_loading, false);
	keep_loading(true);
}

/* Many of these signals find a lock of the shim's taken, by their own thread or by the other. */
static void in_the_middle_of_eliding(void)
{
	prepare();
	for (int round = 0; round < 10; round++) {
		step_reach(0);
		pid_t child = child_start(load_in_two_threads, -1);

		step_await(10);
		must(kill(child, SIGQUIT));
		core_with(child, SIGQUIT, 2);
	}
}

static long hold_the_allocator(int fd)
{
	must(dup2(fd, STDERR_FILENO));
	malloc_stats();
	return 0;
}

/* malloc_stats() writes to a full pipe while it has the lock of an arena, which fork() needs. */
static void fork_for_ever(int unused)
{
	int ends[2];

	(void)unused;
	must(pipe2(ends, O_NONBLOCK));
	while (write(ends[1], source_bytes, PAGE) > 0)
		continue;
	set_nonblocking(ends[1], false);
	task_block(hold_the_allocator, ends[1]);
	step_reach(1);
	fork();
}

static void in_a_fork_that_hangs(void)
{
	prepare();
	pid_t child = child_block(fork_for_ever, -1);

	step_await(1);
	await(is_asleep(child));
	must(tgkill(child, child, SIGABRT));
	core_with(child, SIGABRT, 0);
}

static _Atomic size_t touched;

static void touch_a_page(int unused)
{
	(void)unused;
	(void)*(volatile char *)(bytes + touched++ * PAGE % SIZE);
}

static void handler_touches_lazy_pages(void)
{
	const struct itimerspec often = { { 0, 200 * 1000L }, { 0, 1 } };
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGABRT };
	timer_t timer;

	bytes = lazy_pages(0);
	handle(SIGABRT, touch_a_page, SA_RESTART);
	must(timer_create(CLOCK_MONOTONIC, &event, &timer));
	must(timer_settime(timer, 0, &often, NULL));
	while (touched < 1000) {
		copy_into(bytes, 1, SIZE);
		must(madvise(bytes, SIZE / 2, MADV_DONTNEED));
	}
	must(timer_delete(timer));
	load(bytes, 2, SIZE);
	assert_holds(bytes, 2, SIZE);
}

static void assert_action(int number, const struct sigaction *expected)
{
	struct sigaction action;

	must(sigaction(number, NULL, &action));
	assert_ptr_equal(action.sa_handler, expected->sa_handler);
	assert_int_equal(action.sa_flags, expected->sa_flags);
	assert_int_equal(action.sa_mask.__val[0], expected->sa_mask.__val[0]);
}

static long assert_no_signal_stack(int unused)
{
	stack_t stack;

	(void)unused;
	must(sigaltstack(NULL, &stack));
	assert_int_equal(stack.ss_flags, SS_DISABLE);
	assert_null(stack.ss_sp);
	return 0;
}

static void program_sees_its_own_actions(void)
{
	struct sigaction before[NSIG];
	char status[256] = "";

	handle(SIGBUS, do_nothing, SA_RESTART);
	handle(SIGXCPU, do_nothing, SA_RESETHAND);
	handle(SIGXFSZ, SIG_IGN, 0);
	for (size_t i = 0; i < COUNT(dumping_signals); i++)
		must(sigaction(dumping_signals[i], NULL, &before[dumping_signals[i]]));
	prepare();
	for (size_t i = 0; i < COUNT(dumping_signals); i++)
		assert_action(dumping_signals[i], &before[dumping_signals[i]]);
	assert_no_signal_stack(0);
	task_finish(task_start(assert_no_signal_stack, 0));

	must(raise(SIGBUS));
	assert_action(SIGBUS, &before[SIGBUS]);
	must(raise(SIGXCPU));
	before[SIGXCPU].sa_handler = SIG_DFL;
	assert_action(SIGXCPU, &before[SIGXCPU]);
	assert_ptr_equal(signal(SIGBUS, SIG_DFL), do_nothing);
	assert_ptr_equal(signal(SIGBUS, SIG_IGN), SIG_DFL);

	const char *script = "kill -BUS $$; kill -XFSZ $$; echo alive; ulimit -c 0; kill -TRAP $$";
	/* NOLINTNEXTLINE(cert-env33-c): the shell shows what exec has left. */
	FILE *shell = popen(script, "r");

	assert_non_null(fgets(status, sizeof(status), shell));
	assert_int_equal(WTERMSIG(pclose(shell)), SIGTRAP);
}

static long call_system(int fd)
{
	char command[64];

	(void)snprintf(command, sizeof(command), "read line </dev/fd/%d", fd);
	return system(command); /* NOLINT(cert-env33-c) */
}

static bool is_ignored(int number)
{
	struct sigaction action;

	must(sigaction(number, NULL, &action));
	return action.sa_handler == SIG_IGN;
}

/* system() ignores SIGQUIT while it runs, and then restores the action that it found. */
static void elision_ends_during_system(void)
{
	int ends[2];

	must(pipe(ends));
	handle(SIGQUIT, SIG_DFL, 0);
	prepare();
	struct task *caller = task_start(call_system, ends[0]);

	await(is_ignored(SIGQUIT));
	/* The shim leaves userfaultfd to a program that asks for it, whatever the result. */
	syscall(SYS_userfaultfd, O_CLOEXEC);
	assert_returns(write(ends[1], "\n", 1), 1);
	assert_returns(task_finish(caller), 0);
	assert_ptr_equal(signal(SIGQUIT, SIG_DFL), SIG_DFL);
}

static void threads_give_their_signal_stacks_back(void)
{
	prepare();
	task_finish(task_start(assert_no_signal_stack, 0));
	int before = mapping_count();

	for (int i = 0; i < 50; i++)
		task_finish(task_start(assert_no_signal_stack, 0));
	assert_in_range(mapping_count(), 0, before + 10);
}

static void no_filling_without_a_core(void)
{
	bytes = lazy_pages(0);
	count_signal(SIGABRT, 0);
	must(raise(SIGABRT));
	assert_int_equal(signals_counted(), 1);
	assert_lazy(bytes, SIZE);
}

static const struct suite_case cases[] = {
	CASE(fault),
	CASE(aborts),
	CASE(every_signal_sent),
	CASE(fault_that_is_only_queued),
	CASE(signal_that_only_a_wait_lets_in),
	CASE(after_the_programs_handler),
	CASE(handler_that_allows_the_core),
	CASE(stack_overflow),
	CASE(abort_on_a_small_signal_stack),
	CASE(in_the_middle_of_eliding),
	CASE(in_a_fork_that_hangs),
	CASE(handler_touches_lazy_pages),
	CASE(program_sees_its_own_actions),
	CASE(elision_ends_during_system),
	CASE(threads_give_their_signal_stacks_back),
	CASE(no_filling_without_a_core),
};

GROUP(crashes, cases);
