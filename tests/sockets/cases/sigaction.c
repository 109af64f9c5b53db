/* Signal actions read back, and act, as they were set, in a process that uses sockets. */
#include "../suite.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>

static siginfo_t last_info;
static sigset_t mask_inside;
static char *stack_inside;
static _Atomic int runs;

static void plain(int number)
{
	(void)number;
	pthread_sigmask(SIG_BLOCK, NULL, &mask_inside);
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is no call. */
	stack_inside = __builtin_frame_address(0);
	runs++;
}

static void with_info(int number, siginfo_t *info, void *context)
{
	assert_non_null(context);
	last_info = *info;
	plain(number);
}

static struct sigaction action_of(int number)
{
	struct sigaction action;

	must(sigaction(number, NULL, &action));
	return action;
}

static struct sigaction set_action(int number, int flags)
{
	struct sigaction action = { .sa_handler = plain, .sa_flags = flags };

	if (flags & SA_SIGINFO)
		action.sa_sigaction = with_info;
	sigaddset(&action.sa_mask, SIGWINCH);
	must(sigaction(number, &action, NULL));
	return action;
}

static void assert_action(int number, struct sigaction expected)
{
	const int flags = SA_SIGINFO | SA_RESTART | SA_RESETHAND | SA_NODEFER | SA_ONSTACK;
	struct sigaction actual = action_of(number);

	assert_ptr_equal(actual.sa_handler, expected.sa_handler);
	assert_int_equal(actual.sa_flags & flags, expected.sa_flags & flags);
	assert_int_equal(sigismember(&actual.sa_mask, SIGWINCH),
			 sigismember(&expected.sa_mask, SIGWINCH));
}

/* Delivers SIGUSR1 in the middle of a blocked call. */
static void interrupt_a_read(int fd)
{
	struct task *reader = task_block(call_recv, fd);

	task_kill(reader, SIGUSR1);
	assert_fails(task_finish(reader), EINTR);
}

static void reads_back_every_flag(void)
{
	const int flags[] = { 0, SA_SIGINFO, SA_RESTART, SA_RESETHAND, SA_NODEFER, SA_ONSTACK };

	pair_open();
	for (size_t i = 0; i < COUNT(flags); i++)
		assert_action(SIGUSR1, set_action(SIGUSR1, flags[i]));
}

static void reads_back_what_was_set_before_any_socket(void)
{
	struct sigaction first = set_action(SIGUSR1, 0);
	struct sigaction second = set_action(SIGUSR2, SA_SIGINFO | SA_RESTART);

	interrupt_a_read(pair_open().fd);
	assert_action(SIGUSR1, first);
	assert_action(SIGUSR2, second);
}

static void saved_action_can_be_restored(void)
{
	struct sigaction saved;
	struct sigaction replaced;

	pair_open();
	set_action(SIGUSR1, SA_SIGINFO);
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = SIG_IGN }, &saved));
	must(raise(SIGUSR1));
	must(sigaction(SIGUSR1, &saved, &replaced));
	assert_ptr_equal(replaced.sa_handler, SIG_IGN);
	must(raise(SIGUSR1));
	assert_int_equal(runs, 1);
	assert_int_equal(last_info.si_signo, SIGUSR1);
}

static void signal_returns_the_old_handler(void)
{
	pair_open();
	assert_ptr_equal(signal(SIGUSR1, plain), SIG_DFL);
	assert_true(action_of(SIGUSR1).sa_flags & SA_RESTART);
	assert_false(action_of(SIGUSR1).sa_flags & SA_SIGINFO);
	assert_ptr_equal(signal(SIGUSR1, SIG_IGN), plain);
	assert_ptr_equal(sysv_signal(SIGUSR1, plain), SIG_IGN);
	must(raise(SIGUSR1));
	assert_ptr_equal(signal(SIGUSR1, SIG_IGN), SIG_DFL);
	assert_int_equal(runs, 1);
}

static void bad_signals_are_refused(void)
{
	const int numbers[] = { -1, 0, SIGKILL, SIGSTOP, SIGRTMIN - 1, NSIG };

	pair_open();
	for (size_t i = 0; i < COUNT(numbers); i++) {
		assert_fails(
			sigaction(numbers[i], &(struct sigaction){ .sa_handler = plain }, NULL),
			EINVAL);
		assert_ptr_equal(signal(numbers[i], plain), SIG_ERR);
	}
}

