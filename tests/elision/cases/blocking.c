/* Signals, cancellation and other threads, while a large call is under way. */
#include "../suite.h"

#include <sys/time.h>

enum {
	SIGNALS = 300
};

static char *bytes, *spare;
static int ends[2];
static atomic_int handled;
static sigjmp_buf way_out;

static void open_ends(void)
{
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	bytes = lazy_pages(0);
}

static long call_read(int fd)
{
	return read(fd, bytes, SIZE);
}

static long call_write(int fd)
{
	return write(fd, bytes, SIZE);
}

static void tick_soon(void)
{
	must(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 20 + handled }, NULL));
}

static void use_lazy_pages(int number)
{
	size_t offset = ++handled;
	int saved = errno;

	(void)number;
	assert_writes(bytes, 0, 64 * KIB);
	read_into(spare, offset, 32 * KIB);
	memcpy(spare + SIZE / 2, spare, 32 * KIB);
	assert_holds(spare + SIZE / 2, offset, 32 * KIB);
	if (handled < SIGNALS)
		tick_soon();
	errno = saved;
}

/* The interrupted code is nearly always inside the shim, or waiting for a fault. */
static void write_from_a_signal_handler(void)
{
	bytes = lazy_pages(0);
	spare = map_pages(SIZE);
	must(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = use_lazy_pages }, NULL));
	tick_soon();
	for (size_t round = 0; handled < SIGNALS; round++) {
		char *block = malloc(64 * KIB);

		copy_into(block, round % MIB, 64 * KIB);
		if (round % 8 == 0)
			assert_holds(block + 20 * KIB, round % MIB + 20 * KIB, 8 * KIB);
		free(block);
	}
	assert_lazy(bytes, SIZE);
}

static void interrupted_read(void)
{
	open_ends();
	count_signal(SIGUSR1, 0);
	assert_fails(task_interrupt(task_block(call_read, ends[0]), SIGUSR1), EINTR);
	assert_holds(bytes, 0, SIZE);
}

static void handler_runs_during_a_restarted_read(void)
{
	open_ends();
	count_signal(SIGUSR1, SA_RESTART);
	struct task *task = task_block(call_read, ends[0]);

	task_signal(task, SIGUSR1);
	assert_returns(write(ends[1], source_bytes + 1, 20 * KIB), 20 * KIB);
	assert_returns(task_finish(task), 20 * KIB);
	assert_holds(bytes, 1, 20 * KIB);
}

static void jump_out(int number)
{
	siglongjmp(way_out, number);
}

static long read_until_a_jump(int fd)
{
	return sigsetjmp(way_out, true) ? 0 : call_read(fd) + 2;
}

static void jump_out_of_a_read(void)
{
	open_ends();
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = jump_out }, NULL));
	assert_returns(task_interrupt(task_block(read_until_a_jump, ends[0]), SIGUSR1), 0);
	assert_writes(bytes, 0, SIZE);
	assert_holds(load(bytes, 1, SIZE), 1, SIZE);
}

/* Each read that kept its extent would keep SIZE bytes of address space. */
static void cancelled_reads(void)
{
	open_ends();
	task_cancel(task_block(call_read, ends[0]));
	size_t before = status_bytes("VmSize:");

	for (int i = 0; i < 80; i++)
		task_cancel(task_block(call_read, ends[0]));
	assert_in_range(status_bytes("VmSize:"), 1, before + 40 * SIZE);
	assert_writes(bytes, 0, SIZE);
	assert_holds(load(bytes, 1, SIZE), 1, SIZE);
}

static void cancelled_write(void)
{
	open_ends();
	set_int_option(ends[1], SOL_SOCKET, SO_SNDBUF, 16 * KIB);
	task_cancel(task_block(call_write, ends[1]));
	assert_writes(bytes, 0, SIZE);
	assert_holds(load(bytes, 1, SIZE), 1, SIZE);
}

/* The read turns out short, so the stores beyond its end stay. */
static void others_work_during_a_read(void)
{
	open_ends();
	struct task *task = task_block(call_read, ends[0]);

	assert_holds(lazy_pages(1), 1, SIZE);
	memset(bytes + SIZE / 2, 7, SIZE / 2);
	assert_reads(bytes, 0, SIZE / 2);
	child_finish(child_start(set_cloexec, ends[0]));
	assert_returns(write(ends[1], source_bytes + 2, 20 * KIB), 20 * KIB);
	assert_returns(task_finish(task), 20 * KIB);
	assert_holds(bytes, 2, 20 * KIB);
	assert_filled(bytes + SIZE / 2, 7, SIZE / 2);
}

static void others_work_during_a_write(void)
{
	char *got = map_pages(SIZE);

	open_ends();
	set_int_option(ends[1], SOL_SOCKET, SO_SNDBUF, 16 * KIB);
	struct task *task = task_block(call_write, ends[1]);

	/* After these two steps, only the blocked write refers to the extent. */
	assert_reads(bytes, 0, SIZE);
	copy_into(got, 1, SIZE);
	churn(8 * MIB);
	assert_returns(recv(ends[0], got, SIZE, MSG_WAITALL), SIZE);
	assert_returns(task_finish(task), SIZE);
	assert_holds(got, 0, SIZE);
}

/* The shim's thread must not take a signal that the program has blocked. */
static void blocked_signals_stay_pending(void)
{
	const int numbers[] = { SIGUSR1, SIGTERM, SIGRTMIN };
	sigset_t blocked;

	bytes = lazy_pages(0);
	for (size_t i = 0; i < COUNT(numbers); i++) {
		sigemptyset(&blocked);
		sigaddset(&blocked, numbers[i]);
		must(sigprocmask(SIG_BLOCK, &blocked, NULL));
		must(kill(getpid(), numbers[i]));
		assert_reads(lazy_pages(i), i, SIZE);
		assert_returns(sigtimedwait(&blocked, NULL, &(struct timespec){ 0 }), numbers[i]);
	}
}

static void stop_and_check(int unused)
{
	(void)unused;
	bytes = lazy_pages(1);
	must(raise(SIGSTOP));
	assert_reads(bytes, 1, SIZE);
}

static void stopped_and_continued(void)
{
	lazy_pages(0);
	pid_t child = child_start(stop_and_check, -1);
	int status;

	must(waitpid(child, &status, WUNTRACED));
	assert_true(WIFSTOPPED(status));
	must(kill(child, SIGCONT));
	child_finish(child);
}

static const struct suite_case cases[] = {
	CASE(write_from_a_signal_handler),
	CASE(interrupted_read),
	CASE(handler_runs_during_a_restarted_read),
	CASE(jump_out_of_a_read),
	CASE(cancelled_reads),
	CASE(cancelled_write),
	CASE(others_work_during_a_read),
	CASE(others_work_during_a_write),
	CASE(blocked_signals_stay_pending),
	CASE(stopped_and_continued),
};

GROUP(blocking, cases);