static void resethand_runs_once(void)
{
	int fd = pair_open().fd;
	struct sigaction action = set_action(SIGUSR1, SA_RESETHAND);

	interrupt_a_read(fd);
	assert_int_equal(runs, 1);
	action.sa_handler = SIG_DFL;
	assert_action(SIGUSR1, action);
}

static void handler_runs_under_its_mask(void)
{
	int fd = pair_open().fd;

	set_action(SIGUSR1, 0);
	interrupt_a_read(fd);
	assert_returns(sigismember(&mask_inside, SIGUSR1), 1);
	assert_returns(sigismember(&mask_inside, SIGWINCH), 1);
	assert_returns(sigismember(&mask_inside, SIGUSR2), 0);
}

static void nodefer_leaves_the_signal_open(void)
{
	int fd = pair_open().fd;

	set_action(SIGUSR1, SA_NODEFER);
	interrupt_a_read(fd);
	assert_int_equal(runs, 1);
	assert_returns(sigismember(&mask_inside, SIGUSR1), 0);
}

static pid_t parent;

static void queue_three(int fd)
{
	await(is_asleep(parent));
	for (int value = 1; value <= 3; value++)
		must(sigqueue(parent, SIGRTMIN, (union sigval){ .sival_int = value }));
	step_await(1);
	send_text(fd, "x");
}

static void check_order(int number, siginfo_t *info, void *context)
{
	assert_int_equal(info->si_value.sival_int, runs + 1);
	with_info(number, info, context);
	if (runs == 3)
		step_reach(1);
}

static void queued_signals_keep_their_data_and_order(void)
{
	struct sigaction action = { .sa_sigaction = check_order,
				    .sa_flags = SA_SIGINFO | SA_RESTART };
	struct pair pair = pair_open();

	must(sigaction(SIGRTMIN, &action, NULL));
	parent = getpid();
	pid_t child = child_start(queue_three, pair.peer);

	assert_returns(call_recv(pair.fd), 1);
	assert_int_equal(last_info.si_code, SI_QUEUE);
	assert_int_equal(last_info.si_pid, child);
	child_finish(child);
}

static void exit_when_the_parent_sleeps(int fd)
{
	(void)fd;
	usleep(QUIET_MS * 1000);
	await(is_asleep(parent));
	_exit(7);
}

static void sigchld_tells_of_the_child(void)
{
	int fd = pair_open().fd;

	set_action(SIGCHLD, SA_SIGINFO);
	parent = getpid();
	pid_t child = child_start(exit_when_the_parent_sleeps, fd);

	assert_fails(call_poll_in(fd), EINTR);
	assert_int_equal(last_info.si_code, CLD_EXITED);
	assert_int_equal(last_info.si_pid, child);
	assert_int_equal(last_info.si_status, 7);
}

static char other_stack[1 << 17];

static long call_recv_with_another_stack(int fd)
{
	must(sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL));
	return call_recv(fd);
}

static void onstack_uses_the_other_stack(void)
{
	set_action(SIGUSR1, SA_ONSTACK);
	struct task *reader = task_block(call_recv_with_another_stack, pair_open().fd);

	assert_fails(task_interrupt(reader, SIGUSR1), EINTR);
	assert_in_range(stack_inside, other_stack, other_stack + sizeof(other_stack));
}

static void raise_in_the_child(int fd)
{
	interrupt_a_read(fd);
	assert_int_equal(runs, 1);
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL));
}

static void child_inherits_a_copy(void)
{
	int fd = pair_open().fd;
	struct sigaction action = set_action(SIGUSR1, 0);

	child_finish(child_start(raise_in_the_child, fd));
	assert_action(SIGUSR1, action);
}

enum {
	SERIES = 200,
	INTERRUPTIONS = 500,
};

static volatile sig_atomic_t in_turn[2], out_of_turn;

static void check_turn(int number, siginfo_t *info, void *context)
{
	(void)context;
	if (info->si_value.sival_int == in_turn[number - SIGRTMIN] && !info->si_errno)
		in_turn[number - SIGRTMIN]++;
	else
		out_of_turn++;
}

/* Queues a numbered series of each of two real-time signals to this thread, which blocks them. */
static void queue_two_series(void)
{
	struct sigaction action = { .sa_sigaction = check_turn, .sa_flags = SA_SIGINFO };

	sigaddset(&action.sa_mask, SIGRTMIN);
	sigaddset(&action.sa_mask, SIGRTMIN + 1);
	must(sigprocmask(SIG_BLOCK, &action.sa_mask, NULL));
	for (int kind = 0; kind < 2; kind++) {
		in_turn[kind] = 0;
		must(sigaction(SIGRTMIN + kind, &action, NULL));
		for (int i = 0; i < SERIES; i++)
			must(-pthread_sigqueue(pthread_self(), SIGRTMIN + kind,
					       (union sigval){ i }));
	}
}

static void let_signals_into_waits(int fd, int count)
{
	sigset_t none;

	sigemptyset(&none);
	while (!out_of_turn && in_turn[0] + in_turn[1] < count)
		assert_fails(ppoll(&(struct pollfd){ fd, POLLIN, 0 }, 1, NULL, &none), EINTR);
	assert_int_equal(out_of_turn, 0);
}

static void signals_queued_to_a_thread_keep_their_order(void)
{
	int fd = pair_open().fd;

	queue_two_series();
	let_signals_into_waits(fd, 2 * SERIES);
}

static void ignoring_discards_queued_signals(void)
{
	int fd = pair_open().fd;

	queue_two_series();
	let_signals_into_waits(fd, 10);
	assert_true(signal(SIGRTMIN, SIG_IGN) != SIG_ERR &&
		    signal(SIGRTMIN + 1, SIG_IGN) != SIG_ERR);
	queue_two_series();
	let_signals_into_waits(fd, 2 * SERIES);
}

/* The kernel's own struct sigaction. */
struct raw_action {
	sighandler_t handler;
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

static struct pair interrupted;

static void use_the_socket(int number)
{
	(void)number;
	runs += send(interrupted.fd, "", 0, MSG_DONTWAIT) == 0;
	/* On a slow machine the next signal is always due, and the case would never go on. */
	if (runs == INTERRUPTIONS)
		alarm(0);
}

static void handler_set_by_syscall_may_use_the_socket(void)
{
	const struct itimerval often = { { 0, 50 }, { 0, 50 } };
	struct raw_action action, read_back;

	interrupted = pair_open();
	/* For libc's restorer. */
	assert_true(signal(SIGALRM, SIG_IGN) != SIG_ERR);
	must(syscall(SYS_rt_sigaction, SIGALRM, NULL, &action, sizeof(action.mask)));
	action.handler = use_the_socket;
	must(syscall(SYS_rt_sigaction, SIGALRM, &action, NULL, sizeof(action.mask)));
	must(syscall(SYS_rt_sigaction, SIGALRM, NULL, &read_back, sizeof(action.mask)));
	assert_memory_equal(&read_back, &action, sizeof(action));
	must(setitimer(ITIMER_REAL, &often, NULL));
	while (runs < INTERRUPTIONS)
		assert_returns(send(interrupted.fd, "", 0, MSG_DONTWAIT), 0);
}

static const struct suite_case cases[] = {
	CASE(reads_back_every_flag),
	CASE(reads_back_what_was_set_before_any_socket),
	CASE(saved_action_can_be_restored),
	CASE(signal_returns_the_old_handler),
	CASE(bad_signals_are_refused),
	CASE(resethand_runs_once),
	CASE(handler_runs_under_its_mask),
	CASE(nodefer_leaves_the_signal_open),
	CASE(queued_signals_keep_their_data_and_order),
	CASE(signals_queued_to_a_thread_keep_their_order),
	CASE(ignoring_discards_queued_signals),
	CASE(handler_set_by_syscall_may_use_the_socket),
	CASE(sigchld_tells_of_the_child),
	CASE(onstack_uses_the_other_stack),
	CASE(child_inherits_a_copy),
};

GROUP(sigaction, cases);
